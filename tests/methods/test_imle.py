import copy
import time
from functools import partial

import lightning
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import imle
from imle.data import gaussian_grid
from imle.errors import UserError
from imle.models import MLP, ConvGenerator
from imle.pairwise import search
from imle.pairwise.products import has_int8
from imle.training.trainer import make_trainer

POINTS = gaussian_grid(size=400)


def fit(estimator, data=None, callbacks=(), **settings):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(**quiet | {"accelerator": "cpu", "devices": 1} | settings, callbacks=list(callbacks))
    trainer.fit(estimator, data or imle.DataModule(POINTS))
    return trainer


def small(**settings):
    torch.manual_seed(0)
    defaults = {"pool_size": 300, "matched": 64, "steps": 4, "batch_size": 16, "seed": 0}
    return imle.IMLE(MLP((2,), latent_dim=3, width=16), **defaults | settings)


def weights(estimator):
    return nn.utils.parameters_to_vector(estimator.parameters()).detach()


class Rates(lightning.Callback):
    def __init__(self):
        self.seen = []

    def on_before_optimizer_step(self, trainer, estimator, optimizer):
        self.seen.append(optimizer.param_groups[0]["lr"])


@pytest.mark.parametrize(
    "matcher", ["auto", "matmul", "kdtree", pytest.param("keops", marks=[pytest.mark.real_gpu, pytest.mark.slow])]
)
def test_every_step_trains_on_the_current_matching(device, matcher, monkeypatch):
    """Watches the generator and the loss from outside, and redoes each round's matching by brute force."""
    monkeypatch.setattr("imle.models.sampling.Sampler.batch_size", 40)
    monkeypatch.setitem(search._CHUNK_ROWS, device.type, 100)
    monkeypatch.setattr(search, "_NARROW_CHUNK_VALUES", 0)
    estimator, pools, steps = small(matcher=matcher), {}, []

    def watch_generator(generator, inputs, samples):
        if generator.training:
            steps.append([estimator.current_epoch, inputs[0]])
        else:
            pools.setdefault(estimator.current_epoch, []).append((inputs[0], samples))

    assert estimator.network.shape == (2,)  # that pass is not to be watched
    estimator.generator.register_forward_hook(watch_generator)
    estimator.distance.register_forward_hook(lambda _, pair, __: steps[-1].append(pair[1]))
    fit(estimator, max_epochs=3, limit_val_batches=0, accelerator=device.type)

    assert [epoch for epoch, *_ in steps] == [0] * 4 + [1] * 4 + [2] * 4
    for epoch, latents, examples in steps:
        pool_latents, pool = map(torch.cat, zip(*pools[epoch], strict=True))
        assert len(pool) == 300
        assert torch.equal(latents, pool_latents[torch.cdist(examples.double(), pool.double()).argmin(1)])
    assert len(torch.cat([pool[0][0] for pool in pools.values()]).unique(dim=0)) == 120
    assert len(torch.cat([examples for _, _, examples in steps[:4]]).unique(dim=0)) == 64


def test_the_pool_is_never_held_whole(monkeypatch):
    monkeypatch.setattr("imle.models.sampling.Sampler.batch_size", 50)
    monkeypatch.setitem(search._CHUNK_ROWS, "cpu", 200)
    monkeypatch.setattr(search, "_NARROW_CHUNK_VALUES", 0)
    held, add = [], search.Search.add
    monkeypatch.setattr(
        search.Search,
        "add",
        lambda self, rows, tags: (held.append(rows.untyped_storage().nbytes()), add(self, rows, tags)),
    )
    fit(small(pool_size=5000, matcher="matmul"), max_epochs=1, limit_val_batches=0)
    assert held == [200 * 2 * 4] * 25


def test_one_seed_gives_one_result_whether_or_not_it_validates():
    first, second, other = small(), small(), small(seed=1)
    fit(first, max_epochs=3)
    torch.manual_seed(99)
    fit(second, max_epochs=3, limit_val_batches=0)
    fit(other, max_epochs=3)
    assert torch.equal(weights(first), weights(second))
    assert not torch.equal(weights(first), weights(other))


def test_accumulated_batches_make_the_step_of_one_large_batch():
    sgd = partial(torch.optim.SGD, lr=0.01)
    whole, parts = small(batch_size=32, optimizer=sgd), small(batch_size=8, optimizer=sgd)
    trainers = fit(whole, max_epochs=2), fit(parts, max_epochs=2, accumulate_grad_batches=4)
    assert [trainer.global_step for trainer in trainers] == [8, 8]
    torch.testing.assert_close(weights(parts), weights(whole))
    torch.testing.assert_close(*(trainer.callback_metrics["train/loss"] for trainer in trainers))


@pytest.mark.parametrize(
    ("budget", "steps"), [({"max_epochs": 2}, 8), ({"max_epochs": 5}, 20), ({"max_steps": 10}, 10)]
)
def test_the_rate_falls_to_zero_over_the_budget(budget, steps):
    rates = Rates()
    fit(small(), callbacks=[rates], **budget)
    assert rates.seen == pytest.approx([1e-3 * (1 - step / steps) for step in range(steps)])


