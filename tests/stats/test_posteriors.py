import numpy as np
import pytest
from torch.distributions import Normal, Uniform

from imle.errors import UserError
from imle.stats import MMDBayes, MMDEstimator, MMDPosteriorBootstrap

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(3).normal(2, 1, 300) + 10 * (np.arange(300) < 30)


@pytest.mark.parametrize("posterior", [MMDBayes(), MMDPosteriorBootstrap(draws=150)], ids=str)
def test_outliers_leave_it_at_the_truth_and_as_wide_as_the_estimators_error(posterior):
    table, error = posterior.fit(X).estimates().loc["loc"], MMDEstimator().fit(X).std_errors_["loc"]
    assert table["lower"] < 2 < table["upper"]
    assert table["std_error"] == pytest.approx(error, rel=0.25)
    assert posterior.plot().axes[-1].get_xlabel() == "scale"


def test_the_variational_fit_is_near_the_posterior_on_a_grid():
    grid, gamma, eta = np.linspace(-1, 4, 2001), 1.5, 60
    closeness = np.exp(-((X - grid[:, None]) ** 2) / (gamma**2 + 2)).mean(1) / np.sqrt(1 + 2 / gamma**2)
    density = np.exp(2 * eta * closeness - (grid - 1) ** 2 / (2 * 0.3**2))
    mean = np.average(grid, weights=density)
    spread = np.average((grid - mean) ** 2, weights=density) ** 0.5
    draws = MMDBayes(prior=Normal(1, 0.3), eta=eta, bandwidth=gamma, fixed={"scale": 1}).fit(X).draws_["loc"]
    assert [draws.mean(), draws.std()] == pytest.approx([mean, spread], abs=0.01)


def test_a_prior_bounds_the_draws():
    assert MMDBayes(prior={"loc": Uniform(2.3, 5)}).fit(X).draws_["loc"].min() > 2.3
    with pytest.raises(UserError, match="mean"):
        MMDBayes(prior={"mean": Normal(0, 1)}).fit(X)
