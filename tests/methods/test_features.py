import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

from imle.objectives.local_features import LocalFeatures
from imle.objectives.transport import Moments, Neighbours


def alone(values):
    return values


def test_the_moments_term_is_the_frechet_distance_once_it_has_seen_enough():
    real, samples = torch.randn(4000, 5) @ (torch.eye(5) + 0.3), 0.4 + torch.randn(4000, 5) * torch.linspace(0.4, 2, 5)
    term = Moments(real, floor=1e-6)
    losses = [term(samples, alone, len(samples)).item() for _ in range(20)]
    whitening = np.linalg.inv(sqrtm(np.cov(real.T.numpy())))
    points = (samples - real.mean(0)).numpy() @ whitening
    covariance = np.cov(points.T)
    expected = np.square(points.mean(0)).sum() + np.trace(covariance + np.eye(5) - 2 * sqrtm(covariance))
    assert 5 * losses[-1] == pytest.approx(expected, rel=0.01)


def test_constant_features_give_a_finite_pull_towards_them():
    term, samples = Moments(torch.ones(50, 3), floor=0.05), torch.rand(20, 3, requires_grad=True)
    term(samples, alone, 20).backward()
    assert samples.grad.sum() < 0


def test_prices_spread_points_that_start_together_over_the_real_ones_of_their_label():
    real, labels = torch.tensor([[1, 0.1 * i] for i in range(8)] + [[-1.0, 0]] * 8), torch.arange(16) % 2
    term, point, chosen = Neighbours(real, labels), real[:1].clone().requires_grad_(), set()
    for _ in range(200):
        before = term.prices.clone()
        term(point, labels[:1], alone, 1)
        chosen.add((term.prices - before).argmax().item())
    assert chosen == {0, 2, 4, 6}


def test_the_network_sees_each_image_zoomed_and_shifted_as_torch_would_sample_it(tiny_network):
    features, images, jitter = LocalFeatures(str(tiny_network), 2, 24), torch.rand(5, 3, 12, 18), torch.rand(5, 2, 2)
    (zoom_down, zoom_across), (down, across) = (2 * jitter - 1).permute(2, 1, 0)
    entries = [1 + zoom_across / 10, 0 * down, across / 8, 0 * down, 1 + zoom_down / 10, down / 8]
    places = torch.nn.functional.affine_grid(torch.stack(entries, 1).view(5, 2, 3), (5, 3, 24, 36), False)
    seen = torch.nn.functional.grid_sample(images, places, "bilinear", "reflection", False)
    expected = features.network.activations(seen, 2)[-1].permute(0, 2, 3, 1)
    torch.testing.assert_close(features(images, 0, jitter)[-1], expected, atol=1e-4, rtol=1e-4)
