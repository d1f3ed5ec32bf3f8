import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import imle
import imle.cli.train
from imle.errors import UserError
from imle.runs.folder import RunFolder
from imle.runs.run_data import read_data
from imle.training.estimator import Estimator

SMALL = "estimator.batch_size=16", "trainer.max_epochs=4", "evaluation.samples=8", "evaluation.features=values"
IMLE = "estimator.pool_size=128 estimator.matched=64"
TUNING = "tuning=features tuning.network={network} tuning.stages=2 tuning.resolution=16 tuning.steps=4"
STORED = Path(__file__).parents[1] / "fixtures/format_1"


@pytest.fixture
def resume(command):
    return lambda run, *overrides: command(imle.cli.train.main, f"resume={run}", *overrides)


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    monkeypatch.setattr("imle.cli.network_job.curves", lambda *_: imle.report.figures.grid(torch.zeros(1, 1, 8, 8), 1))


def weights(run):
    return RunFolder(run).read_checkpoint("last")["state_dict"]


@pytest.mark.parametrize(
    ("overrides", "stop_after"),
    [
        (IMLE, 8),
        (f"{IMLE} rematching=adaptive rematching.youngest=1 rejection=near estimator.average=0.9", 6),
        (f"{IMLE} model=conv_small model.width=8 condition=label trainer.accumulate_grad_batches=2", 11),
        (f"{IMLE} model=residual model.width=8 condition=low_resolution loss=huber loss.every_stage=true", 5),
        (f"{IMLE} codes=learned codes.steps=4 codes.average=0.9", 3),
        (f"{IMLE} codes=learned codes.steps=4", 8),
        (f"{IMLE} codes=learned codes.steps=4", 13),
        (f"{IMLE} codes=learned codes.steps=4 augmentation=crops {TUNING}", 14),
        ("estimator=mmd", 6),
        ("estimator=gan", 6),
    ],
)
@pytest.mark.slow
def test_a_stopped_run_ends_bit_for_bit_where_an_unbroken_one_does(
    train, resume, tiny_network, tmp_path, overrides, stop_after
):
    overrides = overrides.format(network=tiny_network)
    whole = train(tmp_path / "whole", *SMALL, *overrides.split())
    batch_end, batches = Estimator.on_train_batch_end, iter(range(1, 100))

    def end_and_signal(*arguments):
        batch_end(*arguments)
        if next(batches) == stop_after:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Estimator, "on_train_batch_end", end_and_signal)
        with pytest.raises(SystemExit, match="143"):
            train(tmp_path / "broken", *SMALL, *overrides.split())
    resume(tmp_path / "broken")
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(whole), rtol=0, atol=0)
    histories = [RunFolder(run).read_history() for run in (whole, tmp_path / "broken")]
    for name in "train/loss", "val/match_distance":
        assert histories[0][name] == histories[1][name]


def test_a_new_budget_is_the_total_and_the_schedule_is_laid_over_it(train, resume, tmp_path):
    train(tmp_path, *SMALL, *IMLE.split(), "estimator.warmup_steps=0", "optimizer.lr=0.032")
    with pytest.raises(SystemExit, match="a new budget is the new total"):
        resume(tmp_path, "trainer.max_epochs=2")
    with pytest.raises(SystemExit, match="seed cannot be given"):
        resume(tmp_path, "seed=3")
    resume(tmp_path, "trainer.max_epochs=8")
    epochs, rates = zip(*RunFolder(tmp_path).read_history()["train/learning_rate"], strict=True)
    assert epochs == tuple(range(8))
    assert rates[4:] == pytest.approx([0.013, 0.009, 0.005, 0.001])


@pytest.mark.slow
def test_ctrl_c_saves_and_exits_non_zero(tmp_path):
    arguments = "-c", "import imle.cli.train as cli; cli.main()", "trainer.max_epochs=9999", "validations=9999"
    with subprocess.Popen([sys.executable, *arguments, "hydra.run.dir=a"], cwd=tmp_path, stderr=subprocess.PIPE) as run:
        while not (tmp_path / "a/checkpoints/last.ckpt").exists() and run.poll() is None:
            time.sleep(0.05)
        run.send_signal(signal.SIGINT)
        assert b"To go on: imle-train resume=" in run.communicate(timeout=60)[1]
    assert run.returncode == 130
    assert imle.load(tmp_path / "a").sample(2).isfinite().all()


def test_a_full_disk_leaves_the_last_checkpoint(train, resume, tmp_path):
    resource = pytest.importorskip("resource")
    before = weights(train(tmp_path, *SMALL, *IMLE.split()))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))  # best.ckpt fits, and last.ckpt does not
    try:
        with pytest.raises(SystemExit, match=r"File too large.*The last good checkpoint is"):
            resume(tmp_path, "trainer.max_epochs=6")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    torch.testing.assert_close(weights(tmp_path), before, rtol=0, atol=0)
    assert not list(tmp_path.rglob(".partial*"))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("place", ["checkpoint", "yaml", "data", "model", "optimizer", "logger", "loss", "trainer"])
