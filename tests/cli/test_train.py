import json
import math
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import imle
import imle.cli.train
import imle.stats.inputs
from imle.cli.estimators import build_estimators, build_model
from imle.cli.train import compose as composed
from imle.data import Split, Splits
from imle.methods.imle import IMLE
from imle.runs.build import build, resolve
from imle.runs.folder import RunFolder
from imle.runs.run_data import with_condition
from imle.training.trainer import make_trainer

CONF = Path(__file__).parents[2] / "conf"
TABLE = CONF.parent / "tests/fixtures/format_1/plots.csv"
OF_TABLES = {
    *(
        f"model={name}"
        for name in (*imle.stats.inputs.FAMILIES, "simulator", "black_box", "linear", "logistic", "copula")
    ),
    *(f"estimator={name}" for name in ("mmd_bayes", "posterior_bootstrap", "ks", "yatracos", "rho")),
}
OF_POINTS = ("kind=points", "kind=table", "loss=soft_minimum", "model=chain")
OF_INPUTS = ("data=episodes", "model=planner", "model=committee", "model=noise_committee")  # see test_predictions.py
OPTIONS = {f"{path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml")}


@pytest.mark.parametrize(
    "option",
    [
        *sorted(
            OPTIONS
            - OF_TABLES
            - {"data=table", "model=enlarger", "trainer=gpu", "matcher=keops", *OF_POINTS, *OF_INPUTS}
        ),
        *(f"{option} data=mixture" for option in OF_POINTS),
        "estimator=gan data=mixture",
        "estimator=gan data=cifar10 model=conv20",
        "estimator=gan experiment=mnist_best",
        "estimator=mmd experiment=few_shot",
        "estimator=mmd condition=label",
        "estimator=mmd experiment=mnist_super_resolution",
        "rejection=near condition=low_resolution",
    ],
)
@pytest.mark.slow
def test_every_config_takes_steps_that_move_the_weights(option, tiny_network, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((9, 8, 8)))
    config = composed(*option.split(), f"++data.path={tmp_path}/a.npy")
    shape = (2,) if "mixture" in option else (3, 12, 12)
    config["model"] |= {"width": 8, "depth": 1}
    small = {"pool_size": 16, "steps": 2, "batch_size": 4, "warmup_steps": 0}
    config["estimator"] |= {name: small[name] for name in small.keys() & config["estimator"].keys()}
    config["codes"] |= {"steps": 2, "width": 8, "encoder_width": 4} if config["codes"] else {}
    if "network" in config["distance"]:
        config["distance"] |= {"network": str(tiny_network), "resolution": None}
    for section in (config[name] for name in ("estimator", "tuning") if "network" in config[name]):
        section |= {"network": str(tiny_network), "stages": 2, "resolution": 16, "steps": 2, "remembered": 9}
    if config["augmentation"]:
        assert isinstance(build(config["augmentation"], "augmentation"), imle.data.Augmentation)
    splits = with_condition(Splits(*[Split(torch.rand(9, *shape), torch.arange(9) % 2)] * 3), config["condition"])
    estimators = build_estimators(config, build_model(config, splits, torch.device("cpu"), 1))
    for estimator in estimators:
        before = [weight.clone() for weight in estimator.generator.parameters()]
        data = imle.DataModule(torch.rand(9, *estimator.network.shape), conditions=splits.train.conditions)
        make_trainer(config["trainer"] | {"max_epochs": 1, "accelerator": "cpu"}, False, []).fit(estimator, data)
        assert not all(map(torch.equal, before, estimator.generator.parameters(), strict=True))
        assert estimator.sampler.shape == data.shape


@pytest.mark.parametrize("name", imle.stats.inputs.FAMILIES)
def test_a_family_has_one_name_in_python_and_in_the_configs(name):
    config = composed("data=table", f"data.path={TABLE}", f"model={name}", "++model.fixed.trials=1")
    assert resolve(config["model"]["_target_"], "") is imle.stats.inputs.FAMILIES[name]


@pytest.mark.parametrize(
    ("name", "model", "n"), [("mnist", 1200, 50_000), ("tfd", 8000, 98_058), ("cifar10", 512, 45_000)]
)
def test_the_papers_experiments_draw_at_least_n_samples(name, model, n):
    config = composed(f"experiment={name}")
    assert (config["data"]["_target_"], config["model"]["width"]) == (f"imle.data.{name}", model)
    assert config["estimator"]["pool_size"] >= n


def test_a_budget_on_the_command_line_replaces_the_presets():
    def budget(*overrides):
        trainer = composed(*overrides)["trainer"]
        return trainer["max_epochs"], trainer["max_time"]

    assert budget("experiment=mnist", "trainer.max_epochs=7") == (7, None)
    assert budget("trainer.max_time=00:00:05:00") == (None, "00:00:05:00")
    assert budget("trainer.max_time=00:00:05:00", "trainer.max_epochs=7") == (7, "00:00:05:00")


