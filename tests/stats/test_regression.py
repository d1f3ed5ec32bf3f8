import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import nbinom
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from imle.errors import UserError
from imle.models import NegativeBinomialRegression
from imle.stats import MMDClassifier, MMDRegressor

SLOPES = np.array([1.0, -2, 3])


def linear(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 3))
    return x, x @ SLOPES + rng.normal(size=n)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [MMDRegressor(), MMDRegressor("poisson"), MMDClassifier()], ids=str)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert [result["check_name"] for result in results if result["status"] == "failed"] == [
        "check_sample_weight_equivalence_on_dense_data"  # which has more columns than rows
    ]


def test_in_a_pipeline_under_cross_validation_and_after_pickling():
    x, y = linear(200)
    assert cross_val_score(make_pipeline(StandardScaler(), MMDRegressor()), x, y, cv=3).min() > 0.85
    fit = MMDRegressor().fit(x, y)
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


def test_the_published_values(real_data):
    stars = pd.read_csv(real_data / "tables/starsCYG.csv")
    fit = MMDRegressor(bandwidth=0.40305).fit(stars[["log.Te"]], stars["log.light"])
    assert [fit.intercept_, *fit.coef_] == pytest.approx([-8.371, 3.020], abs=0.01)
    fit = MMDRegressor().fit(stars[["log.Te"]], stars["log.light"])
    assert fit.coef_[0] > 0
    assert fit.outliers_[stars["log.Te"] < 3.6].tolist() == [True] * 4
    assert fit.outliers_.sum() <= 6
    air = pd.read_csv(real_data / "tables/airquality_design.csv")
    fit = MMDRegressor(bandwidth=0.58209).fit(air.drop(columns="Ozone"), np.log(air["Ozone"]))
    expected = [3.427, 2.345, -0.813, -2.329, 1.057, 4.179, 0.837, 0.448]
    assert fit.estimates()["estimate"].tolist() == pytest.approx(expected, abs=0.01)
    assert "wind2" in fit.summary()


@pytest.mark.parametrize("estimator", ["tilde", "hat"])
def test_it_minimises_the_closed_form(estimator):
    x, y = linear(60)
    x = x[:, :1].round(1)
    gamma, is_hat = 4.0, estimator == "hat"
    pairs = (x == x.T) if is_hat else np.eye(60)

    def expected_kernel(means, variance):
        return np.exp(-(means**2) / (gamma**2 + 2 * variance)) / np.sqrt(1 + 2 * variance / gamma**2)

    def loss(at):
        eta, variance = at[0] + at[1] * x, np.exp(2 * at[2])
        return (pairs * (expected_kernel(eta - eta.T, 2 * variance) - 2 * expected_kernel(eta - y, variance))).sum()

    best = minimize(loss, [0, 1, 1], tol=1e-10).x
    fit = MMDRegressor(bandwidth=gamma, estimator=estimator).fit(x, y)
    assert [fit.intercept_, fit.coef_[0], np.log(fit.params_["scale"])] == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("estimator", ["tilde", "hat"])
@pytest.mark.parametrize("where", ["y", "x"])
def test_a_tenth_of_outliers_is_ignored_and_flagged(where, estimator):
    x, y = linear(2000)
    (y if where == "y" else x[:, 0])[:200] += 10
    fit = MMDRegressor(estimator=estimator).fit(x, y)
    assert [fit.intercept_, *fit.coef_] == pytest.approx([0, *SLOPES], abs=0.1)
    assert fit.outliers_[:200].all()
    assert fit.outliers_[200:].mean() < 0.01


def test_standard_errors_on_clean_data_are_a_little_above_least_squares():
    errors = MMDRegressor().fit(*linear(4000)).std_errors_[:4] * 4000**0.5
    assert errors.tolist() == pytest.approx([0.91**-0.5] * 4, rel=0.06)


@settings(max_examples=8)
@given(st.lists(st.sampled_from([1e-6, 0.03, -1, 7, 1e8]), min_size=4, max_size=4))
def test_units_change_the_coefficients_and_nothing_else(units):
    x, y = linear(120)
    y[:10] += 15
    before, after = MMDRegressor().fit(x, y), MMDRegressor().fit(x * units[:3], y * units[3])
    assert after.coef_ * units[:3] / units[3] == pytest.approx(before.coef_, rel=1e-4)
    assert after.weights_ == pytest.approx(before.weights_, abs=1e-4)


