"""Several processes, which Lightning and Hydra must start from a process of their own."""

import os
import subprocess
import sys

import pytest
import torch

import imle
from imle.errors import UserError
from imle.runs.folder import RunFolder
from imle.training.trainer import make_trainer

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
    torch.save((getattr(Pool, "count", 0), self.generator.state_dict()), f"rank{self.global_rank}.pt")

Pool.points, Estimator.on_fit_end, Timer.time_elapsed = points, leave, elapsed
imle.cli.train.main()
"""


MAIN = "import imle.cli.train as cli\nif __name__ == '__main__': cli.main()"
SLURM_JOB = {
    "SLURM_NTASKS": "1",
    "SLURM_JOB_NAME": "job",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "0",
}
TORCHRUN = (
    "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)


def run(place, *arguments, script=MAIN, starter="", environment=None):
    (place / "main.py").write_text(script)
    command, environment = [sys.executable, *starter.split(), "main.py", *arguments], os.environ | (environment or {})
    return subprocess.run(command, cwd=place, env=environment, capture_output=True, text=True, timeout=200, check=False)


def on_two_processes(place, *arguments, **how):
    """The run's folder, and the samples that each rank drew. Both must end with the same weights."""
    result = run(place, *arguments, "trainer.devices=2", script=SCRIPT, **how)
    assert result.returncode == 0, result.stderr
    assert all("%|" in line for line in result.stderr.splitlines() if line)
    (folder,) = (place / "runs").iterdir()
    drawn, weights = zip(*(torch.load(place / f"rank{rank}.pt") for rank in (0, 1)), strict=True)
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    return folder, drawn


def assert_same_history(runs, names):
    two, one = (RunFolder(place).read_history() for place in runs)
    torch.testing.assert_close(*([history[name] for name in names] for history in (two, one)), rtol=1e-4, atol=0)


@pytest.mark.slow
def test_two_processes_train_as_one_within_a_slurm_job_of_one_task(train, tmp_path):
    folder, drawn = on_two_processes(tmp_path, *SMALL, "trainer.max_epochs=3", environment=SLURM_JOB)
    assert drawn == (3 * 151, 3 * 150)
    assert_same_history([folder, train(tmp_path / "one", *SMALL)], ["train/match_distance", "train/loss"])


@pytest.mark.slow
def test_two_processes_stop_together_though_their_clocks_differ(tmp_path):
    folder, drawn = on_two_processes(tmp_path, *SMALL, "trainer.max_time=00:00:00:02")
    assert min(drawn) > 0
    assert RunFolder(folder).read_scores()["epochs"] > 0


@pytest.mark.slow
def test_tuning_on_two_processes_trains_as_on_one(train, tiny_network, tmp_path):
    tuning = f"network={tiny_network}", "stages=2", "resolution=8", "steps=2", "batch_size=8", "remembered=50"
    settings = *SMALL, "trainer.max_epochs=3", "tuning=features", "tuning.share=0.7", *(f"tuning.{s}" for s in tuning)
    folder, _ = on_two_processes(tmp_path, *settings)
    samples = (imle.load(run).sample(8, seed=0) for run in (folder, train(tmp_path / "one", *settings)))
    torch.testing.assert_close(*samples, atol=2e-3, rtol=0)


@pytest.mark.parametrize("condition", ["none", "label"])
@pytest.mark.slow
def test_mmd_under_torchrun_trains_as_on_one_process(train, tmp_path, condition):
    settings = "estimator=mmd", f"condition={condition}", *SMALL[2:], "trainer.max_epochs=3"
    settings += "optimizer=sgd", "optimizer.lr=0.5", "estimator.warmup_steps=0"  # Adam would hide a gradient's scale
    folder, _ = on_two_processes(tmp_path, *settings, starter=TORCHRUN, environment=SLURM_JOB)
    assert_same_history([folder, train(tmp_path / "one", *settings)], ["train/loss"])


@pytest.mark.parametrize(
    ("environment", "settings", "message"),
    [
        ({"SLURM_STEP_NUM_TASKS": "4"}, {"devices": 2}, "ask for 2 in all, but srun started 4"),
        ({}, {"devices": 1, "num_nodes": 2, "strategy": "ddp"}, "ask for 2 in all, but srun started 1"),
        ({"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "2"}, {"devices": 1}, "ask for 1 in all, but torchrun started 2"),
    ],
)
def test_there_must_be_a_process_for_each_device(monkeypatch, environment, settings, message):
    for name, value in (SLURM_JOB | {"RANK": "0", "LOCAL_RANK": "0", "GROUP_RANK": "0"} | environment).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=message):
        make_trainer({"accelerator": "cpu"} | settings, False, [])


def test_subprocess_ddp_is_refused_in_a_multirun(train, tmp_path):
    with pytest.raises(SystemExit, match=r"add trainer\.strategy=ddp_spawn"):
        train(tmp_path, "-m", "seed=0,1", "trainer.devices=2")


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
@pytest.mark.slow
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