def test_a_run_leaves_a_complete_folder(digits_run):
    files = {str(path.relative_to(digits_run)) for path in digits_run.rglob("*") if path.is_file()}
    figures = {f"figures/{name}.png" for name in ("samples", "progress", "interpolation", "neighbours", "curves")}
    others = {
        "config.yaml",
        "metrics.json",
        "metrics.csv",
        "report.html",
        "checkpoints/last.ckpt",
        "checkpoints/best.ckpt",
        "figures/progress.pt",
    }
    assert files == figures | others
    assert all(Image.open(digits_run / name).width > 300 for name in figures)
    history, scores = (
        RunFolder(digits_run).read_history(),
        json.loads((digits_run / "metrics.json").read_text()),
    )
    assert [epoch for epoch, _ in history["train/loss"]] == list(range(12))
    assert [epoch for epoch, _ in history["val/match_distance"]] == [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11]
    assert scores["val/match_distance"] < 0.8 * history["val/match_distance"][0][1]
    assert scores["test/parzen_stderr"] > 0
    last = torch.load(digits_run / "checkpoints/last.ckpt", weights_only=True)
    assert (last["format_version"], last["global_step"]) == (2, 48)


def test_the_reports_command_gives_the_same_model(digits_run, command, tmp_path, monkeypatch, capsys):
    arguments = shlex.split(re.search('id="command">(.*)<', (digits_run / "report.html").read_text())[1])
    monkeypatch.chdir(tmp_path)
    command(imle.cli.train.main, *arguments[1:])
    (again,) = (tmp_path / "runs").iterdir()
    assert torch.equal(imle.load(again).sample(9, seed=0), imle.load(digits_run).sample(9, seed=0))
    assert re.search(rf"parzen .* ± .*Pictures: {again}/figures\nReport", capsys.readouterr().out, re.DOTALL)


def test_the_best_checkpoint_is_kept_beside_the_last(train, tmp_path, monkeypatch):
    distances = iter([5.0, 2.0, 3.0])
    monkeypatch.setattr(IMLE, "validate", lambda *_: {"val/discrepancy": next(distances), "val/match_distance": 1.0})
    folder = RunFolder(train(tmp_path))
    assert [folder.read_checkpoint(name)["global_step"] for name in ("best", "last")] == [8, 12]


def test_a_budget_in_time_ends_validated_and_saved(command, tmp_path):
    command(
        imle.cli.train.main,
        "trainer.max_time=00:00:00:02",
        "evaluation.samples=50",
        f"hydra.run.dir={tmp_path}",
    )
    folder = RunFolder(tmp_path)
    history = folder.read_history()
    assert history["train/learning_rate"][-1][1] < 0.1 * max(rate for _, rate in history["train/learning_rate"])
    assert folder.read_checkpoint("last")["epoch"] >= history["train/loss"][-1][0]


