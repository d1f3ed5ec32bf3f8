import csv
import os
import re
import signal

import pytest

import imle.cli.train
from imle.runs.folder import RunFolder
from imle.training.estimator import Estimator

BRIEF = "data=mixture", "data.size=200", "trainer.max_epochs=2", "estimator.steps=2", "evaluation.samples=50"


def summary(sweep):
    return list(csv.DictReader((sweep / "summary.csv").read_text().splitlines()))


def test_jobs_are_named_by_their_settings_and_compared_with_real_data(train, tmp_path, capsys):
    train(tmp_path, "-m", "seed=0,1", "estimator.pool_size=20,100", *BRIEF)
    names = [f"seed={seed},estimator.pool_size={size}" for seed in (0, 1) for size in (20, 100)]
    assert [row["job"] for row in summary(tmp_path)] == names
    scores = [RunFolder(tmp_path / name).read_scores() for name in names]
    assert [float(row["test/parzen"]) for row in summary(tmp_path)] == [job["test/parzen"] for job in scores]
    table = capsys.readouterr().out.rpartition("\njob ")[2].splitlines()
    assert re.match(r" *status +val/discrepancy +parzen", table[0])
    assert re.match(r" *better is +lower +higher", table[1])
    best = min(range(4), key=lambda job: scores[job]["val/discrepancy"])
    assert [line.split()[2].endswith("*") for line in table[2:6]] == [job == best for job in range(4)]
    assert table[6].split()[:3] == ["real", "data", f"{scores[0]['real/parzen']:.3g}"]


def test_a_failed_job_leaves_the_others_and_fails_the_sweep(train, tmp_path):
    with pytest.raises(SystemExit, match=r"model\.width=0"):
        train(tmp_path, "-m", "model.width=0,8", "estimator=imle,gan", *BRIEF)
    assert [row["status"] for row in summary(tmp_path)] == ["failed", "failed", "done", "done"]


@pytest.mark.slow
def test_repeating_the_command_goes_on_where_it_stopped(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    batch_end, batches = Estimator.on_train_batch_end, []

    def end_and_signal(*arguments):
        batch_end(*arguments)
        batches.append(arguments[0].seed)
        if len(batches) == 7:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Estimator, "on_train_batch_end", end_and_signal)
    with pytest.raises(SystemExit, match="143"):
        command(imle.cli.train.main, "-m", "seed=0,1,2", *BRIEF)
    (sweep,) = (tmp_path / "runs").iterdir()
    assert [row["status"] for row in summary(sweep)] == ["done", "stopped"]
    command(imle.cli.train.main, "-m", "seed=0,1,2", *BRIEF)
    assert batches == [0] * 4 + [1] * 4 + [2] * 4
    assert [row["status"] for row in summary(sweep)] == ["done"] * 3
    with pytest.raises(SystemExit, match="other settings of optimizer"):
        command(imle.cli.train.main, "-m", "seed=0,1", *BRIEF, "optimizer.lr=1", f"hydra.sweep.dir={sweep}")


def test_a_repeated_sweep_notices_other_data(train, tmp_path):
    arguments = "-m", "data=table", f"data.path={tmp_path}/t.csv", "model=gaussian,cauchy"
    (tmp_path / "t.csv").write_text("x\n1.5\n2.5\n2\n4\n3.5\n")
    train(tmp_path / "s", *arguments), train(tmp_path / "s", *arguments)
    (tmp_path / "t.csv").write_text("x\n1.5\n2.5\n2\n4\n9.5\n")
    with pytest.raises(SystemExit, match="not the data that the run trained on"):
        train(tmp_path / "s", *arguments)


@pytest.mark.parametrize("name", ["summary.csv", "multirun.yaml"])
def test_a_sweep_writes_over_no_file_of_the_users(train, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match="would write over"):
        train(tmp_path, "-m", "seed=0,1")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
