import inspect
import json
import re

import numpy as np
import pandas as pd
import pytest
import torch

import imle
import imle.cli.train
from imle.cli import evaluate, sample
from imle.cli.train import compose
from imle.data.schema import Schema
from imle.methods.imle import IMLE
from imle.runs.folder import RunFolder
from imle.training.checkpoints import Interrupted

BRIEF = "data=table", "model=mlp", "model.width=8", "evaluation.samples=50"


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    rng, n = np.random.default_rng(0), 300
    frame = pd.DataFrame(
        {
            "name": [f"Person {row}" for row in range(n)],
            "town": rng.choice(["=Aston", "<b>Bray"], n),
            "pay": [987654.321, *rng.lognormal(8, 1, n - 1).round(3)],
            "children": pd.array([*[None] * 60, *rng.poisson(1, n - 60)], "Int64"),
            "once": [1234.567, *[np.nan] * (n - 1)],
        }
    )
    frame.to_csv(path := tmp_path_factory.mktemp("people") / "t.csv", index=False)
    return path


@pytest.fixture(scope="module")
def run(train, people):
    return train(people.parent / "run", *BRIEF, f"data.path={people}", "evaluation.target=Town")


def test_rows_are_written_as_the_table_had_them(run, command, tmp_path):
    command(sample.main, f"run={run}", "n=300", f"out={tmp_path}/s.csv", "fixed.town=<b>bray")
    header, *lines = (tmp_path / "s.csv").read_text().splitlines()
    assert header == "town,pay,children,once"
    assert all(re.fullmatch(r"<b>Bray,\d+\.\d{1,3},\d?,", line) for line in lines)
    assert 30 < sum(line.endswith(",,") for line in lines) < 90
    (tmp_path / "given.csv").write_text("Children;town\n1;=Aston\n;<b>Bray\n")
    command(sample.main, f"run={run}", "n=2", f"condition={tmp_path}/given.csv", f"out={tmp_path}/t.csv")
    rows = pd.read_csv(tmp_path / "t.csv").fillna(-1)
    assert [*zip(rows["town"], rows["children"], strict=True)] == [("'=Aston", 1)] * 2 + [("<b>Bray", -1)] * 2


def test_each_score_stands_beside_real_rows(run, command, tmp_path):
    scores, page = RunFolder(run).read_scores(), (run / "report.html").read_text()
    names = "detector", "utility_auc", "copying", "columns/pay/error", "pairs/town & pay/error"
    assert {f"{side}/{name}" for side in ("test", "real") for name in names} <= scores.keys()
    assert all(f'id="{name}"' in page for name in ("columns", "pairs"))
    assert "<b>" not in page
    command(evaluate.main, f"run={run}", "samples=50", "target=town", f"out={tmp_path}/again.json")
    assert json.loads((tmp_path / "again.json").read_text()).items() <= scores.items()


def test_the_run_stores_no_rows_value(run, people):
    stored = RunFolder(run).read_checkpoint("last")
    schema, text = Schema.from_plain(stored["schema"]), repr(stored["schema"])
    pay, column = pd.read_csv(people)["pay"].to_numpy(), schema.columns[1]
    numbers = np.array(re.findall(r"\d+\.\d+", text), float)
    assert not np.isin(numbers, [*pay, 1234.567]).any()
    assert "Person" not in text + (run / "report.html").read_text()
    edges = stored["state_dict"]["generator.margins.edges"][1].double().numpy() * column.scale + column.centre
    assert edges.max() < 0.5 * pay.max()
    assert (np.abs(edges[:, None] - pay).min(0) < 0.01).mean() < 0.03  # as by chance


def test_a_stopped_run_resumes_exactly(run, train, command, people, tmp_path, monkeypatch):
    def stop(self, batch, batch_idx, start=IMLE.on_train_batch_start):
        if self.global_step == 6:
            raise Interrupted(130)
        start(self, batch, batch_idx)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(IMLE, "on_train_batch_start", stop)
        train(tmp_path, *BRIEF, f"data.path={people}")
    command(imle.cli.train.main, f"resume={tmp_path}")
    assert imle.load(tmp_path).frame(50, 0).equals(imle.load(run).frame(50, 0))


def test_it_is_fine_tuned_with_its_schema(run, command, tmp_path):
    command(imle.cli.train.main, f"init={run}", "evaluation.samples=50", f"hydra.run.dir={tmp_path}")
    first, tuned = map(imle.load, (run, tmp_path))
    assert tuned.schema == first.schema
    assert torch.equal(tuned.inner.margins.edges, first.inner.margins.edges)
    assert not torch.equal(tuned.inner.places, first.inner.places)


def test_it_stops_by_itself_with_the_best_weights(train, people, tmp_path):
    settings = "trainer.max_epochs=99", "validations=99", "estimator.patience=2", "loss.prior=0", "optimizer.lr=0.03"
    folder = RunFolder(train(tmp_path, *BRIEF, f"data.path={people}", "estimator.steps=16", *settings))
    surprises = [value for _, value in folder.read_history()["val/surprise"]]
    assert len(surprises) == folder.read_scores()["epochs"] < 30
    assert folder.read_scores()["val/surprise"] == pytest.approx(min(surprises))


def test_the_synthesizer_has_the_commands_recipe(people, monkeypatch):
    config, made = compose("data=table", "model=mlp", f"data.path={people}"), []
    monkeypatch.setattr("lightning.Trainer.fit", lambda _, estimator, **data: made.append(estimator))
    defaults = {name: own.default for name, own in inspect.signature(imle.Synthesizer).parameters.items()}
    imle.Synthesizer().fit(pd.read_csv(people))
    (estimator,) = made
    assert config["model"] == {"_target_": "imle.models.Chain"} | {n: defaults[n] for n in ("width", "depth", "cells")}
    assert config["trainer"]["max_epochs"] == defaults["max_epochs"]
    assert config["optimizer"]["lr"] == estimator.schedule.factory.keywords["lr"]
    assert config["estimator"] == {name: getattr(estimator, name) for name in ("matched", "steps", "batch_size")} | {
        "_target_": "imle.IMLE",
        "warmup_steps": estimator.schedule.warmup_steps,
        "average": estimator.average.decay,
        "patience": estimator.stopping.patience,
        "loss": {"_target_": "imle.objectives.SoftMinimum", "prior": estimator.loss.prior},
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=mlp evaluation.target=twon", "no column 'twon'"),
        ("model=mlp data.missing=error", "values are missing"),
        ("model=chain data.target=pay", "evaluation.target=COLUMN"),
        ("model=chain estimator=gan", "cannot fit a chain"),
        ("model=chain loss=huber", "loss=soft_minimum"),
        ("model=mlp estimator=mmd data.columns=[town,pay]", "try model=chain"),
    ],
)
def test_mistakes(train, people, tmp_path, overrides, message):
    with pytest.raises(SystemExit, match=message):
        train(tmp_path / "run", "data=table", f"data.path={people}", *overrides.split())
    assert not (tmp_path / "run").exists()
