"""A researcher's workflow without the command line."""

import lightning
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler, TensorDataset

import imle
from imle.cli import export, sample
from imle.errors import UserError
from imle.models import MLP, ConvGenerator
from imle.models.condition import Condition
from imle.runs.folder import RunFolder


def fit(estimator, data, epochs=2, **settings):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    lightning.Trainer(max_epochs=epochs, accelerator="cpu", **quiet).fit(estimator, data, **settings)
    return estimator


class Own(nn.Module):
    latent_dim = 4

    def __init__(self, gain):
        super().__init__()
        self.first, self.norm, self.gain = nn.ConvTranspose2d(4, 1, 8), nn.BatchNorm2d(1), torch.tensor(gain)

    def forward(self, latents):
        return (self.gain * self.norm(self.first(latents.view(latents.shape[0], 4, 1, 1)))).sigmoid()


class Branching(nn.Linear):
    def forward(self, latents):
        return super().forward(latents) * (2 if latents.sum().item() > -1e9 else 1)


def changed():
    model = MLP((1, 8, 8), 4, 8)
    model.hidden[1] = nn.Tanh()
    return model


@pytest.mark.parametrize("make", [lambda: ConvGenerator((1, 8, 8), 4, 8, depth=1), lambda: Own(2.0), changed])
def test_a_saved_model_opens_samples_and_exports_without_its_code(command, tmp_path, make):
    estimator = fit(imle.IMLE(make(), pool_size=64, steps=2), imle.DataModule(torch.rand(40, 1, 8, 8)))
    estimator.save(tmp_path / "run")
    command(sample.main, f"run={tmp_path}/run", "n=5", f"out={tmp_path}/s.npy")
    torch.testing.assert_close(torch.tensor(np.load(tmp_path / "s.npy")), estimator.sampler.sample(5, seed=0))
    command(export.main, f"run={tmp_path}/run", f"out={tmp_path}/m.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"latents": np.ones((3, 4), np.float32)})
    torch.testing.assert_close(torch.tensor(exported), estimator.sampler.decode(torch.ones(3, 4)), atol=1e-4, rtol=0)
    with pytest.raises(UserError, match="already holds a run"):
        estimator.save(tmp_path / "run")


def test_a_model_that_cannot_be_traced_opens_with_an_instance(tmp_path, caplog):
    (estimator := imle.IMLE(Branching(2, 2))).save(tmp_path)
    assert "trust=Branching(…)" in caplog.text
    assert torch.equal(imle.load(tmp_path, trust=Branching(2, 2)).sample(5, 0), estimator.sampler.sample(5, 0))


def test_a_stored_graph_can_only_compute(tmp_path):
    imle.IMLE(nn.Linear(2, 2)).save(tmp_path)
    stored = torch.load(RunFolder(tmp_path).checkpoint("last"))
    stored["graph"]["steps"][0][1] = "from_file.default"
    torch.save(stored, RunFolder(tmp_path).checkpoint("last"))
    with pytest.raises(UserError, match="not one of torch's core operators"):
        imle.load(tmp_path)


def test_frames_in_and_out_with_scores_figures_and_fine_tuning(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"ms": 1.7e12 + 1000 * rng.random(900), "site": rng.choice(["NA", "EU", "AS"], 900)})
    y = pd.DataFrame({"price": x["ms"] - 1.7e12 + 2000 * (x["site"] == "NA") + rng.normal(0, 5, 900)})
    data = imle.DataModule(y[:600], y[600:], x[:600], x[600:])
    estimator = fit(imle.IMLE(MLP(data.shape, 1, 32, condition=data.condition), candidates=1), data, 30)
    new = pd.DataFrame({"site": ["NA", "EU"], "ms": [1.7e12 + 200, 1.7e12 + 800]})
    assert estimator.sampler.sample(2, 0, new)[:, 0].tolist() == pytest.approx([2200, 800], abs=150)
    assert imle.evaluate(estimator, data)["test/nearest_own"] < 0.02
    assert imle.figures(estimator, data)["samples"].width > 300
    estimator.save(tmp_path)

    is_kept = x["site"] != "AS"  # other categories, another centre and another count
    shifted = imle.DataModule(y[is_kept] + 1000, conditions=x[is_kept])
    tuned = fit(imle.IMLE(imle.load(tmp_path).model, candidates=1), shifted, 15)
    assert tuned.sampler.sample(2, 0, new)[:, 0].tolist() == pytest.approx([3200, 1800], abs=200)


