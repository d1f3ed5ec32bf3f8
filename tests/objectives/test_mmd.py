import numpy as np
import pytest
import torch
from scipy import stats

from imle import models
from imle.models.families.family import Points
from imle.objectives.kernels import Kernel, median_distance
from imle.objectives.mmd import mean_kernel, mmd_losses
from imle.stats.coordinates import as_float64

REFERENCES = [
    (models.Gaussian(), {"loc": 1, "scale": 2}, stats.norm(1, 2)),
    (models.Cauchy(), {"loc": 1, "scale": 0.5}, stats.cauchy(1, 0.5)),
    (models.Uniform(), {"low": -1, "high": 3}, stats.uniform(-1, 4)),
    (models.Exponential(), {"rate": 2}, stats.expon(scale=0.5)),
    (models.Gamma(), {"shape": 0.6, "rate": 2}, stats.gamma(0.6, scale=0.5)),
    (models.Beta(), {"alpha": 0.5, "beta": 3}, stats.beta(0.5, 3)),
    (models.Pareto(), {"scale": 2, "shape": 1.5}, stats.pareto(1.5, scale=2)),
    (models.Spike(), {"loc": 1}, stats.dgamma(0.5, 1)),
    (models.GAndK(), {"a": 1, "b": 2, "g": 0, "k": 0}, stats.norm(1, 2)),
    (models.Poisson(), {"rate": 3}, stats.poisson(3)),
    (models.Poisson(), {"rate": 1e6}, stats.poisson(1e6)),
    (models.Binomial(), {"trials": 12, "p": 0.9}, stats.binom(12, 0.9)),
    (models.Geometric(), {"p": 0.2}, stats.geom(0.2, loc=-1)),
]


def tensors(params):
    return {name: as_float64(value) for name, value in params.items()}


@pytest.mark.parametrize(("family", "params", "reference"), REFERENCES, ids=lambda value: type(value).__name__)
def test_a_familys_samples_and_loss_are_those_of_scipys_distribution(family, params, reference):
    levels = (np.arange(2000) + 0.5) / 2000
    y, x = reference.ppf(levels), reference.ppf([0.1, 0.5, 0.97])
    assert family.transform(tensors(params), as_float64(stats.norm.ppf(levels))[:, None])[
        :, 0
    ].numpy() == pytest.approx(y)
    gamma = x[2] - x[0]
    expected = np.exp(-(((y[:, None] - y) / gamma) ** 2)).mean() - 2 * np.exp(-(((x[:, None] - y) / gamma) ** 2)).mean(
        1
    )
    losses = mmd_losses(
        Kernel("gaussian", gamma, torch.ones(1)), family.points(tensors(params), 1, 0), as_float64(x)[:, None]
    )
    assert losses.numpy() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "params",
    [
        {"weights": [0.3, 0.7], "loc": [0, 3], "scale": [0.5, 1]},
        {"weights": [0.3, 0.7], "loc": [[0, 1], [2, 0]], "cov": [[[1, 0.8], [0.8, 1]], [[0.2, 0], [0, 3]]]},
    ],
)
def test_the_closed_form_agrees_with_quadrature_and_with_sampling(params):
    family, params = models.GaussianMixture(), tensors(params)
    width = params["loc"][0].numel()
    kernel, x = Kernel("gaussian", [1, 3], torch.arange(1.0, 1 + width)), torch.randn(5, width).double()
    samples = family.transform(params, torch.randn(6000, family.noise_dim(width)).double())
    exact = mmd_losses(kernel, family.normal_components(params), x)
    torch.testing.assert_close(mmd_losses(kernel, family.points(params, width, 0), x), exact, atol=4e-3, rtol=0)
    torch.testing.assert_close(mmd_losses(kernel, Points.evenly(samples, is_random=True), x), exact, atol=0.02, rtol=0)


def test_a_sample_gives_an_unbiased_term_even_when_it_is_tiny():
    kernel, draws = Kernel("gaussian", 1, torch.ones(1)), torch.randn(3000, 4, 1)
    mean = np.mean([mean_kernel(kernel, Points.evenly(draw, is_random=True)) for draw in draws])
    assert mean == pytest.approx(5**-0.5, abs=0.015)


def test_the_median_distance_passes_over_ties():
    assert median_distance(torch.tensor([0.0] * 50 + [2, 2, 2])[:, None]) == 2
    assert median_distance(torch.tensor([0.0] * 10**6 + [3])[:, None]) == 3
    assert median_distance(torch.randn(10**5, 1)) == pytest.approx(0.6745 * 2**0.5, rel=0.06)