@pytest.fixture
def ticking(monkeypatch):
    """A clock that advances by a second whenever the generator runs."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def attach(estimator):
        estimator.generator.register_forward_hook(lambda *_: now.__setitem__(0, now[0] + 1))
        return estimator

    return attach


def test_the_rate_follows_a_budget_in_time(ticking):
    rates = Rates()
    fit(ticking(small()), callbacks=[rates], max_time="00:00:00:20", limit_val_batches=0)
    assert rates.seen == pytest.approx([1e-3 * (1 - second / 20) for second in range(20) if second % 5])


def test_a_pool_too_large_for_the_time_leaves_time_for_steps(ticking, monkeypatch, caplog):
    monkeypatch.setattr("imle.models.sampling.Sampler.batch_size", 10)
    rates = Rates()
    fit(ticking(small(pool_size=10**6)), callbacks=[rates], max_time="00:00:00:20", limit_val_batches=0)
    assert rates.seen[0] == pytest.approx(1e-3 * 9 / 20)
    assert "cut this pool to 110 of 1,000,000" in caplog.text


def test_it_fits_a_gaussian_from_any_module_and_any_datamodule():
    examples = 0.5 * torch.randn(1000, 1) + 1

    class Own(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(TensorDataset(examples, torch.zeros(1000)), batch_size=64)

        def val_dataloader(self):
            return DataLoader(examples[:100])

    generator = nn.Linear(1, 1)
    trainer = fit(
        imle.IMLE(generator, pool_size=5, steps=4, optimizer=partial(torch.optim.Adam, lr=0.02)),
        Own(),
        max_epochs=150,
    )
    assert trainer.global_step == 150 * 4
    assert generator.bias.item() == pytest.approx(1, abs=0.15)
    assert 0.4 < generator.weight.abs().item() < 1
    assert trainer.callback_metrics["val/match_distance"] < 1e-2


@pytest.mark.parametrize("data", [lambda x: imle.DataModule(x.numpy()), lambda x: DataLoader(x, batch_size=50)])
def test_validation_data_are_optional(data):
    assert fit(small(), data(POINTS.train[:]), max_epochs=2).global_step == 8


def test_batch_norm_has_the_priors_statistics_when_training_ends():
    generator = ConvGenerator((1, 8, 8), latent_dim=8, width=8, depth=3)
    fit(
        imle.IMLE(generator, pool_size=128, matched=64, steps=2),
        imle.DataModule(torch.rand(99, 1, 8, 8)),
        max_epochs=1,
    )
    latents = torch.randn(2000, 8)
    with torch.no_grad():
        by_batch = copy.deepcopy(generator).train()(latents)
        assert (generator.eval()(latents) - by_batch).std() < 0.5 * by_batch.std(0).mean()


def test_mixed_precision_trains_and_clips(device):
    estimator = small()
    before = weights(estimator)
    fit(estimator, max_epochs=2, precision="bf16-mixed", gradient_clip_val=1, accelerator=device.type)
    assert 0 < (weights(estimator) - before).abs().max() < 0.01


def test_bad_input_is_refused_before_training():
    with pytest.raises(UserError, match=r"makes shape \(2,\), but the data have \(3,\)"):
        fit(small(), imle.DataModule(torch.zeros(9, 3)), max_epochs=1)
    with pytest.raises(UserError, match="NaN"):
        imle.DataModule(torch.full((9, 2), torch.nan))
    with pytest.raises(ValueError, match="pool_size"):
        small(pool_size=0)
    with pytest.raises(UserError, match="pass latent_dim"):
        imle.IMLE(nn.Conv2d(1, 1, 1))


def test_the_gan_fits_a_gaussian():
    generator = nn.Linear(1, 1)
    adam = partial(torch.optim.Adam, lr=0.01, betas=(0.5, 0.999))
    discriminator = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
    gan = imle.GAN(generator, optimizer=adam, discriminator=discriminator, penalty=0.1)
    fit(gan, imle.DataModule(0.5 * torch.randn(2000, 1) + 1), max_epochs=8)
    assert [generator.bias.item(), generator.weight.abs().item()] == pytest.approx([1, 0.5], abs=0.1)


def test_the_mmd_estimator_fits_a_gaussian_despite_outliers():
    generator, examples = nn.Linear(1, 1), torch.cat([0.5 * torch.randn(1900, 1) + 1, torch.full((100, 1), 50)])
    fit(
        imle.MMD(generator, batch_size=200, optimizer=partial(torch.optim.Adam, lr=0.03)),
        imle.DataModule(examples),
        max_epochs=15,
    )
    assert [generator.bias.item(), generator.weight.abs().item()] == pytest.approx([1, 0.5], abs=0.08)


@pytest.mark.skipif(not has_int8(), reason="needs an x86 CPU")
def test_a_pool_in_bytes_gives_nearly_the_same_matching():
    distances, passes = [], []
    for int8_pool in False, True:
        torch.manual_seed(0)
        estimator = imle.IMLE(MLP((1, 8, 8), 8, 64), pool_size=4000, steps=8, int8_pool=int8_pool, seed=0)
        estimator.generator.register_forward_hook(
            lambda model, inputs, _: passes.append(len(inputs[0]) * (not model.training))
        )
        passes.clear()
        trainer = fit(estimator, imle.DataModule(imle.data.digits().train), max_epochs=6)
        distances.append(trainer.callback_metrics["train/match_distance"].item())
        assert (sum(passes) >= 6 * 4000) != int8_pool  # drawn in float32
    assert distances[1] == pytest.approx(distances[0], rel=0.05)


@pytest.mark.parametrize(
    ("has_bf16", "images", "expected"), [(True, True, "bf16-mixed"), (True, False, "32-true"), (False, True, "32-true")]
)
def test_bf16_is_chosen_for_images_where_the_hardware_has_it(monkeypatch, has_bf16, images, expected):
    monkeypatch.setattr("imle.training.trainer.has_fast_bf16", lambda _: has_bf16)
    settings = {"accelerator": "cpu", "devices": 1, "precision": "auto", "max_epochs": 1}
    assert make_trainer(settings, images, []).precision == expected