def test_an_array_far_from_0_keeps_its_digits():
    estimator = fit(imle.IMLE(nn.Linear(1, 1), pool_size=5), imle.DataModule(1.7e12 + np.arange(200.0)), 3)
    samples = estimator.sampler.sample(99, 0) - 1.7e12
    assert len(samples.unique()) == 99
    assert samples.abs().max() < 1000


class Augmented(Dataset):
    """Each label's examples lie at its number, and are shifted at random whenever they are read."""

    def __init__(self, as_dict=False):
        self.reads, self.as_dict = [], as_dict

    def __len__(self):
        return 300

    def __getitem__(self, index):
        example = torch.tensor([index % 3 + 0.05 * np.random.randn()])  # noqa: NPY002
        self.reads.append((index, example.item()))
        return {"example": example, "condition": index % 3} if self.as_dict else (example, index % 3)


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_dataset_brings_its_conditions(as_dict):
    data = imle.DataModule(Augmented(as_dict), Augmented(as_dict))
    estimator = fit(imle.IMLE(MLP((1,), 1, 32, condition=data.condition), pool_size=6), data, 20)
    assert [estimator.sampler.sample(99, label=k).median() for k in range(3)] == pytest.approx([0, 1, 2], abs=0.15)


def test_a_dataset_is_still_read_afresh_when_the_model_orders_its_classes_otherwise():
    condition = Condition(shares=(1 / 3,) * 3, names=("2", "1", "0"))
    dataset = Augmented()
    estimator = fit(imle.IMLE(MLP((1,), 1, 32, condition=condition), pool_size=6), imle.DataModule(dataset), 20)
    assert [estimator.sampler.sample(99, label=k).median() for k in range(3)] == pytest.approx([0, 1, 2], abs=0.15)
    assert len({value for index, value in dataset.reads if index == 0}) >= 20


def test_each_round_reads_its_own_items_once_and_afresh():
    class Watched(imle.IMLE):
        def on_train_epoch_end(self):
            rounds.append(dict(dataset.reads[-50:]) if len(dataset.reads) == 50 or not rounds else None)
            dataset.reads.clear()

    dataset, rounds = Augmented(), []
    fit(Watched(nn.Linear(1, 1), pool_size=9, matched=50), imle.DataModule(dataset), 4)
    again = rounds[2].keys() & rounds[3].keys()
    assert [len(items) for items in rounds] == [50] * 4
    assert again
    assert all(rounds[2][index] != rounds[3][index] for index in again)


def test_a_loaders_sampler_keeps_other_items_out():
    dataset = Augmented()
    fit(
        imle.MMD(nn.Linear(1, 1), steps=2, batch_size=20),
        DataLoader(dataset, 8, sampler=SubsetRandomSampler(range(40))),
    )
    assert {index for index, _ in dataset.reads} == set(range(40))


def test_a_stream_is_read_on_and_on(monkeypatch):
    class Endless(IterableDataset):
        def __iter__(self):
            while True:
                yield 3 + torch.randn(1)

    monkeypatch.setattr("imle.data.items._LONGEST_STREAM", 200)
    adam = lambda weights: torch.optim.Adam(weights, 0.1)  # noqa: E731
    estimator = fit(imle.IMLE(nn.Linear(1, 1), pool_size=5, optimizer=adam), imle.DataModule(Endless()), 10)
    assert estimator.generator.bias.item() == pytest.approx(3, abs=0.6)
    with pytest.raises(UserError, match="needs a Dataset with an index"):
        fit(imle.IMLE(nn.Linear(1, 1), rematching=imle.AdaptiveRematching()), imle.DataModule(Endless()))


def test_a_set_larger_than_memory():
    class Huge(TensorDataset):
        def __len__(self):
            return 10**6  # 400 GB

        def __getitem__(self, index):
            return torch.full((100_000,), index / 1e6)

    assert (
        fit(imle.IMLE(nn.Linear(1, 100_000), pool_size=8, matched=8, steps=1), imle.DataModule(Huge())).global_step == 2
    )
