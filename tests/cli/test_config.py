"""The config says what runs."""

import inspect
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml
from hydra.core.config_store import ConfigStore

import imle.cli.train
from imle.cli.stored import check_targets
from imle.cli.train import compose
from imle.runs.build import resolve

TABLE = f"data=table data.path={Path(__file__).parents[1]}/fixtures/format_1/plots.csv"
OWN = """
import torch
from imle.data import Split, Splits

def pictures():
    return Splits(*[Split(torch.rand(9, 1, 8, 8))] * 3)

def points(count=9):
    return Splits(*[Split(torch.rand(count, 2))] * 3)

class Net(torch.nn.Linear):
    def __init__(self, shape, units=2):
        super().__init__(units, shape[0])
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "model", "estimator"),
    [
        ("estimator=mmd", "MLP", "MMD"),
        (f"{TABLE} +model.fixed.scale=1", "Gaussian", "MMDEstimator"),
        (f"{TABLE} estimator=imle", "Gaussian", "IMLEEstimator"),
        (f"{TABLE} estimator=ks model=gamma", "Gamma", "KSEstimator"),
        (f"{TABLE} model=copula +estimator.draws=9", "Copula", "MMDCopula"),
        (f"{TABLE} data.target=crop estimator.pairs=true", "Linear", "MMDRegressor"),
        (f"{TABLE} data.target=crop model=poisson", "PoissonRegression", "MMDRegressor"),
        (f"{TABLE} data.target=soil", "Logistic", "MMDClassifier"),
        (f"{TABLE} data.target=crop model=mlp", "ChainCommittee", "IMLE"),
        (f"{TABLE} data.target=crop model=mlp estimator=mmd", "NoiseCommittee", "MMD"),
        (f"{TABLE} data.target=crop model=mlp estimator.candidates=2", "MLP", "IMLE"),
        (f"{TABLE} model=mlp model.width=32", "Chain", "IMLE"),
        (f"{TABLE} model=mlp estimator=mmd", "MLP", "MMD"),
        (f"{TABLE} model=mlp estimator.kernel=laplace", "MLP", "MMD"),
        ("data=mixture", "Chain", "IMLE"),
        ("data=mixture loss=squared", "MLP", "IMLE"),
        ("data=mixture estimator.pool_size=9", "MLP", "IMLE"),
    ],
)
def test_cfg_names_the_classes_and_only_their_settings(command, capsys, arguments, model, estimator):
    command(imle.cli.train.main, *arguments.split(), "--cfg", "job")
    config = yaml.safe_load(capsys.readouterr().out)
    for section, name in ("model", model), ("estimator", estimator):
        kind = resolve(config[section].pop("_target_"), "")
        assert kind.__name__ == name
        assert config[section].keys() <= inspect.signature(kind).parameters.keys()
    assert ("trainer" in config) == (model in ("MLP", "Chain", "ChainCommittee", "NoiseCommittee"))


def test_a_users_data_get_the_defaults_of_their_kind(own):
    for reader, like in ("pictures", "data=digits"), ("points", "data=mixture"):
        mine, ours = compose("data=mnist", f"data._target_=own_parts.{reader}", "model=mlp"), compose(like, "model=mlp")
        assert mine["data"] == {"_target_": f"own_parts.{reader}"}
        assert [mine[name] for name in ("estimator", "trainer")] == [ours[name] for name in ("estimator", "trainer")]
    assert compose("data=own_parts.points", "data.count=5")["data"] == {"_target_": "own_parts.points", "count": 5}


@pytest.mark.parametrize("preset", ["data=mixture", "experiment=mnist_best"])
def test_a_users_model_inherits_no_settings(own, preset):
    assert compose(preset, "model=own_parts.Net", "model.units=3")["model"] == {"_target_": "own_parts.Net", "units": 3}


def test_a_preset_means_what_the_command_line_does(command, capsys, own):
    Path("mine/experiment").mkdir(parents=True)
    path = TABLE.partition("data.path=")[2]
    preset = {"defaults": [{"override /data": "table"}], "data": {"path": path, "target": "soil"}}
    Path("mine/experiment/a.yaml").write_text("# @package _global_\n" + yaml.safe_dump(preset))
    command(imle.cli.train.main, "--config-dir", "mine", "experiment=a", "--cfg", "job")
    from_preset = capsys.readouterr().out
    command(imle.cli.train.main, *TABLE.split(), "data.target=soil", "--cfg", "job")
    assert yaml.safe_load(from_preset) == yaml.safe_load(capsys.readouterr().out)


def test_names_need_only_the_shells_quotes():
    typed = "data.columns=[größe, Prix (€),01]", "data.exclude=âge", "data.kinds={code postal:category}"
    data = compose(*TABLE.split(), *typed, "data.decimal=,", "data.separator=;")["data"]
    assert (data["columns"], data["exclude"]) == (["größe", "Prix (€)", "01"], "âge")
    assert (dict(data["kinds"]), data["decimal"], data["separator"]) == ({"code postal": "category"}, ",", ";")


NEW = {
    "models/families/half.py": """
