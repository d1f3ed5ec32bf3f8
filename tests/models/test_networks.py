import pytest
import torch
from torch import nn

from imle.cli.train import compose
from imle.errors import UserError
from imle.models import MLP, ConvGenerator
from imle.models.sampling import Sampler
from imle.runs.build import build


@pytest.fixture
def configured():
    def make(name, shape):
        with torch.device("meta"):
            return build(compose(f"model={name}")["model"], "model", shape=shape)

    return make


def layers(model, kind):
    return [module for module in model.modules() if isinstance(module, kind)]


@pytest.mark.parametrize(("name", "side", "width"), [("mlp1200", 28, 1200), ("mlp8000", 48, 8000)])
def test_the_papers_mlps(configured, name, side, width):
    model = configured(name, (1, side, side))
    sizes = [(layer.in_features, layer.out_features) for layer in layers(model, nn.Linear)]
    assert sizes == [(100, width), (width, width), (width, side * side)]
    assert len(layers(model, nn.ReLU)) == 2


def test_the_papers_conv20(configured):
    model = configured("conv20", (3, 32, 32))
    sides = []
    for norm in layers(model, nn.BatchNorm2d):
        norm.register_forward_hook(lambda _, __, output: sides.append(tuple(output.shape[1:3])))
    sampler = Sampler(model)
    assert (model.latent_dim, sampler.shape) == (1000, (3, 32, 32))
    assert sides == [(512, side) for side in (4, 8, 16, 32) for _ in range(5)]
    assert {layer.kernel_size for layer in layers(model, nn.Conv2d)} == {(5, 5)}
    assert [layer.negative_slope for layer in layers(model, nn.LeakyReLU)] == [0.2] * 20
    assert [layer.mode for layer in layers(model, nn.Upsample)] == ["bilinear"] * 3
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == 133
    assert round(sampler.flops / 1e9) == 89


@pytest.mark.parametrize("shape", [(1, 8, 8), (1, 28, 28), (3, 20, 44)])
@pytest.mark.parametrize("kind", [MLP, ConvGenerator])
def test_images_of_any_size_lie_in_the_unit_range(kind, shape):
    images = kind(shape, latent_dim=4, width=6, depth=1)(100 * torch.randn(5, 4))
    assert images.shape == (5, *shape)
    assert 0 <= images.min() < images.max() <= 1


def test_a_calibrated_mlp_starts_in_the_datas_units():
    model, examples = MLP((2,)), torch.randn(500, 2) * torch.tensor([1e-3, 50]) + torch.tensor([7.0, -900])
    model.calibrate(examples)
    assert ((Sampler(model).sample(500) - examples.mean(0)).abs() < 5 * examples.std(0)).all()


def test_a_convolutional_model_refuses_points():
    with pytest.raises(UserError, match=r"makes images, but the data have shape \(2,\)"):
        ConvGenerator((2,))


def test_a_seed_gives_the_same_samples_however_many_are_drawn():
    sampler = Sampler(ConvGenerator((1, 8, 8), latent_dim=4, width=4, depth=1))
    many = sampler.sample(1500, seed=3)
    torch.testing.assert_close(sampler.sample(7, seed=3), many[:7])
    assert not torch.equal(sampler.sample(7, seed=4), many[:7])
    assert not torch.equal(sampler.sample(7), sampler.sample(7))
    assert len(many.unique(dim=0)) == 1500
    assert sampler.model.training


def test_the_first_samples_of_gmmn_vary():
    """Its hidden layers keep the latent's mean square, where torch's would leave under a hundredth of it."""
    model = build(compose("data=mnist", "model=gmmn", "estimator=mmd")["model"], "model", shape=(1, 28, 28))
    assert model.hidden(torch.randn(500, 10)).var(0).mean() > 0.1
