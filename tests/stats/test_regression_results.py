import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.special import expit

from imle.errors import UserError
from imle.models import BetaRegression, BinomialRegression
from imle.stats import MMDClassifier, MMDRegressor

pytestmark = pytest.mark.filterwarnings("error")
LAWS = {
    "linear": lambda eta, _: stats.norm(eta, 0.5),
    "poisson": lambda eta, _: stats.poisson(np.exp(eta + 3)),
    "negative_binomial": lambda eta, _: stats.nbinom(4, 4 / (4 + np.exp(eta + 3))),
    "gamma": lambda eta, _: stats.gamma(4, scale=np.exp(eta) / 4),
    "beta": lambda eta, _: stats.beta(12 * expit(eta), 12 * expit(-eta)),
    "binomial": lambda eta, trials: stats.binom(trials, expit(eta)),
}


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def trial(rng):
    rows = pd.DataFrame(
        {"dose": rng.uniform(1, 9, 150), "site": rng.choice([*"abc"], 150), "ward": rng.choice([*"uvw"], 150)}
    )
    return rows.assign(y=rows["dose"] * (1 + (rows["site"] == "c")) + rng.normal(size=150))


@pytest.mark.parametrize("model", LAWS)
def test_with_an_offset_and_outliers_its_intervals_and_residuals_are_the_true_ones(rng, model):
    x, offset, trials = rng.normal(size=(1200, 1)), rng.uniform(-1, 1, 1200), rng.integers(20, 200, 1200)
    law, roles = (
        LAWS[model](0.4 * x[:, 0] + offset, trials),
        {"offset": offset} | ({"trials": trials} if model == "binomial" else {}),
    )
    y = law.rvs(random_state=rng)
    y[:60] = {"beta": 1e-9, "binomial": trials[:60]}.get(model, 5000)
    fit = MMDRegressor(model).fit(x, y, **roles)
    assert abs(fit.coef_[0] - 0.4) < 3 * fit.std_errors_["x0"] < 0.1
    assert fit.predict(x, **roles) == pytest.approx(law.mean(), rel=0.12, abs=0.06)
    lower, upper = fit.predict_interval(x, 0.9, **roles).to_numpy().T
    assert np.mean(law.cdf(upper) - law.cdf(lower - 1e-9)) == pytest.approx(0.91, abs=0.03)
    assert stats.kstest(fit.quantile_residuals_[60:], "norm").pvalue > 0.01
    assert np.median(np.abs(fit.quantile_residuals_[:60])) > 6
    assert fit.residuals_ == pytest.approx(y - fit.predict(x, **roles))


@pytest.mark.parametrize(("eta", "size"), [(-3, 3), (0, 1), (2, 40), (-1, 5000)])
def test_the_nodes_of_shares_have_their_moments(eta, size):
    at, size = torch.tensor([eta], dtype=torch.float64), torch.tensor(size, dtype=torch.float64)
    for model, params in (BetaRegression(), {"precision": 4 * size}), (BinomialRegression(size[None]), {}):
        values, weights = model.nodes(at, params, 32)
        mean = (values * weights).sum()
        found = [mean, (weights * (values - mean) ** 2).sum()]
        assert found == pytest.approx(np.ravel(model.law(at, params).stats()), rel=0.01)


@pytest.mark.parametrize("estimator", [MMDRegressor(), MMDRegressor("poisson"), MMDClassifier()], ids=str)
def test_a_weight_counts_as_so_many_rows(rng, estimator):
    x, counts = rng.normal(size=(80, 2)), rng.integers(4, size=80)
    y = rng.poisson(np.exp(2 + 0.3 * x[:, 0]))
    y = y > 7 if isinstance(estimator, MMDClassifier) else y + 50 * (np.arange(80) < 5)
    weighted = estimator.fit(x, y, sample_weight=counts).estimates().to_numpy()
    repeated = estimator.fit(x.repeat(counts, 0), y.repeat(counts)).estimates().to_numpy()
    assert weighted == pytest.approx(repeated, rel=0.01, abs=1e-3)


def test_errors_tests_and_intervals_are_near_those_of_least_squares(trial):
    trial["y"] = trial["y"].where(trial["site"] != "c", trial["y"] - trial["dose"] + 0.5)
    fit = MMDRegressor().fit(trial.drop(columns="y"), trial["y"])
    assert [*fit.pvalues_.index] == ["intercept", "dose", "site=b", "site=c", "ward=v", "ward=w"]
    x = np.c_[np.ones(150), pd.get_dummies(trial.drop(columns="y"), drop_first=True).to_numpy(float)]
    classical = np.linalg.inv(x.T @ x) * fit.params_["scale"] ** 2 / 0.91
    covariance = fit.covariance_.to_numpy()[:6, :6]
    ratios = np.linalg.eigvals(np.linalg.solve(classical, covariance)).real
    assert ratios.mean() == pytest.approx(1, abs=0.1)
    assert ratios == pytest.approx(1, abs=0.5)
    assert fit.joint_test("site=c").pvalue == pytest.approx(fit.pvalues_["site=c"])
    assert fit.joint_test("ward")[:2] == pytest.approx(
        (fit.coef_[3:] @ np.linalg.solve(covariance[4:, 4:], fit.coef_[3:]) / 2, 2)
    )
    assert fit.conf_int(1 - fit.pvalues_["ward=v"]).loc["ward=v"].abs().min() == pytest.approx(0, abs=1e-9)
    baseline = pd.DataFrame({"dose": [0.0], "site": "a", "ward": "u"}, index=["first"])
    assert fit.predict_interval(baseline, mean=True).loc["first"].tolist() == pytest.approx(
        fit.conf_int().iloc[0].tolist()
    )
    assert fit.leverages_ == pytest.approx(np.diag(x @ np.linalg.pinv(x)), rel=0.05)
    with pytest.raises(UserError, match="column site: the category 'z' is new"):
        fit.predict(baseline.assign(site="z"))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_rare_categorys_error_is_that_of_so_few_rows(rng, size):
    for _ in range(5):
        x = np.c_[rng.normal(size=100), np.arange(100) < size]
        fit = MMDRegressor().fit(x, rng.normal(size=100))
        assert fit.std_errors_["x1"] / fit.params_["scale"] == pytest.approx(size**-0.5, rel=0.3)


