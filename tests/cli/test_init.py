import shutil

import pandas as pd
import pytest
import torch
import yaml

import imle
import imle.cli.train
from imle.runs.folder import RunFolder


@pytest.fixture
def fine_tune(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        command(imle.cli.train.main, *arguments, "evaluation.samples=50", "hydra.run.dir=tuned")
        return imle.load("tuned"), RunFolder("tuned").read_config()

    return run


@pytest.mark.parametrize("codes", ["codes=none", "codes=learned codes.steps=2 codes.cells=1"])
@pytest.mark.slow
def test_a_new_rate_starts_from_the_runs_weights_and_keeps_its_settings(train, fine_tune, codes):
    train("first", "model.width=24", "estimator.pool_size=77", "loss=huber", *codes.split())
    tuned, config = fine_tune(
        "init=first", "optimizer.lr=1e-9", "loss.scale=0.5", *["codes.lr=1e-9"] * ("learned" in codes)
    )
    assert (config["estimator"]["pool_size"], config["trainer"]["max_epochs"]) == (77, 3)
    assert config["estimator"]["loss"] == config["loss"] | {"penalty": "huber", "scale": 0.5}
    torch.testing.assert_close(*(list(model.model.parameters())[:6] for model in (tuned, imle.load("first"))))


@pytest.mark.slow
def test_new_rows_are_encoded_as_the_first_were(train, fine_tune):
    for name, count, centre in ("old", 400, 1000), ("new", 150, 1003):
        pd.DataFrame({"a": centre + torch.randn(count), "b": torch.randn(count)}).to_csv(f"{name}.csv", index=False)
    first = imle.load(train("first", "data=table", "data.path=old.csv", "model=mlp", "estimator=imle", "loss=squared"))
    train("chain", "data=table", "data.path=old.csv", "model=mlp", "model.width=8", "trainer.max_epochs=1")
    with pytest.raises(SystemExit, match="of column a lies outside what this model can draw"):
        fine_tune("init=chain", "data.path=new.csv")
    tuned, _ = fine_tune("init=first", "data.path=new.csv", "trainer.max_epochs=40", "validations=1")
    assert tuned.schema == first.schema
    assert tuned.sample(500, 0)[:, 0].mean() == pytest.approx(1003, abs=0.6)


def test_a_model_from_python_is_fine_tuned_on_named_data(fine_tune):
    imle.IMLE(torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))).save("first")
    tuned, _ = fine_tune("init=first", "data=mixture", "estimator=mmd", "trainer.max_epochs=2")
    assert not torch.equal(tuned.sample(9, 0), imle.load("first").sample(9, 0))


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({}, "model.width=3", "keeps that run's model"),
        ({}, "data=mixture", "makes shape"),
        ({"optimizer": {"_target_": "os.mkdir", "path": "ran"}}, "", "would run its code"),
        ({"data": {"_target_": "imle.data.mnist", "mirrors": [], "root": None, "a": "${oc.env:HOME}"}}, "", "resolved"),
    ],
)
def test_mistakes(digits_run, fine_tune, change, arguments, message):
    config = RunFolder(shutil.copytree(digits_run, "first")).config_file
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | change))
    with pytest.raises(SystemExit, match=message):
        fine_tune("init=first", *arguments.split())