@pytest.mark.parametrize("estimator", ["tilde", "hat"])
@pytest.mark.parametrize(("model", "intercept"), [("poisson", 0.5), ("poisson", 4), ("gamma", -3)])
def test_counts_and_positive_responses(model, intercept, estimator):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(600, 2))
    mean = np.exp(intercept + x @ [0.5, -0.3])
    y = rng.poisson(mean) if model == "poisson" else rng.gamma(5, mean / 5)
    y[:60] = 40 * y[:60] + 50
    fit = MMDRegressor(model, estimator=estimator).fit(x, y)
    assert [fit.intercept_, *fit.coef_] == pytest.approx([intercept, 0.5, -0.3], abs=0.1)
    assert fit.predict(x) == pytest.approx(mean, rel=0.35)
    assert fit.outliers_[:60].mean() > 0.95


def test_a_logistic_fit_withstands_leverage_points():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(2000, 2))
    y = np.where(rng.random(2000) < expit(x @ [2, -1]), "yes", "no")
    x[:200, 0], y[:200] = x[:200, 0] + 10, "no"
    fit = MMDClassifier().fit(x, y)
    assert fit.coef_[0] == pytest.approx([2, -1], abs=0.25)
    assert LogisticRegression().fit(x, y).coef_[0, 0] < 0
    assert fit.outliers_[:200].all()
    assert fit.predict([[3, 0], [-3, 0]]).tolist() == ["yes", "no"]


def test_a_column_may_share_a_parameters_name():
    x, y = linear(50)
    table = MMDRegressor().fit(pd.DataFrame(x, columns=["a", "scale", "intercept"]), y).conf_int()
    assert list(table.index) == ["intercept", "a", "coef[scale]", "coef[intercept]", "scale"]


def test_an_exact_fit_succeeds():
    x, _ = linear(30)
    fit = MMDRegressor().fit(x, 4 + x @ SLOPES)
    assert [fit.intercept_, *fit.coef_, fit.params_["scale"]] == pytest.approx([4, *SLOPES, 0])
    assert fit.converged_


@pytest.mark.parametrize(("extra", "message"), [("2 * a - b", "d is collinear with a, b"), ("0 * a + 3", "d is const")])
def test_a_useless_column_is_named_and_left_out(extra, message):
    x, y = linear(100)
    frame = pd.DataFrame(x, columns=list("abc")).eval(f"d = {extra}")
    with pytest.warns(UserWarning, match=message):
        fit = MMDRegressor().fit(frame, y)
    assert fit.coef_ == pytest.approx([*LinearRegression().fit(x, y).coef_, 0], abs=0.15)


def test_separable_classes_are_named_and_get_a_finite_fit():
    frame = pd.DataFrame(linear(80)[0], columns=list("abc"))
    with pytest.warns(UserWarning, match="separable by b"):
        fit = MMDClassifier().fit(frame, frame["b"] > 0)
    assert np.isfinite(fit.coef_).all()
    assert fit.score(frame, frame["b"] > 0) > 0.95