def test_a_category_whose_rows_disagree_leaves_the_other_errors_alone(rng):
    x, y = np.c_[rng.normal(size=100), np.arange(100) < 2], np.r_[-30, 30, rng.normal(size=98)]
    errors = MMDRegressor().fit(x, y).std_errors_
    assert errors["x0"] == pytest.approx(0.105, rel=0.3)
    assert errors["x1"] > 0.8


def test_many_columns_do_not_shrink_the_scale(rng):
    scales = [MMDRegressor().fit(rng.normal(size=(30, 9)), rng.normal(size=30)).params_["scale"] for _ in range(25)]
    assert np.mean(scales) == pytest.approx(1, abs=0.1)


def test_a_formula_gives_the_fit_of_its_columns(trial):
    fit = MMDRegressor.from_formula("y ~ dose * site + offset(dose / 2)", trial)
    flags = pd.get_dummies(trial["site"], drop_first=True).to_numpy(float)
    x = np.c_[trial["dose"], flags, flags * trial[["dose"]].to_numpy()]
    plain = MMDRegressor().fit(x, trial["y"], offset=trial["dose"] / 2)
    assert fit.coef_ == pytest.approx(plain.coef_, abs=1e-4)
    assert fit.predict(trial[7:8]) == pytest.approx(plain.predict(x[7:8], offset=trial["dose"][7] / 2), abs=1e-4)
    assert fit.joint_test("dose:site").pvalue < 1e-9
    assert "dose:site: F = " in fit.summary()


@pytest.mark.parametrize("term", ["poly(dose, 3)", "bs(dose, df=4)", "scale(dose)", "C(ward, 'w') + I(dose > 4) - 1"])
def test_new_rows_are_coded_as_the_first_were(trial, term):
    fit = MMDRegressor.from_formula(f"np.log(y + 9) ~ {term}", trial)
    assert fit.predict(trial[:3]) == pytest.approx(fit.predict(trial)[:3])
    assert fit.residuals_ == pytest.approx(np.log(trial["y"] + 9) - fit.predict(trial))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ open('{}', 'w')", "cannot hold open"),
        ("y ~ log(open('{}', 'w'))", "cannot hold open"),
        ("y ~ C(site, open('{}', 'w'))", "cannot hold C"),
        ("y ~ dose.to_csv('{}')", "cannot hold dose.to_csv"),
        ("np.savetxt('{}', y) ~ dose", "cannot hold np.savetxt"),
        ("y ~ I([open('{}', 'w') for _ in dose])", "cannot hold"),
        ("y ~ I(site * 1000000000)", "site is not a number"),
        ("y ~ I(dose + 9**9**9)", "missing or infinite"),
        ("y ~ poly(dose, 1000000)", "cannot hold poly"),
        ("y ~ C(dose):C(y)", "the limit is 2,000"),
        ("y ~ dose:offset(dose)", "a term by itself"),
        ("y ~ dose + trials(dose)", "the binomial model needs trials, and no other"),
        ("y ~ dose + weights(-dose)", "cannot be negative"),
        ("y ~ dose + weights(dose / 1000)", "counts cases"),
        ("y ~ age", "no one column 'age'"),
        ("y ~ 1", "no covariate"),
        ("dose + site", "Write it as y ~ a"),
        ("y + dose ~ site", "Write it as y ~ a"),
    ],
)
def test_a_formula_runs_no_code_and_names_its_mistake(trial, tmp_path, formula, message):
    with pytest.raises(UserError, match=message):
        MMDRegressor.from_formula(formula.format(tmp_path / "a"), trial)
    assert not any(tmp_path.iterdir())


def test_an_outlier_leaves_the_other_residuals_their_room(trial):
    trial.loc[0, "y"] = 1e9
    axis = MMDRegressor.from_formula("y ~ dose * site", trial).plot().axes[0]
    low, high = (axis.transData + axis.transAxes.inverted()).transform([[0, -2], [0, 2]])[:, 1]
    assert high - low > 0.35


def test_a_rare_category_with_a_zero_keeps_a_finite_rate(rng):
    for _ in range(40):
        x = np.c_[rng.normal(size=30), np.arange(30) < 2]
        y = np.r_[0, 3, rng.poisson(np.exp(2 + 0.5 * x[2:, 0]))]
        assert -9 < MMDRegressor("poisson").fit(x, y).coef_[1] < 1
