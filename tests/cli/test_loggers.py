import json
import re
import shutil
import struct

import numpy as np
import pytest
from lightning.pytorch.loggers import TensorBoardLogger
from wandb.proto.wandb_internal_pb2 import Record

import imle.cli.dashboard
import imle.cli.train
from imle.runs.folder import RunFolder
from imle.training.dashboard import workspace
from imle.training.loggers import Dashboard

BLOCK = 32_768


def records(path):
    """A .wandb file is a LevelDB log after a 7-byte header: records in fragments that never cross a block."""
    content, position, pending = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        if -position % BLOCK in range(1, 7):
            position += -position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # whole, or the last fragment
            yield Record.FromString(pending)
            pending = b""


def read_run(job):
    (path,) = job.glob("wandb/offline-run-*/*.wandb")
    everything = list(records(path))
    history = {}
    for item in (item for record in everything for item in record.history.item):
        key, *inner = item.nested_key or [item.key]
        if inner in ([], ["path"]):
            history.setdefault(key, []).append(json.loads(item.value_json))
    return next(record.run for record in everything if record.HasField("run")), history, path.parent / "files"


@pytest.fixture(scope="module")
def sweep(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("wandb") / "my-sweep", "-m", "logger=wandb", "logger.mode=offline", "seed=0,1")


def test_each_job_is_a_run_of_one_group_with_its_own_config(sweep):
    runs = [read_run(sweep / job)[0] for job in ("seed=0", "seed=1")]
    configs = [{item.key: json.loads(item.value_json) for item in run.config.update} for run in runs]
    assert runs[0].run_id != runs[1].run_id
    assert [run.run_group for run in runs] == ["my-sweep"] * 2
    assert [(config["seed"], config["estimator"]["steps"]) for config in configs] == [(0, 4), (1, 4)]


def test_history_scores_and_pictures_are_logged(sweep):
    _, history, files = read_run(sweep / "seed=1")
    folder = RunFolder(sweep / "seed=1")
    for name in (
        "train/loss",
        "train/match_distance",
        "train/distinct_matches",
        "time/pool",
        "time/matching",
        "time/steps",
    ):
        assert history[name] == pytest.approx([value for _, value in folder.read_history()[name]])
    assert {name: history[name][-1] for name in folder.read_scores()} == pytest.approx(folder.read_scores())
    assert len(history["val/samples"]) == 3
    assert all((files / path).is_file() for path in history["val/samples"] + history["figures/neighbours"])


def test_every_panel_names_a_key_that_is_logged(sweep):
    dashboard, named = workspace("team", "imle"), set()
    for panel in (panel for section in dashboard.sections for panel in section.panels):
        keys = [key for field in ("y", "metrics", "media_keys") for key in getattr(panel, field, None) or []]
        assert keys
        named |= {*keys, getattr(panel, "x", None)} - {None}
    assert len(named) > 25
    assert named <= read_run(sweep / "seed=0")[1].keys()
    assert "test/classifier/recall" in dashboard._to_model().model_dump_json()


@pytest.mark.parametrize(
    ("data", "shown", "private"),
    [
        ("data=folder data.path=a.npy model=mlp", ["val/samples", "figures/samples"], ["figures/neighbours"]),
        ("data=folder data.path=a.npy model=mlp condition=low_resolution", [], ["val/samples", "figures/samples"]),
        ("data=table data.path=t.npy model=mlp", ["val/samples"], ["figures/samples"]),
        ("data=table data.path=t.npy", [], ["figures/fit"]),
    ],
)
@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.slow
def test_a_users_examples_are_sent_only_when_asked(train, tmp_path, monkeypatch, data, shown, private, asked):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.random.default_rng(0).random((60, 8, 8)))
    np.save("t.npy", np.random.default_rng(0).normal(size=(60, 2)))
    run = train(tmp_path / "run", *data.split(), "logger=wandb", "trainer.max_epochs=1", *["log_examples=true"] * asked)
    _, history, files = read_run(run)
    assert [name in history for name in shown + private] == [True] * len(shown) + [asked] * len(private)
    assert asked or "neighbours" not in str(list(files.rglob("*")))
    assert re.search(r"</h1>\s*<p class=\"private\">This page holds real examples", (run / "report.html").read_text())


def test_tensorboard_and_lightnings_callbacks(train, command, tmp_path):
    stop = "_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/match_distance,min_delta:99,patience:1"
    rate = "+callbacks.rate._target_=lightning.pytorch.callbacks.LearningRateMonitor"
    run = train(
        tmp_path, "logger=tensorboard", f"+callbacks.stop={{{stop}}}", rate, "trainer.max_epochs=9", "validations=3"
    )
    assert RunFolder(run).read_scores()["epochs"] == 3  # its second validation
    assert "lr-Adam" in RunFolder(run).history_rows()[0]
    events = b"".join(path.read_bytes() for path in run.rglob("events.out.*"))
    assert all(name in events for name in (b"train/loss", b"test/parzen", b"figures/samples"))
    command(imle.cli.train.main, f"resume={run}", "trainer.max_epochs=4")


def test_tensorboard_keeps_fits_that_follow_within_a_second(tmp_path):
    dashboard = Dashboard(TensorBoardLogger(tmp_path), shows_examples=False)
    for name in "autoencoder", "prior":
        dashboard.log({name: 1.0}, {}, 0)
        dashboard.logger.finalize("success")  # as a Trainer does
        dashboard.after_fit()
    events = b"".join(path.read_bytes() for path in tmp_path.rglob("events.out.*"))
    assert b"autoencoder" in events
    assert b"prior" in events


def test_without_a_login_nothing_waits(train, command, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("wandb.login", lambda **settings: calls.append(settings))
    monkeypatch.setattr("wandb.init", lambda **_: pytest.fail("it would prompt"))
    with pytest.raises(SystemExit, match=r"not logged in.*logger\.mode=offline"):
        train(tmp_path, "logger=wandb", "logger.mode=online")
    with pytest.raises(SystemExit, match="not logged in"):
        command(imle.cli.dashboard.main, "entity=team")
    assert calls == [{"prompt": False, "verify": False}] * 2


def test_a_resumed_run_goes_on_under_the_same_id(sweep, command, tmp_path):
    run = shutil.copytree(sweep / "seed=0", tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    command(imle.cli.train.main, f"resume={run}", "trainer.max_epochs=5")
    record, history, _ = read_run(run)
    assert (record.run_id, sorted(set(history["epoch"]))) == (read_run(sweep / "seed=0")[0].run_id, [3, 4])
    assert record.resume