@pytest.mark.parametrize(
    ("estimator", "rows", "message"),
    [
        (MMDRegressor(), 4, "4 coefficients need more rows"),
        (MMDRegressor("gamma"), 50, "GammaRegression is for positive numbers, but cost is outside"),
        (MMDRegressor("poisson"), 50, "is for counts, but cost is outside"),
        (MMDRegressor("logistic"), 50, "MMDClassifier"),
        (MMDRegressor(estimator="bar"), 50, "'tilde' or 'hat'"),
    ],
)
def test_mistakes(estimator, rows, message):
    x, y = linear(rows)
    with pytest.raises(UserError, match=message):
        estimator.fit(x, pd.Series(y - 9, name="cost"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "model", "column", "expected", "error"),
    [
        ("swiss", "linear", "Catholic", 0.104, 0.029),
        ("epilepsy", "poisson", "Base4", 0.085, 0.02),
        ("CrohnD", "poisson", "BMI", 0.196, 0.2),
    ],
)
def test_real_tables_get_robustbases_value_for_any_seed(real_data, name, model, column, expected, error):
    if not (path := real_data.parent / f"cases/{name}.csv").exists():
        pytest.skip(f"needs {path}")
    rows = pd.read_csv(path)
    fits = [MMDRegressor(model, random_state=seed).fit(rows.drop(columns="y"), rows["y"]) for seed in range(3)]
    first, *others = (fit.estimates().loc[column, "estimate"] for fit in fits)
    assert first == pytest.approx(expected, abs=error)
    assert others == pytest.approx([first] * 2, abs=1e-3)
    assert not fits[0].outliers_.any()
    assert fits[0].predict(rows.drop(columns="y")).mean() == pytest.approx(rows["y"].mean(), rel=0.05)


def test_a_covariates_smaller_mode_is_not_thrown_away():
    for seed in range(12):
        x, y = linear(50, seed)
        groups = np.where(np.arange(50) < 16, 90, 5) + 4 * x[:, 0]
        fit = MMDRegressor().fit(np.c_[groups, x[:, 1:]], 3 * (y - x[:, 0]) + 0.1 * groups)
        assert fit.coef_[0] == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("share", [0.3, 0.5, 0.65])
def test_counts_that_were_set_to_zero_are_outliers(share):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1))
    fit = MMDRegressor("poisson").fit(x, rng.poisson(np.exp(3 + 0.5 * x[:, 0])) * (rng.random(300) > share))
    assert [fit.intercept_, *fit.coef_] == pytest.approx([3, 0.5], abs=0.08)


@pytest.mark.parametrize(("mean", "shape"), [(1, 1), (20, 2), (500, 10)])
def test_overdispersed_counts_keep_their_mean_and_their_spread(mean, shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 1))
    y = rng.poisson(mean * np.exp(0.5 * x[:, 0]) * rng.gamma(shape, 1 / shape, 1500))
    with pytest.warns(UserWarning, match="fitted as negative binomial"):
        fit = MMDRegressor("poisson").fit(x, y)
    assert [fit.intercept_, *fit.coef_] == pytest.approx([np.log(mean), 0.5], abs=0.08)
    assert fit.sample(np.zeros((5000, 1)), 0).std() == pytest.approx((mean + mean**2 / shape) ** 0.5, rel=0.15)


@pytest.mark.parametrize(("mean", "shape"), [(0.05, 1), (3, 0.5), (40, 2), (40, 1e4), (1e4, 3)])
def test_the_negative_binomials_nodes_have_its_expectations(mean, shape):
    eta, params = torch.tensor([mean], dtype=torch.float64).log(), {"shape": torch.tensor(shape, dtype=torch.float64)}
    values, weights = NegativeBinomialRegression().nodes(eta, params, 32)
    counts = np.arange(40 * int(mean) + 400)
    expected = nbinom.pmf(counts, shape, shape / (shape + mean)) @ np.sqrt(counts + 3 / 8)
    assert (weights * (values + 3 / 8).sqrt()).sum() == pytest.approx(expected, rel=3e-3)


@pytest.mark.filterwarnings("error")
def test_a_small_clean_logistic_fit_is_as_good_as_maximum_likelihood():
    rng, slopes, errors = np.random.default_rng(7), np.array([1, 0.5, -1, 0, 0.5]), []
    for x in rng.normal(size=(15, 100, 5)):
        y = rng.random(100) < expit(x @ slopes)
        errors.append([fit.fit(x, y).coef_[0] - slopes for fit in (MMDClassifier(), LogisticRegression(alpha=1e-6))])
    ours, theirs = np.square(errors).mean((0, 2)) ** 0.5
    assert ours < 1.15 * theirs


def test_a_constant_that_ignores_the_other_value_is_not_trusted():
    x, y = linear(100)
    with pytest.warns(ConvergenceWarning, match="use logistic regression"):
        fit = MMDRegressor().fit(x, 1.0 * (y > 3))
    assert fit.std_errors_.isna().all()
