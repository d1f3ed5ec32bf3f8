import os
import shutil

import pytest
import torch
import yaml
from torch import nn

import imle
import imle.cli.sample
from imle.cli import evaluate
from imle.errors import UserError
from imle.files import replacing


@pytest.fixture
def run(digits_run, tmp_path):
    return shutil.copytree(digits_run, tmp_path / "moved")


def edit_config(run, **sections):
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config | sections))


def test_a_moved_run_samples_the_same_without_touching_the_random_stream(run, digits_run):
    state = torch.get_rng_state()
    samples = imle.load(run).sample(64, seed=0)
    assert torch.equal(state, torch.get_rng_state())
    assert samples.shape == (64, 1, 8, 8)
    assert 0 <= samples.min() < samples.max() <= 1
    assert torch.equal(samples, imle.load(str(digits_run)).sample(64, seed=0))


@pytest.mark.parametrize(
    "target",
    [
        "os.mkdir",
        "imle.data.sources.os.mkdir",
        "imle.models.networks.mlp.torch.os.mkdir",
        "imle.data.download.download",
        "imle.runs.folder.RunFolder",
        ["os.mkdir"],
    ],
)
def test_a_config_cannot_name_foreign_code(run, command, target):
    section = {"_target_": target, "path": str(run / "ran")}
    edit_config(run, data=section)
    with pytest.raises(SystemExit, match="not part of imle"):
        command(evaluate.main, f"run={run}")
    edit_config(run, model=section)
    with pytest.raises(UserError, match="not part of imle"):
        imle.load(run)
    assert not (run / "ran").exists()


def test_a_config_is_plain_data(run, monkeypatch):
    monkeypatch.setenv("WIDTH", "256")
    edit_config(run, model={"_target_": "imle.models.MLP", "latent_dim": 16, "width": "${oc.env:WIDTH}"})
    with pytest.raises(UserError, match="valid integer"):
        imle.load(run)
    (run / "config.yaml").write_text(f"!!python/object/apply:os.mkdir [{run}/ran]")
    with pytest.raises(UserError, match="not plain YAML"):
        imle.load(run)
    assert not (run / "ran").exists()


def test_a_checkpoint_cannot_run_code(run):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(run / "ran"),)

    torch.save({"format_version": 1, "state_dict": Intruder()}, run / "checkpoints/last.ckpt")
    with pytest.raises(UserError, match="other than weights"):
        imle.load(run)
    assert not (run / "ran").exists()


def test_damage_and_newer_formats_are_named(run):
    last = run / "checkpoints/last.ckpt"
    last.write_bytes(last.read_bytes()[:1000])
    with pytest.raises(UserError, match=r"last\.ckpt is damaged"):
        imle.load(run)
    edit_config(run, model={"_target_": "imle.models.MLP", "width": 5})
    with pytest.raises(UserError, match="does not hold the model"):
        imle.load(run, "best")
    edit_config(run, format_version=3)
    with pytest.raises(UserError, match="upgrade imle"):
        imle.load(run, "best")


def test_a_users_own_model_trains_and_opens_once_they_name_it(train, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "class Line(nn.Linear):\n"
        "    def __init__(self, shape, **_):\n"
        "        super().__init__(2, shape[0])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    run = train(tmp_path / "run", "data=mixture", "model._target_=mine.Line")
    with pytest.raises(UserError, match=r"trust='mine\.Line'"):
        imle.load(run, trust=nn.Linear)
    by_name = imle.load(run, trust="mine.Line")
    assert torch.equal(by_name.sample(5, 0), imle.load(run, trust=type(by_name.model)).sample(5, 0))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with replacing(tmp_path / "last.ckpt") as partial:
            partial.write_text("ha")
            raise OSError("disk full")

    (tmp_path / "last.ckpt").write_text("whole")
    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


@pytest.mark.parametrize("where", ["torch.load", "imle.runs.trained.restore_weights", "torch.nn.Module.to"])
def test_running_out_of_memory_is_not_taken_for_a_bad_checkpoint(digits_run, command, tmp_path, monkeypatch, where):
    def run_out(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(where, run_out)
    with pytest.raises(SystemExit, match="the memory ran out"):
        command(imle.cli.sample.main, f"run={digits_run}", f"out={tmp_path / 'a.png'}")
