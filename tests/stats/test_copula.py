import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from imle.errors import UserError
from imle.models import Copula
from imle.stats import MMDCopula

pytestmark = pytest.mark.filterwarnings("error")
# Kendall's τ as Nelsen tabulates it.
KNOWN = [
    ("gaussian", {"rho": 0.5}, 1 / 3),
    ("student", {"rho": 0.5, "df": 3}, 1 / 3),
    ("clayton", {"theta": 2}, 0.5),
    ("gumbel", {"theta": 2}, 0.5),
    ("frank", {"theta": 5.736}, 0.5),
    ("joe", {"theta": 2}, 2 - np.pi**2 / 6),
]


def gaussian(n, rho=0.5, seed=0):
    return np.random.default_rng(seed).multivariate_normal([0, 0], [[1, rho], [rho, 1]], n)


@pytest.mark.parametrize("rotation", [0, 90])
@pytest.mark.parametrize(("family", "params", "tau"), KNOWN)
def test_a_family_has_its_known_tau_and_is_recovered(family, params, tau, rotation):
    params, tau = (
        {name: torch.tensor(float(value)).double() for name, value in params.items()},
        tau * (-1) ** (rotation > 0),
    )
    copula = Copula(family, rotation)
    sample = copula.transform(params, torch.randn(3000, 2, dtype=torch.float64)).numpy()
    assert copula.tau(params) == pytest.approx(tau, abs=1e-3)
    assert stats.kendalltau(*sample.T).statistic == pytest.approx(tau, abs=0.03)
    assert stats.kstest(sample[:, 1], "uniform").pvalue > 0.001
    assert MMDCopula(family, rotation=rotation).fit(sample).tau_ == pytest.approx(tau, abs=0.04)


def test_the_published_value(real_data):
    returns = pd.read_csv(real_data / "tables/daxreturns2.csv")
    assert MMDCopula(bandwidth=0.8).fit(returns).params_["rho"] == pytest.approx(0.652, abs=0.005)


def test_points_in_a_corner_hardly_move_it():
    errors = []
    for seed in range(10):
        x = gaussian(500, seed=seed)
        x[:20] = [-9, 9] + 0.01 * x[:20]
        errors.append(abs(MMDCopula().fit(x).params_["rho"] - 0.5))
    assert np.mean(errors) < 0.06


def test_only_ranks_matter_and_samples_take_the_margins():
    x = gaussian(400)
    frame = pd.DataFrame({"a": np.exp(x[:, 0]), "b": 1000 + x[:, 1] ** 3})
    fit = MMDCopula(draws=40).fit(frame)
    assert fit.params_ == MMDCopula().fit(x).params_
    lower, upper = fit.conf_int().loc["rho"]
    assert lower < 0.5 < upper < lower + 0.25
    assert fit.sample(2000, 0, margins=True).median().tolist() == pytest.approx(frame.median().tolist(), abs=0.1)


def test_ties_do_not_depend_on_the_order_of_the_rows():
    x = gaussian(2000, 0.6).round()
    ordered = x[np.lexsort(x.T)]
    assert MMDCopula().fit(ordered).params_["rho"] == pytest.approx(0.55, abs=0.07)


def test_a_gaussian_copula_in_four_columns():
    truth = 0.6 ** np.abs(np.subtract.outer(range(4), range(4)))
    x = np.random.default_rng(0).multivariate_normal(np.zeros(4), truth, 1500)
    assert pickle.loads(pickle.dumps(MMDCopula().fit(x))).params_["rho"] == pytest.approx(truth, abs=0.08)
    with pytest.raises(UserError, match="only the Gaussian copula"):
        MMDCopula("frank").fit(x)


def test_the_wrong_sign_suggests_a_rotation():
    with pytest.warns(UserWarning, match="rotation=90"):
        MMDCopula("clayton").fit(gaussian(300, -0.5))
