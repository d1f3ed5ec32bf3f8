import copy

import pytest
import torch
from torch import nn

from imle.training.muon import Muon


@pytest.mark.parametrize("shape", [(20, 4, 3, 3), (50, 16)])
def test_a_step_follows_the_gradients_singular_vectors_about_equally(shape):
    weight, rows = nn.Parameter(torch.zeros(shape)), shape[0]
    gradient = torch.randn(shape).flatten(1) * torch.logspace(0, -1, rows)[:, None]
    weight.grad = gradient.reshape(shape)
    Muon([weight], lr=1.0).step()
    left, _, right = torch.linalg.svd(gradient.double(), full_matrices=False)
    along = -left.T @ weight.detach().flatten(1).double() @ right.T / (0.4 * max(gradient.shape) ** 0.5)
    torch.testing.assert_close(along, along.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < along.diag().min() < along.diag().max() < 1.25


def test_small_weights_move_as_under_adam_and_a_stored_state_goes_on_alike():
    def step(model, optimizer):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    inputs, model = torch.randn(40, 16), nn.Linear(16, 16)
    optimizer, twin = Muon(model.parameters()), copy.deepcopy(model)
    step(model, optimizer)
    step(twin, torch.optim.Adam(twin.parameters(), 3e-3))
    torch.testing.assert_close(model.bias, twin.bias)
    twin.load_state_dict(model.state_dict())
    resumed = Muon(twin.parameters())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(model, optimizer)
    step(twin, resumed)
    torch.testing.assert_close(model.weight, twin.weight, atol=0, rtol=0)