def test_a_doctored_run_is_refused_without_running_anything(digits_run, resume, tmp_path, place):
    run, mark = RunFolder(shutil.copytree(digits_run, tmp_path / "run")), tmp_path / "ran"
    config, call = run.read_config() | {"format_version": 2}, {"_target_": "os.mkdir", "path": str(mark)}
    if place == "checkpoint":
        torch.save({"format_version": 1, "state_dict": Payload(mark)}, run.checkpoint("last"))
    elif place == "yaml":
        run.config_file.write_text(f"!!python/object/apply:os.mkdir ['{mark}']")
    else:
        config[place] = config[place] | {"profiler": call} if place == "trainer" else call
        run.config_file.write_text(yaml.safe_dump(config))
    with pytest.raises(SystemExit, match=r"other than weights|not plain YAML|would run its code"):
        resume(run.path, "trainer.max_epochs=13")
    assert not mark.exists()


@pytest.mark.parametrize("name", [path.name for path in sorted(STORED.iterdir()) if path.is_dir()])
def test_a_stored_run_of_format_1_gives_the_same_samples(name):
    expected = torch.load(STORED / "samples.pt", weights_only=True)[name]
    given = {"regression": [1.0], "table": [50.0, 1.0], "logistic": [50.0]}.get(name)
    torch.testing.assert_close(imle.load(STORED / name).sample(4, 0, given), expected, atol=1e-4, rtol=1e-6)


@pytest.mark.parametrize("name", ["network", "codes", "mmd", "table"])
def test_a_stored_run_of_format_1_goes_on(resume, tmp_path, monkeypatch, name):
    monkeypatch.chdir(STORED)
    resume(run := shutil.copytree(STORED / name, tmp_path / name), "trainer.max_epochs=4")
    assert [epoch for epoch, _ in RunFolder(run).read_history()["train/loss"]] == [0, 1, 2, 3]
    assert imle.load(run).columns == imle.load(STORED / name).columns


def test_runs_of_format_1_keep_their_splits(tmp_path, monkeypatch):
    def held_out(name):
        folder = RunFolder(STORED / name)
        return read_data(folder.data_settings(), folder.read_checkpoint("last")).test.values

    monkeypatch.chdir(STORED)
    assert held_out("table").flatten().tolist() == pytest.approx([2039.1, 2046.9, 2155.9, 2262.9, 2065.1, 2186.6])
    monkeypatch.chdir(tmp_path)
    for label, index in np.ndindex(3, 6):
        Path(f"greys/{label + 1}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 70 * (label + 1) + index).save(f"greys/{label + 1}/{index}.png")
    assert held_out("folder")[:, 0, 0, 0].tolist() == [145, 140, 142, 144]


@pytest.mark.parametrize("name", ["gamma", "copula", "logistic"])
def test_a_family_of_format_1_opens_as_its_estimator(name):
    fit = imle.load(STORED / name)
    assert f"{fit.summary()}\n" == (STORED / name / "summary.txt").read_text(encoding="utf-8")
    with pytest.raises(UserError, match=r"level=0\.95 only"):
        fit.conf_int(0.5)
    assert name != "logistic" or set(fit.predict({"water": [0, 50, 100]})) <= {"clay", "sand"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal")
def test_a_job_that_is_warned_saves_before_it_is_requeued_and_then_goes_on(train, tmp_path, monkeypatch, request):
    folder, batch_end, saved_steps = RunFolder(tmp_path / "job"), Estimator.on_train_batch_end, []

    def requeue(*_):  # as submitit's handler does
        saved_steps.append(folder.read_checkpoint("last")["global_step"])
        sys.exit("requeued")

    def end_and_warn(estimator, *arguments):
        batch_end(estimator, *arguments)
        if estimator.global_step == 6:
            signal.raise_signal(signal.SIGUSR2)

    whole, before = train(tmp_path / "whole", *SMALL, *IMLE.split()), signal.signal(signal.SIGUSR2, requeue)
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR2, before))
    monkeypatch.setattr(Estimator, "on_train_batch_end", end_and_warn)
    with pytest.raises(SystemExit, match="requeued"):
        train(folder.path, *SMALL, *IMLE.split())
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    train(folder.path, *SMALL, *IMLE.split())
    assert saved_steps == [6]
    torch.testing.assert_close(weights(folder.path), weights(whole), rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_on_windows_no_file_is_mapped_while_it_is_replaced(train, resume, tmp_path, monkeypatch):
    def replace(partial, target, replace=Path.replace):
        assert str(target) not in Path("/proc/self/maps").read_text()
        return replace(partial, target)

    monkeypatch.setattr("imle.runs.folder._CAN_REPLACE_MAPPED", False)
    monkeypatch.setattr(Path, "replace", replace)
    held = weights(train(tmp_path, *SMALL, *IMLE.split(), "codes=learned", "codes.steps=2"))
    resume(tmp_path, "trainer.max_epochs=5")
    assert held.keys() == weights(tmp_path).keys()
