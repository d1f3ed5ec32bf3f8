import pytest
import torch
from torch.nn.functional import avg_pool2d

from imle.errors import UserError
from imle.models import ResidualGenerator
from imle.objectives import Euclidean, Loss, Perceptual


@pytest.mark.parametrize(
    ("penalty", "expected"), [("squared", 16), ("absolute", 24), ("huber", 12), ("geman_mcclure", 9 * 16 / 25)]
)
def test_a_residual_of_4_at_a_scale_of_3(penalty, expected):
    loss = Loss(penalty, 3)(Euclidean(), torch.nn.Identity(), (torch.tensor([[5.0, 1]]),), torch.ones(1, 2))
    assert loss.item() == pytest.approx(expected)


def test_every_stage_counts_equally():
    model, latents, examples = ResidualGenerator((1, 16, 16), 4, 8), torch.randn(2, 4), torch.rand(2, 1, 16, 16)
    small, full = model.pyramid(latents)
    expected = 4 * (small - avg_pool2d(examples, 2)).square().sum((1, 2, 3)) + (full - examples).square().sum((1, 2, 3))
    torch.testing.assert_close(Loss(every_stage=True)(Euclidean(), model, (latents,), examples), expected / 2)


def test_a_perceptual_distance_is_that_of_the_networks_own_activations(tiny_network):
    from transformers import AutoModel

    first, second = torch.rand(2, 40, 3, 16, 16)
    network, distance = AutoModel.from_pretrained(tiny_network).eval(), Perceptual(str(tiny_network), width=512)
    distance.calibrate(first)
    layers = (network(2 * images - 1, output_hidden_states=True).hidden_states for images in (first, second))
    expected = 0.1 * (first - second).square().sum((1, 2, 3))
    for ours, theirs in zip(*layers, strict=True):
        expected += (ours - theirs).square().sum((1, 2, 3)) * first.var(0).sum() / ours.var(0).sum() / 3
    torch.testing.assert_close(distance(first, second), expected, rtol=1e-3, atol=0)
    projected = (distance.embed(first) - distance.embed(second)).square().sum(1)
    torch.testing.assert_close(projected, expected, rtol=0.5, atol=0)
    assert not list(distance.parameters())
    with pytest.raises(UserError, match="has 2"):
        Perceptual(str(tiny_network), stages=3)


def test_a_perceptual_network_sees_fewer_images_at_once_the_larger_they_are(tiny_network):
    images, largest = torch.rand(300, 3, 8, 8), []
    for resolution in None, 128:
        distance, sizes = Perceptual(str(tiny_network), resolution=resolution), []
        distance.calibrate(images[:8])
        distance._frozen[0].stages[0].register_forward_pre_hook(lambda _, x, sizes=sizes: sizes.append(len(x[0])))
        torch.testing.assert_close(distance.embed(images)[-3:], distance.embed(images[-3:]), atol=1e-3, rtol=1e-3)
        largest.append(max(sizes))
    assert largest[0] == 300 > 2 * largest[1]
