import pytest
import torch

from imle.objectives.kernels import Kernel
from imle.pairwise import kernel_sum, kernel_sums

FORMULAS = {
    "gaussian": lambda r, gamma: torch.exp(-(r**2) / gamma**2),
    "laplace": lambda r, gamma: torch.exp(-r / gamma),
    "cauchy": lambda r, gamma: 1 / (1 + r**2 / gamma**2),
}


def check(name, width, backend, device):
    x, y, weights = (
        torch.rand(*shape, dtype=torch.float64, device=device) + 100 for shape in [(50, width), (30, width), (30,)]
    )
    inputs, upstream = [tensor.requires_grad_() for tensor in (x, y, weights)], torch.randn(50, device=device).double()
    ours = kernel_sum(x, y, Kernel(name, [0.5, 2], torch.ones(1)).profile, weights, backend)
    expected = sum(FORMULAS[name]((x[:, None] - y).norm(dim=2), gamma) for gamma in (0.5, 2)) / 2 @ weights
    torch.testing.assert_close(ours, expected)
    wanted = inputs[:1] if backend == "keops" else inputs  # each gradient is another compilation
    torch.testing.assert_close(*(torch.autograd.grad(result, wanted, upstream) for result in (ours, expected)))


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("width", [1, 3, 20])
@pytest.mark.parametrize("tile", [200, 10**6])
def test_sums_and_gradients_are_those_of_the_full_matrix(device, monkeypatch, name, width, tile):
    monkeypatch.setitem(kernel_sums._TILE_SCORES, device.type, tile)
    check(name, width, "blocks", device)


@pytest.mark.real_gpu
@pytest.mark.slow
def test_keops_gives_the_same(device):
    check("laplace", 2, "keops", device)


def test_no_matrix_is_kept_for_the_backward_pass():
    x, kept = torch.randn(3000, 5, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
    ):
        kernel_sum(x, x, Kernel("laplace", 1, torch.ones(1)).profile).sum().backward()
    assert max(kept) <= kernel_sums._TILE_SCORES["cpu"]
    assert x.grad.abs().max() < 1
