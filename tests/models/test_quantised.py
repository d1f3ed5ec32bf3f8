import pytest
import torch
from torch import nn

from imle.models import MLP
from imle.models.networks.quantised import QuantisedMLP, can_quantise
from imle.pairwise.products import Int8Product, has_int8

pytestmark = pytest.mark.skipif(not has_int8(), reason="needs an x86 CPU")


@pytest.mark.parametrize("depth", [1, 2, 3])
@torch.no_grad()
def test_samples_in_bytes_are_close_to_the_models(depth):
    model, latents = MLP((1, 6, 6), latent_dim=10, width=200, depth=depth), torch.randn(1000, 10)
    for weight in model.parameters():
        weight *= 2.5
    exact = model(latents)
    assert (QuantisedMLP(model, torch.randn(256, 10))(latents) - exact).std() < 0.05 * exact.std(0).mean()


def test_only_our_mlp_of_images_is_quantised():
    assert [can_quantise(model) for model in (MLP((1, 4, 4)), MLP((16,)), nn.Linear(2, 2))] == [True, False, False]


@pytest.mark.parametrize(("left", "right"), [(255, 63), (255, -63), (126, 127), (126, -127)])
def test_the_largest_bytes_in_use_do_not_saturate(left, right):
    product = Int8Product(torch.full((64, 512), right, dtype=torch.int8))
    assert (
        product(torch.full((8, 512), left, dtype=torch.uint8), torch.ones(64), torch.zeros(64))
        .eq(512 * left * right)
        .all()
    )