@pytest.mark.parametrize("part", ["loss", "weights"])
def test_a_run_that_diverges_keeps_its_last_good_checkpoint(train, tmp_path, monkeypatch, part):
    step = IMLE.training_step

    def spoilt(self, batch, batch_idx):
        loss = step(self, batch, batch_idx)
        if self.global_step == 11 and part == "weights":
            loss.register_hook(lambda gradient: gradient * math.nan)
        return loss * math.nan if self.global_step == 9 and part == "loss" else loss

    monkeypatch.setattr(IMLE, "training_step", spoilt)
    with pytest.raises(SystemExit, match=r"not finite in epoch 2\. The last good checkpoint is"):
        train(tmp_path)
    assert RunFolder(tmp_path).read_checkpoint("last")["global_step"] == 8
    assert imle.load(tmp_path).sample(5).isfinite().all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("estimator.pool_sise=9", "no setting estimator.pool_sise. Did you mean estimator.pool_size?"),
        ("+estimator.pool_sise=9", "no setting estimator.pool_sise. Did you mean estimator.pool_size?"),
        ("+sed=1", "no setting sed. Did you mean seed?"),
        ("modle=mlp", "no setting modle. Did you mean model?"),
        ("+trainer.max_epoch=1", "Did you mean trainer.max_epochs?"),
        ("+matcher.block=1", "no setting matcher.block"),
        ("+logger.mode=offline", "logger=wandb"),
        ("data=mnst", "no data=mnst. Choose from: cifar10, digits"),
        ("model.width=abc", "model.width=abc: input should be a valid integer"),
        ("model.width=true", "model.width=True: input should be a number"),
        ("model.width=1.5", "model.width=1.5: input should be a valid integer"),
        ("estimator.pool_size=0", "estimator.pool_size=0: input should be greater than 0"),
        ("optimizer.lr=fast", "optimizer.lr=fast: input should be a valid number"),
        ("optimizer.lr=nan", "optimizer.lr=nan: input should be a finite number"),
        ("optimizer.lr=-1", "Invalid learning rate"),
        ("seed=abc", "seed=abc: it must be a whole number"),
        ("trainer.max_time=300", "write it as DD:HH:MM:SS"),
        ("trainer.max_epochs=0", "a whole number, and at least 1"),
        ("trainer.max_epochs=many", "trainer.max_epochs=many: it must be a whole number"),
        ("trainer.accelerator=abacus", "there is no device abacus here"),
        ("estimator=gan trainer.devices=2", "GAN trains on one device"),
        ("estimator=mmd rejection=near", "rejection is a part of IMLE"),
        ("loss.every_stage=true", "needs a model with an output at every stage"),
        ("data=mixture condition=label", "needs labels"),
        ("condition=label estimator=gan", "cannot fit a conditional model"),
        ("model=committee", "predicts numbers or categories from others"),
        ("model=planner", "use data=episodes"),
        ("codes=learned trainer.max_epochs=1", "at least 2 epochs"),
        ("model.width=1000000", "lower model.width"),
        ("estimator.steps=10000000000", "lower estimator.steps"),
        ("estimator=gan trainer.accumulate_grad_batches=2", "accumulation"),
        ("evaluation.split=train", "evaluation.split=train: input should be 'test' or 'validation'"),
        ("data=mixture model=conv20", "makes images, but the data have shape (2,)"),
        ("data=mixture model=mlp1200", "makes images, but the data have shape (2,)"),
        ("data=tfd data.root=a(1)", "in two pairs of quotes"),
        ("data=tfd data.path=nowhere.mat", "nowhere.mat is missing"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(train, tmp_path, capsys, overrides, message):
    with pytest.raises(SystemExit, match=re.escape(message)) as raised:
        train(tmp_path / "run", *overrides.split())
    assert len(str(raised.value).splitlines()) == 1
    assert capsys.readouterr().err == ""
    assert not any(tmp_path.iterdir())


def test_a_run_never_overwrites_another(train, digits_run, tmp_path):
    copy = shutil.copytree(digits_run, tmp_path / "run")
    with pytest.raises(SystemExit, match="already holds a run"):
        train(copy, "seed=1")
    assert all(
        path.read_bytes() == (copy / path.relative_to(digits_run)).read_bytes() for path in digits_run.rglob("*.*")
    )


def test_tfd_is_scored_over_its_folds(train, tfd_file, tmp_path):
    small = "model.width=16", "estimator.pool_size=100", "evaluation.features=classifier"
    with pytest.raises(SystemExit, match="need labels"):
        train(tmp_path / "run", "experiment=tfd", f"data.path={tfd_file}", *small)
    scores = RunFolder(train(tmp_path / "run", "experiment=tfd", f"data.path={tfd_file}", *small[:2])).read_scores()
    assert scores["test/parzen_stderr"] > 0
    assert scores["test/values/frechet"] > 0


@pytest.mark.slow
def test_conv20_trains_on_real_cifar10_through_keops_and_says_how_long(train, real_data, tmp_path, capsys):
    small = (
        "model.width=32",
        "estimator.pool_size=32",
        "estimator.matched=16",
        "estimator.steps=1",
        "evaluation.samples=8",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("imle.training.validation.SAMPLES", 16)
        patch.setattr("imle.metrics.classifier._STEPS", 5)
        train(tmp_path, "data=cifar10", "model=conv20", "matcher=keops", "trainer.max_epochs=1", *small)
    assert "an epoch will take about" in capsys.readouterr().out
    assert imle.load(tmp_path).sample(8, seed=0).std(0).mean() > 0.01


@pytest.mark.slow
def test_the_mixtures_rare_modes_get_their_shares_and_its_gaps_stay_empty(command, tmp_path):
    settings = "data.rare_modes=12", "seed=11", "trainer.max_epochs=25", "validations=1", "evaluation.samples=5000"
    command(imle.cli.train.main, "data=mixture", *settings, f"hydra.run.dir={tmp_path}")
    scores = RunFolder(tmp_path).read_scores()
    assert scores["test/modes_covered"] == 25
    assert scores["test/on_mode"] > 0.95
    assert scores["test/share_error"] < 0.05


@pytest.mark.parametrize(
    "overrides",
    [
        "estimator.pool_size=64 estimator.int8_pool=true",
        "estimator.pool_size=64 model=conv_small model.width=8",
        "estimator.pool_size=64 model=residual model.width=8 codes=learned codes.steps=2 trainer.max_epochs=2",
        "estimator=gan",
        "estimator=mmd",
    ],
)
@pytest.mark.slow
def test_a_run_in_bf16_opens_in_float32(train, tmp_path, overrides):
    brief = "trainer.max_epochs=1", "estimator.steps=2", "estimator.batch_size=16", "trainer.precision=bf16-mixed"
    samples = imle.load(train(tmp_path, *brief, *overrides.split())).sample(9, seed=0)
    assert samples.dtype == torch.float32
    assert samples.std(0).mean() > 0
