from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtri
from scipy.stats import rankdata

from imle.stats import GaussianMixture, MMDCopula, MMDEstimator, MMDPosteriorBootstrap, MMDRegressor
from imle.stats.batched import newton
from imle.stats.minimisers import descend
from imle.stats.ranks import normal_scores
from imle.stats.stencils import derivatives, stencil


@settings(max_examples=10)
@given(st.integers(1, 6), st.integers(0, 99))
def test_a_stencil_gives_a_quadratics_own_derivatives(width, seed):
    rng = np.random.default_rng(seed)
    gradient, root, places = rng.normal(size=width), rng.normal(size=(width, width)), 0.1 * stencil(width)
    values = 7 + places @ gradient + np.square(places @ root).sum(1) / 2
    found = derivatives(values[None], width, 0.1)
    np.testing.assert_allclose(found[0][0], gradient, atol=1e-9)
    np.testing.assert_allclose(found[1][0], root @ root.T, atol=1e-9)


@pytest.mark.parametrize("kind", ["gaussian", "mixture", "linear"])
def test_newtons_steps_end_where_autograd_finds_no_slope(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    y = x[:, 0] + rng.normal(size=300) + 9 * (np.arange(300) < 60)
    if kind == "linear":
        fit = MMDRegressor().fit(x, y)
    else:
        fit = MMDEstimator(GaussianMixture(2) if kind == "mixture" else kind).fit(y)
    objective = fit._objective
    found = newton(objective, [fit._vector + 0.1], 0.5)
    np.testing.assert_allclose(found.vector, descend(objective, fit._vector).vector, atol=1e-4)
    exact = objective.hessian(found.vector)
    np.testing.assert_allclose(found.hessian, exact, atol=0.005 * np.abs(exact).max())
    assert found.loss == pytest.approx(objective.loss(found.vector), abs=1e-9)


def test_a_posteriors_batched_draws_are_those_of_single_descents(monkeypatch):
    x = np.random.default_rng(0).normal(size=60)
    batched = MMDPosteriorBootstrap(draws=8).fit(x).draws_
    monkeypatch.setattr("imle.stats.objective.MOST_VALUES", 0)
    np.testing.assert_allclose(MMDPosteriorBootstrap(draws=8).fit(x).draws_, batched, atol=0.01)


@pytest.mark.parametrize(
    ("model", "rho"), [("gaussian", 0.93), ("gaussian", 0.995), ("clayton", 0.6), ("student", 0.6)]
)
def test_a_copulas_draws_are_the_minima_for_their_own_rows(model, rho):
    rng = np.random.default_rng(1)
    rows = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 300) / np.sqrt(rng.chisquare(2, (300, 1)))
    fit = MMDCopula(model, draws=4).fit(rows)
    rng, objective = np.random.default_rng(fit._seed), fit._objective
    resamples = (torch.from_numpy(normal_scores(rows[rng.integers(300, size=300)])) for _ in range(4))
    exact = np.array(
        [descend(replace(objective, data=objective.data.evenly(x)), fit._vector).vector for x in resamples]
    )
    assert (np.abs(fit._draws - exact) < 0.1 * exact.std(0, ddof=1)).all()


def test_tied_values_share_the_mean_of_their_ranks():
    x = np.random.default_rng(0).integers(9, size=(40, 3))
    np.testing.assert_allclose(normal_scores(x), ndtri(rankdata(x, axis=0) / 41))
