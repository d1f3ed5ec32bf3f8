"""Several processes, which Lightning and Hydra must start from a process of their own."""

import subprocess
import sys

import pytest
import torch

from imle.runs.folder import RunFolder

SMALL = [
    *(f"estimator.{setting}" for setting in ("pool_size=301", "matched=64", "steps=2", "batch_size=15")),
    *("trainer.accelerator=cpu", "evaluation.samples=8", "evaluation.features=values"),
]
# Each rank leaves its weights and the number of samples that it has drawn. The second one's clock runs fast.
SCRIPT = """
import os, torch
from lightning.pytorch.callbacks import Timer
import imle.cli.train
from imle.methods.pool import Pool
from imle.training.estimator import Estimator

def points(self, latents, conditions, points=Pool.points):
    Pool.count = getattr(Pool, "count", 0) + len(latents)
    return points(self, latents, conditions)

def elapsed(self, *stage, elapsed=Timer.time_elapsed):
    return elapsed(self, *stage) * (1 + int(os.environ.get("LOCAL_RANK", 0)))

def leave(self):
    torch.save((Pool.count, self.generator.state_dict()), f"rank{self.global_rank}.pt")

Pool.points, Estimator.on_fit_end, Timer.time_elapsed = points, leave, elapsed
imle.cli.train.main()
"""


def run(place, *arguments, script="import imle.cli.train as cli\nif __name__ == '__main__': cli.main()"):
    (place / "main.py").write_text(script)
    command = [sys.executable, "main.py", *arguments]
    return subprocess.run(command, cwd=place, capture_output=True, text=True, timeout=200, check=False)


@pytest.mark.parametrize("budget", ["trainer.max_epochs=3", "trainer.max_time=00:00:00:02"])
def test_two_processes_train_as_one(train, tmp_path, budget):
    result = run(tmp_path, *SMALL, budget, "trainer.devices=2", script=SCRIPT)
    assert result.returncode == 0, result.stderr
    assert all("%|" in line for line in result.stderr.splitlines() if line)
    (folder,) = (tmp_path / "runs").iterdir()
    (drawn, first), (other_drawn, second) = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    if "epochs" in budget:
        assert (drawn, other_drawn) == (3 * 151, 3 * 150)
        two, one = (RunFolder(place).read_history() for place in (folder, train(tmp_path / "one", *SMALL, budget)))
        for name in "train/match_distance", "train/loss":
            torch.testing.assert_close(two[name], one[name], rtol=1e-4, atol=0)


def test_subprocess_ddp_is_refused_in_a_multirun(train, tmp_path):
    with pytest.raises(SystemExit, match=r"add trainer\.strategy=ddp_spawn"):
        train(tmp_path, "-m", "seed=0,1", "trainer.devices=2")


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_parallel_sweep_keeps_the_jobs_that_succeed(tmp_path, launcher):
    (tmp_path / "t.csv").write_text("x\n" + "\n".join(f"{value:.3f}" for value in torch.randn(50) - 9))
    sweep = "-m", f"hydra/launcher={launcher}", "model=gamma,gaussian", "hydra.sweep.dir=s"
    result = run(tmp_path, *sweep, "data=table", "data.path=t.csv")
    assert result.returncode == 1
    assert "outside the support" in result.stderr
    assert "Traceback" not in result.stderr
    assert RunFolder(tmp_path / "s/model=gaussian").read_scores()["estimate/loc"] == pytest.approx(-9, abs=0.5)
    assert [line.split(",")[1] for line in (tmp_path / "s/summary.csv").read_text().split()[1:]] == ["failed", "done"]


def test_a_job_returns_its_score_for_a_sweeper(train, tmp_path, monkeypatch):
    returned = []
    monkeypatch.setattr(
        "imle.cli.train.SweepTable.on_job_end", lambda *_, job_return, **__: returned.append(job_return.return_value)
    )
    train(tmp_path, "-m", *SMALL, "seed=0,1")
    assert returned == [RunFolder(tmp_path / f"seed={job}").read_scores()["val/discrepancy"] for job in "01"]
