import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from imle.errors import UserError
from imle.stats import compare_families, mmd_test


def test_the_statistic_is_the_mmd_of_the_two_sets():
    x, y = np.split(np.random.default_rng(0).normal(size=(110, 2)), [40])
    xx, xy, yy = (np.exp(-cdist(a, b, "sqeuclidean") / 4).mean() for a, b in ((x, x), (x, y), (y, y)))
    assert mmd_test(x, y, bandwidth=2).statistic == pytest.approx(xx - 2 * xy + yy, rel=1e-5)


def test_it_keeps_its_level_and_sees_a_change_of_shape(monkeypatch):
    monkeypatch.setattr("imle.stats.two_samples._LANDMARKS", 20)
    rng = np.random.default_rng(0)
    pvalues = np.array([mmd_test(rng.poisson(2, 30), rng.poisson(2, 50), permutations=99).pvalue for _ in range(300)])
    assert [np.mean(pvalues <= 0.1), np.mean(pvalues <= 0.5)] == pytest.approx([0.1, 0.5], abs=0.06)
    assert mmd_test(rng.normal(size=600), rng.laplace(0, 0.5**0.5, 600)).pvalue < 0.01


def test_columns_meet_by_name_and_in_any_units():
    x, y = (pd.DataFrame(np.random.default_rng(seed).normal([0, 5], size=(60, 2)), columns=[*"ab"]) for seed in (0, 1))
    assert mmd_test(x, y) == pytest.approx(mmd_test(x * [1e6, 1e-3], (y * [1e6, 1e-3])[["b", "a"]]))
    with pytest.raises(UserError, match="only one has 'b'"):
        mmd_test(x, y[["a"]])


@pytest.mark.parametrize("truth", ["lognormal", "weibull"])
def test_the_true_family_wins_despite_outliers(truth):
    rng = np.random.default_rng(0)
    x = np.append(rng.lognormal(0, 0.8, 900) if truth == "lognormal" else rng.weibull(2, 900), [500] * 100)
    table = compare_families(x, ["gaussian", "exponential", "lognormal", "weibull"])
    assert table.index[0] == truth
    assert table["outlier_share"].iloc[0] == pytest.approx(0.1, abs=0.02)
    assert len({fit.bandwidth_ for fit in table["fit"]}) == 1


def test_by_default_it_tries_the_families_that_can_apply():
    names = set(compare_families(np.random.default_rng(0).normal(-3, 1, 60)).index)
    assert names == {"gaussian", "gaussian_mixture", "cauchy", "student", "uniform", "g_and_k", "spike"}
