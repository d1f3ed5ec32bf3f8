import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import conv2d

from imle.models.networks.winograd import Conv2d


@settings(max_examples=10)
@given(st.integers(32, 90), st.sampled_from([(4, 4), (8, 12), (16, 4)]), st.integers(48, 56), st.integers(48, 56))
def test_outputs_and_gradients_are_those_of_a_float64_convolution(count, size, inputs, outputs):
    layer, images = Conv2d(inputs, outputs, 5), torch.randn(count, inputs, *size, requires_grad=True)
    assert layer._winograd_pays(images)
    upstream = torch.randn(count, outputs, *size)

    def with_gradients(result):
        return result, *torch.autograd.grad((result * upstream).sum(), [images, layer.weight])

    expected = with_gradients(conv2d(images.double(), layer.weight.double(), padding=2))
    for ours, exact in zip(with_gradients(layer(images)), expected, strict=True):
        assert (ours - exact).norm() < 3e-5 * exact.norm()


@pytest.mark.parametrize(("kernel", "size"), [(3, 8), (5, 6)])
def test_other_sizes_take_the_plain_way(kernel, size):
    layer, images = Conv2d(48, 48, kernel), torch.randn(32, 48, size, size)
    assert torch.equal(layer(images), conv2d(images, layer.weight, padding="same"))