from imle.models.families.univariate import Exponential
class HalfLife(Exponential): ...
""",
    "conf/model/half_life.yaml": "_target_: imle.models.families.half.HalfLife",
    "data/waits.py": """
import torch
from imle.data.split import Split
from imle.data.splits import Splits
def waits() -> Splits:
    return Splits(*map(Split, torch.linspace(0.1, 3, 90)[:, None].split(30)))
""",
    "conf/data/waits.yaml": "_target_: imle.data.waits.waits",
    "methods/means.py": """
from imle.training.estimator import Estimator
class Means(Estimator):
    def training_step(self, batch, batch_idx):
        return (self(self.sampler.latents(9, self.rng)).mean() - self.take(self.batches[batch_idx])[0].mean()) ** 2
""",
    "conf/estimator/means.yaml": "_target_: imle.methods.means.Means\nsteps: 2",
}
SCRIPT = """
import sys, imle.cli.train
from imle.stats import MMDEstimator
for line in "model=half_life hydra.run.dir=a", "estimator=means trainer.max_epochs=1 hydra.run.dir=b":
    sys.argv[1:] = ["data=waits", *line.split()]
    imle.cli.train.main()
sys.argv[1:] = ["resume=b", "trainer.max_epochs=2"]
imle.cli.train.main()
assert imle.load("a").params_.keys() == MMDEstimator("half_life").fit([1, 2, 4]).params_.keys()
"""


@pytest.mark.slow
def test_a_family_a_data_set_and_an_estimator_each_take_one_source_file_and_one_config(checkout, tmp_path):
    shutil.copytree(checkout / "src/imle", tmp_path / "imle")
    shutil.copytree(checkout / "conf", tmp_path / "imle/conf")
    for name, text in NEW.items():
        (tmp_path / "imle" / name).write_text(text)
    result = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("group", ["codes", "tuning", "augmentation"])
def test_none_undoes_an_experiments_settings_of_a_group(group):
    assert compose("experiment=cifar10_best")[group]
    assert not compose("experiment=cifar10_best", f"{group}=none")[group]


@pytest.mark.parametrize(
    "preset", sorted(Path(__file__).parents[2].glob("conf/optimizer/*.yaml")), ids=lambda path: path.stem
)
def test_a_run_with_any_optimizer_of_ours_needs_no_trust(preset):
    check_targets(yaml.safe_load(preset.read_text()), [])


@pytest.mark.parametrize(
    ("own", "left"),
    [("", {}), ("augmentation: {_target_: imle.data.Augmentation}", {"_target_": "imle.data.Augmentation"})],
)
def test_none_means_the_same_in_a_preset(own, left):
    chosen = [{"override /tuning": "none"}, {"override /codes": "none"}, {"override /augmentation": "none"}]
    store = partial(ConfigStore.instance().store, group="experiment", package="_global_")
    store("plain", {"defaults": ["cifar10_best", *chosen, "_self_"]})
    store("on_plain", {"defaults": ["plain", "_self_"]} | (yaml.safe_load(own) or {}))
    config = compose("experiment=on_plain")
    assert (config["tuning"], config["codes"], config["augmentation"]) == ({}, {}, left)
