import numpy as np
import pytest
from scipy import stats

from imle.errors import UserError
from imle.stats import KSEstimator, RhoEstimator, YatracosEstimator

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).normal(2, 1, 150) + 6 * (np.arange(150) < 10)
GRID = np.linspace(1, 3.5, 26)
UNIT = {"fixed": {"scale": 1}}


def test_ks_minimises_scipys_statistic():
    grid = np.linspace(1.8, 2.6, 161)
    distances = [stats.kstest(X, stats.norm(loc).cdf).statistic for loc in grid]
    assert KSEstimator(**UNIT).fit(X).params_["loc"] == pytest.approx(grid[np.argmin(distances)], abs=0.006)


@pytest.mark.parametrize("seed", range(8))
def test_the_ks_distance_of_many_values_is_scipys(seed):
    rng = np.random.default_rng(seed)
    fit, x = KSEstimator().fit(X), rng.standard_t(3 + seed**2, 3000 + 1111 * seed) + 2
    assert -fit.score(x) == pytest.approx(stats.kstest(x, stats.norm(**fit.params_).cdf).statistic, abs=1e-12)


def test_yatracos_on_a_location_whose_sets_are_half_lines():
    cuts = np.add.outer(GRID, GRID)[np.triu_indices(len(GRID), 1)] / 2
    losses = np.abs(stats.norm.cdf(cuts - GRID[:, None]) - (X[:, None] < cuts).mean(0)).max(1)
    assert YatracosEstimator(grid={"loc": GRID}, **UNIT).fit(X).params_["loc"] == GRID[losses.argmin()]


def test_rho_agrees_with_brute_force():
    logs = stats.norm.logpdf(X - GRID[:, None])
    losses = np.tanh((logs[None] - logs[:, None]) / 4).sum(2).max(1)
    assert RhoEstimator(grid={"loc": GRID}, **UNIT).fit(X).params_["loc"] == GRID[losses.argmin()]


@pytest.mark.parametrize("kind", [KSEstimator, YatracosEstimator, RhoEstimator])
def test_counts_with_default_grids(kind):
    fit = kind("poisson", draws=20).fit(np.random.default_rng(1).poisson(7, 400))
    assert fit.params_["rate"] == pytest.approx(7, abs=0.4)
    assert 0.05 < fit.std_errors_["rate"] < 0.3


@pytest.mark.parametrize("kind", [YatracosEstimator, RhoEstimator])
def test_a_large_grid_is_refused(kind):
    with pytest.raises(UserError, match="40,000 candidates"):
        kind(grid={"loc": np.arange(200), "scale": np.arange(1, 201)}).fit(X)
