import json
import shutil
import tracemalloc
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from PIL import Image

import imle
from imle.cli import evaluate, export, sample


def test_every_format_holds_the_same_samples(command, digits_run, tmp_path):
    for out in "a.npy", "a.CSV", "grid (1)=.png", "folder":
        command(sample.main, f"run={digits_run}", "n=1100", "seed=3", f"out={tmp_path / out}")
    expected = imle.load(digits_run).sample(1100, seed=3).numpy()
    pixels = (255 * expected[:, 0]).round()
    assert np.array_equal(np.load(tmp_path / "a.npy"), expected)
    assert np.array_equal(
        np.loadtxt(tmp_path / "a.CSV", np.float32, delimiter=",", skiprows=1), expected.reshape(1100, 64)
    )
    assert np.array_equal([Image.open(path) for path in sorted((tmp_path / "folder").iterdir())], pixels)
    assert np.array_equal(np.array(Image.open(tmp_path / "grid (1)=.png"))[2:58:7, 60:116:7, 0], pixels[1])


def test_samples_are_streamed(command, digits_run, tmp_path, monkeypatch):
    monkeypatch.setattr("imle.models.sampling.Sampler.sample", lambda *_: pytest.fail("all samples at once"))
    tracemalloc.start()
    command(sample.main, f"run={digits_run}", "n=200000", f"out={tmp_path}/many.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.load(tmp_path / "many.npy", mmap_mode="r").nbytes / 10


@pytest.mark.parametrize("run", ["digits_run", "conv_run", "mixture_run"])
@pytest.mark.slow
def test_exports_give_the_models_outputs_for_any_batch(command, request, tmp_path, checkout, run):
    folder = request.getfixturevalue(run)
    for name in "m.onnx", "m.pt2":
        command(export.main, f"run={folder}", f"out={tmp_path / name}")
    sampler = imle.load(folder)
    session, program = (
        onnxruntime.InferenceSession(tmp_path / "m.onnx"),
        torch.export.load(tmp_path / "m.pt2").module(),
    )
    for count in 1, 37:
        latents = torch.randn(count, sampler.latent_dim)
        expected = sampler.decode(latents)
        torch.testing.assert_close(
            torch.tensor(session.run(["samples"], {"latents": latents.numpy()})[0]),
            expected,
            atol=1e-4,
            rtol=0,
        )
        torch.testing.assert_close(program(latents), expected)
    with zipfile.ZipFile(tmp_path / "m.pt2") as archive:
        contents = [(tmp_path / "m.onnx").read_bytes(), *map(archive.read, archive.namelist())]
    assert not any(str(checkout).encode() in content for content in contents)


def test_evaluate_repeats_the_runs_scores(command, digits_run, tmp_path, capsys):
    command(evaluate.main, f"run={digits_run}", "samples=200", f"out={tmp_path}/scores.json")
    scores, stored = (json.loads(path.read_text()) for path in (tmp_path / "scores.json", digits_run / "metrics.json"))
    assert scores == pytest.approx({name: stored[name] for name in scores})
    assert "classifier/recall" in capsys.readouterr().out


def test_only_evaluating_needs_the_data(command, digits_run, tmp_path):
    moved = shutil.copytree(digits_run, tmp_path / "moved")
    config = yaml.safe_load((moved / "config.yaml").read_text())
    (moved / "config.yaml").write_text(yaml.safe_dump(config | {"data": {"_target_": "imle.data.tfd"}}))
    command(sample.main, f"run={moved}", f"out={tmp_path}/a.npy")
    command(export.main, f"run={moved}", f"out={tmp_path}/a.pt2")
    with pytest.raises(SystemExit, match=f"{tmp_path}/TFD_48x48.mat is missing"):
        command(evaluate.main, f"run={moved}", f"data.root={tmp_path}")


@pytest.mark.parametrize(
    ("main", "name"),
    [(sample.main, "a.npy"), (sample.main, "a/0.png"), (export.main, "a.pt2"), (evaluate.main, "a.json")],
)
def test_nothing_is_overwritten_unasked(command, digits_run, tmp_path, main, name):
    mine = tmp_path / name
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    arguments = [
        f"run={digits_run}",
        f"out={tmp_path / name.split('/')[0]}",
        *["n=3"] * (main is sample.main),
    ]
    with pytest.raises(SystemExit, match="already exists"):
        command(main, *arguments)
    assert mine.read_text() == "mine"
    command(main, *arguments, "overwrite=true")
    assert mine.read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("main", "arguments", "message"),
    [
        (sample.main, "out=a.npy n=0", "n=0: input should be greater than 0"),
        (sample.main, "out=a.npy sed=1", "no setting sed. Did you mean seed?"),
        (sample.main, "out=a.gif", "cannot write .gif"),
        (sample.main, "out=a.png n=1000000", "at most 10,000 samples"),
        (sample.main, "out=folder/", "does not make images"),
        (sample.main, "n=3", "out=… is required"),
        (sample.main, "a.npy", "write arguments as name=value"),
        (export.main, "out=a.h5", "end the name in .onnx or .pt2"),
        (evaluate.main, "samples=1", "greater than or equal to 4"),
        (evaluate.main, "run=nowhere", "nowhere is not a run folder"),
    ],
)
def test_mistakes_are_named_and_write_nothing(command, mixture_run, tmp_path, monkeypatch, main, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        command(main, f"run={mixture_run}", *arguments.split())
    assert not any(tmp_path.iterdir())
