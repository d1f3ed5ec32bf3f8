"""Nothing is lost, leaked or misread."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import imle
import imle.cli.train
from imle.cli import evaluate, export, sample
from imle.errors import UserError
from imle.metrics import FrechetDistance
from imle.runs.folder import RunFolder
from imle.training.estimator import Estimator


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"wide": rng.normal(0, 1e4, 400), "small": rng.gamma(2, 1e-3, 400)})
    frame.to_csv("t.csv", index=False)
    return frame


def signal_after(monkeypatch, batches):
    batch_end, count = Estimator.on_train_batch_end, iter(range(1, 999))

    def end_and_signal(*arguments):
        batch_end(*arguments)
        if next(count) == batches:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Estimator, "on_train_batch_end", end_and_signal)


@pytest.mark.parametrize("name", ["rows.csv", "posterior.csv", "metrics.csv", "summary.txt"])
def test_a_run_writes_over_no_file_of_the_users(train, rows, tmp_path, name):
    before = Path("t.csv").rename(name).read_bytes()
    with pytest.raises(SystemExit, match=f"would write over .*{name}"):
        train(".", "data=table", f"data.path={name}", "data.target=wide")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_other_data_are_refused(train, command, rows):
    train("run", "data=table", "data.path=t.csv", "model=mlp")
    rows[["small", "wide"]].to_csv("t.csv", index=False, sep=";", decimal=",")  # the same, by their names
    command(evaluate.main, "run=run", "samples=200", "out=again.json")
    assert pd.read_json("again.json", typ="series")["test/parzen"] == pytest.approx(
        RunFolder("run").read_scores()["test/parzen"]
    )
    rows.set_axis(["small", "wide"], axis=1).to_csv("t.csv", index=False)
    for main, argument in (evaluate.main, "run=run"), (imle.cli.train.main, "resume=run"):
        with pytest.raises(SystemExit, match="not the data that the run trained on"):
            command(main, argument)
    command(evaluate.main, "run=run", "samples=20", "check_data=false")


def test_every_column_counts_in_a_tables_scores_whatever_its_units(rows):
    class Replay(torch.nn.Module):
        latent_dim = 1

        def __init__(self, values):
            super().__init__()
            self.values = torch.nn.Parameter(values)

        def forward(self, latents):
            return self.values[(torch.special.ndtr(latents[:, 0]) * (len(self.values) - 1)).long()]

    splits = imle.data.table("t.csv")
    good, nonsense = (
        imle.evaluate(Replay(splits.schema.encode(torch.tensor(frame.to_numpy())).float()), splits)
        for frame in (rows, rows.assign(small=0.05))
    )
    assert nonsense["test/match_distance"] > 100 * good["test/match_distance"]
    assert nonsense["test/values/precision"] < 0.1 < 0.8 < good["test/values/precision"]


def test_a_frechet_distance_is_never_negative():
    sets = [1e3 * torch.randn(40, 60) for _ in range(8)]
    assert min(FrechetDistance(points).score(points)["frechet"] for points in sets) == 0


@pytest.mark.slow
def test_later_files_and_times_reach_a_network_as_the_first_file_did(train, command, capsys):
    rng = np.random.default_rng(0)
    size, ms = rng.integers(500, 9000, 600), 1_700_000_000_000 + rng.integers(1000, size=600)
    cells = [f"{value:,}".replace(",", ".") for value in size]
    pd.DataFrame({"size": cells, "ms": ms, "end": ms + size // 10}).to_csv("t.csv", sep="\t", index=False)
    brief = "trainer.max_epochs=60", "estimator.candidates=1"
    train("run", "data=table", "data.path=t.csv", "data.decimal=,", "data.target=end", "model=mlp", *brief)
    assert "Modelled: end (integer)\nGiven:    size (integer), ms (integer)" in capsys.readouterr().out
    Path("new.csv").write_text("ms\tsize\n1700000000100\t7.500\n1700000000900\t1.000\n")
    command(sample.main, "run=run", "condition=new.csv", "n=1", "out=s.csv")
    expected = pytest.approx([1_700_000_000_850, 1_700_000_001_000], abs=60)
    drawn = pd.read_csv("s.csv")
    assert (drawn["size"].tolist(), drawn["end"].tolist()) == ([7500, 1000], expected)
    assert imle.load("run").sample(2, 0, drawn[["ms", "size"]])[:, 0].tolist() == expected
    command(export.main, "run=run", "out=m.onnx")
    given = {"latents": np.zeros((2, 1), np.float32), "conditions": drawn[["size", "ms"]].to_numpy(float)}
    assert onnxruntime.InferenceSession("m.onnx").run(None, given)[0][:, 0].tolist() == expected


def test_a_label_means_its_name_everywhere(train, command):
    labels = np.arange(120) % 3 + 1
    np.savez("a.npz", images=np.broadcast_to(60 * labels[:, None, None], (120, 4, 4)).astype(np.uint8), labels=labels)
    train(
        "run",
        "data=folder",
        "data.path=a.npz",
        "model=mlp",
        "condition=label",
        "estimator.steps=100",
        "estimator.pool_size=3",
    )
    model = imle.load("run")
    command(sample.main, "run=run", "label=1,2,3", "n=1", "out=s.npy")
    command(export.main, "run=run", "out=m.onnx")
    session, latents = onnxruntime.InferenceSession("m.onnx"), np.zeros((3, model.latent_dim), np.float32)
    for drawn in (
        np.load("s.npy"),
        *(model.sample(3, 0, label=given).numpy() for given in ([1, 2, 3], ["1", "2", "3"], torch.tensor([1, 2, 3]))),
        session.run(None, {"latents": latents, "conditions": np.array([1, 2, 3])})[0],
    ):
        assert 255 * drawn.reshape(3, -1).mean(1) == pytest.approx([60, 120, 180], abs=20)
    with pytest.raises(UserError, match="choose from 1, 2, 3"):
        model.sample(1, label=0)


def test_an_interrupted_extension_leaves_no_old_results(digits_run, command, monkeypatch, caplog):
    run = shutil.copytree(digits_run, Path("run"))
    signal_after(monkeypatch, 2)
    with pytest.raises(SystemExit, match="143"):
        command(imle.cli.train.main, "resume=run", "trainer.max_epochs=20")
    assert not [*run.glob("metrics.json"), *run.glob("report.html"), *run.rglob("*.png")]
    imle.load(run)
    assert "has not finished training" in caplog.text


def test_a_code_space_without_its_prior_does_not_sample(train, monkeypatch):
    signal_after(monkeypatch, 3)
    with pytest.raises(SystemExit, match="143"):
        train("run", "codes=learned", "codes.steps=2")
    with pytest.raises(UserError, match=r"before its prior was fitted.*resume=run"):
        imle.load("run")


def test_overwriting_a_folder_removes_the_earlier_samples_and_nothing_else(command, digits_run):
    command(sample.main, f"run={digits_run}", "n=12", "out=s/")
    Path("s/2024.png").touch(), Path("s/notes.txt").touch()
    command(sample.main, f"run={digits_run}", "n=2", "out=s/", "overwrite=true")
    assert sorted(os.listdir("s")) == ["0.png", "1.png", "2024.png", "notes.txt"]  # noqa: PTH208


@pytest.mark.parametrize("out", ["s.npy", "s.csv", "s/"])
def test_sampling_leaves_nothing_half_written(command, digits_run, monkeypatch, tmp_path, out):
    with pytest.raises(SystemExit, match=r"GB are free: lower n"):
        command(sample.main, f"run={digits_run}", f"n={10**14}", f"out={out}")

    def batches(self, n, *_):
        yield torch.zeros(4, 1, 8, 8)
        os.kill(os.getpid(), signal.SIGTERM) if n > 4 else None

    monkeypatch.setattr("imle.models.sampling.Sampler.batches", batches)
    with pytest.raises(SystemExit, match="143"):
        command(sample.main, f"run={digits_run}", f"out={out}")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def numbers_in(content):
    if isinstance(content, dict | list | tuple):
        return [n for part in (content.values() if isinstance(content, dict) else content) for n in numbers_in(part)]
    return content.flatten().tolist() if isinstance(content, torch.Tensor) else [content] * isinstance(content, float)


@pytest.mark.parametrize("model", ["model=copula estimator.draws=5", "model=gaussian", "data.target=wide", "model=mlp"])
def test_a_checkpoint_and_its_samples_hold_no_value_of_the_data(train, rows, model):
    train("run", "data=table", "data.path=t.csv", *model.split())
    samples = imle.load("run").sample(4000, 0, [1e-3] if "target" in model else None)
    assert not np.isin(numbers_in([RunFolder("run").read_checkpoint("last"), samples]), rows).any()
    if "copula" in model:
        levels = [0.05, 0.25, 0.5, 0.75, 0.95]
        assert (np.abs(np.quantile(samples, levels, 0) - rows.quantile(levels)) < 0.15 * rows.std()).all(axis=None)
        assert samples[:, 1].min() >= 0
