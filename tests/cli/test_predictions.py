import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import imle
from imle.cli import evaluate, export, sample
from imle.cli.train import compose
from imle.tabular import policy, predictor

SMALL = "model.width=16", "model.depth=1"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("tables") / "plots.csv"
    soil, water = rng.choice(["=clay", "sand"], 1500), rng.random(1500).round(3)
    crop = 5 * (soil == "sand") + 4 * water + rng.normal(size=1500)
    pd.DataFrame({"soil": soil, "water": water, "crop": crop}).to_csv(path, index=False)
    return "data=table", f"data.path={path}", "data.target=crop", "model=mlp"


@pytest.fixture(scope="module")
def run(train, table, tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "crop", *table, *SMALL, "estimator.steps=20")


def scores_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_run_reports_its_crps_and_cover_and_draws_them(run, command, capsys):
    scores = scores_of(run)
    assert [scores["test/crps"], scores["test/baseline_crps"]] == pytest.approx([np.pi**-0.5] * 2, rel=0.15)
    assert scores["test/cover_90"] == pytest.approx(0.9, abs=0.06)
    assert not [name for name in scores if "precision" in name]
    assert all(f'<figure id="{name}">' in (run / "report.html").read_text() for name in ("ranges", "calibration"))
    command(evaluate.main, f"run={run}")
    assert f"{scores['test/crps']:.3g}" in capsys.readouterr().out


def test_a_collapsed_model_looks_collapsed(train, table, tmp_path, capsys):
    train(tmp_path / "run", *table, *SMALL, "estimator.candidates=1", "estimator.steps=60")
    assert scores_of(tmp_path / "run")["test/cover_90"] < 0.5
    assert "FAILS" in capsys.readouterr().out


def test_quantiles_are_written_beside_their_conditions(run, command, tmp_path):
    (tmp_path / "new.csv").write_text("WATER;Soil\n0,5;sand\n0,5;=clay\n;sand\n")
    given = f"run={run}", f"condition={tmp_path}/new.csv"
    for ending in "csv", "npy":
        command(sample.main, *given, "quantiles=[0.05,0.5,0.95]", f"out={tmp_path}/r.{ending}")
    rows = pd.read_csv(tmp_path / "r.csv")
    assert [*rows] == ["soil", "water", "crop_0.05", "crop_0.5", "crop_0.95"]
    assert rows["soil"].tolist() == ["sand", "'=clay", "sand"]
    assert rows.iloc[:2, 2:].to_numpy() == pytest.approx(np.add.outer([7, 2], [-1.645, 0, 1.645]), abs=0.4)
    assert np.load(tmp_path / "r.npy")[..., 0] == pytest.approx(rows.iloc[:, 2:].to_numpy())
    command(sample.main, *given, "n=500", f"out={tmp_path}/s.csv")
    assert pd.read_csv(tmp_path / "s.csv")["crop"][:500].median() == pytest.approx(rows["crop_0.5"][0], abs=0.2)
    for wrong, message in ((*given, "quantiles=[5]"), "between 0 and 1"), ((given[0], "quantiles=0.5"), "condition="):
        with pytest.raises(SystemExit, match=message):
            command(sample.main, *wrong, f"out={tmp_path}/none.csv")
    assert not (tmp_path / "none.csv").exists()


@pytest.mark.slow
def test_an_export_draws_the_same(run, command, tmp_path):
    command(export.main, f"run={run}", f"out={tmp_path}/m.onnx")
    latents, conditions = (
        torch.randn(30, 3),
        torch.tensor([[0, 0.2], [1, np.nan], [np.nan, 0.9]]).double().repeat(10, 1),
    )
    inputs = {"latents": latents.numpy(), "conditions": conditions.numpy()}
    (samples,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)
    assert samples == pytest.approx(imle.load(run).decode(latents, conditions).numpy(), abs=1e-3)


def test_the_energy_score_fits_a_table_too(train, table, tmp_path):
    scores = scores_of(train(tmp_path / "run", *table, *SMALL, "estimator=mmd", "estimator.steps=20"))
    assert scores["test/crps"] == pytest.approx(np.pi**-0.5, rel=0.15)
    assert scores["test/cover_90"] == pytest.approx(0.9, abs=0.06)


def test_episodes_train_with_rejection_and_plan(train, tmp_path):
    steps = pd.DataFrame({"episode": np.arange(600) // 20, "x": np.random.default_rng(0).normal(size=600).cumsum()})
    steps.assign(to=steps["x"] + 1).to_csv(tmp_path / "t.csv", index=False)
    data = "data=episodes", f"data.path={tmp_path}/t.csv", "data.target=to", "data.predicted=3"
    run = train(tmp_path / "run", *data, *SMALL, "rejection=near")
    assert {"test/energy_score", "test/baseline_energy_score", "test/cover_90"} <= scores_of(run).keys()
    assert imle.load(run).plan([[-10], [-10]], seed=0)[0, 0] == pytest.approx(-9, abs=1.5)


def test_python_has_the_commands_recipes(table):
    for arguments, owner, recipe, optimizer in (
        (table, imle.Predictor(), predictor.RECIPE, predictor.ADAM),
        ((*table, "estimator=mmd"), imle.Predictor(), predictor.RECIPE, predictor.ADAM),
        (("data=episodes", f"data.path={Path()}", "data.target=a"), imle.Policy(), policy.RECIPE, policy.ADAMW),
    ):
        config, defaults = compose(*arguments), owner.get_params()
        assert recipe.items() <= config["estimator"].items()
        assert config["optimizer"]["_target_"].endswith(optimizer.func.__name__)
        assert all(np.array_equal(config["optimizer"][name], value) for name, value in optimizer.keywords.items())
        settings = config["data"] | config["model"] | config["trainer"]
        shared = settings.keys() & {"members", "width", "depth", "max_epochs", "seen", "predicted"}
        assert {name: settings[name] for name in shared} == {name: defaults[name] for name in shared}
