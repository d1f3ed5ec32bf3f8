import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import cross_val_score

from imle.stats import GaussianMixture, IMLEEstimator, MMDEstimator, Simulator

pytestmark = pytest.mark.filterwarnings("error")

TRUTHS = {
    "gaussian": ({"loc": 2, "scale": 3}, stats.norm(2, 3)),
    "cauchy": ({"loc": -5, "scale": 0.5}, stats.cauchy(-5, 0.5)),
    "uniform": ({"low": 1, "high": 4}, stats.uniform(1, 3)),
    "exponential": ({"rate": 40}, stats.expon(scale=1 / 40)),
    "gamma": ({"shape": 3, "rate": 0.01}, stats.gamma(3, scale=100)),
    "beta": ({"alpha": 0.7, "beta": 4}, stats.beta(0.7, 4)),
    "pareto": ({"scale": 2, "shape": 3}, stats.pareto(3, scale=2)),
    "lognormal": ({"mu": 1, "sigma": 0.7}, stats.lognorm(0.7, scale=np.e)),
    "weibull": ({"shape": 1.5, "scale": 30}, stats.weibull_min(1.5, scale=30)),
    "student": ({"loc": 5, "scale": 2, "df": 2}, stats.t(2, 5, 2)),
    "negative_binomial": ({"mean": 8, "shape": 3}, stats.nbinom(3, 3 / 11)),
    "spike": ({"loc": 7}, stats.dgamma(0.5, 7)),
    "poisson": ({"rate": 50}, stats.poisson(50)),
    "binomial": ({"p": 0.3}, stats.binom(20, 0.3)),
    "geometric": ({"p": 0.1}, stats.geom(0.1, loc=-1)),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_near(estimator, truth, errors=4):
    table = estimator.estimates()
    truth = np.concatenate([np.ravel(value) for value in truth.values()])
    assert (np.abs(table["estimate"] - truth) < errors * table["std_error"]).all(), table
    assert (table["std_error"] < 0.2 * np.maximum(np.abs(truth), 0.5 * (truth == 0))).all(), table


@pytest.mark.parametrize("kernel", ["gaussian", "laplace", "cauchy"])
@pytest.mark.parametrize("model", TRUTHS)
def test_every_family_is_recovered_despite_outliers_outside_its_support(rng, model, kernel):
    truth, distribution = TRUTHS[model]
    x = np.append(distribution.rvs(1500, random_state=rng), [-1e6, -3.5, 1e9] * 5)
    assert_near(MMDEstimator(model, kernel=kernel, fixed={"trials": 20} if model == "binomial" else None).fit(x), truth)


@pytest.mark.parametrize(
    ("model", "truth", "distribution"),
    [
        ("poisson", {"rate": 0.05}, stats.poisson(0.05)),
        ("poisson", {"rate": 1e7}, stats.poisson(1e7)),
        ("geometric", {"p": 1e-4}, stats.geom(1e-4, loc=-1)),
        ("gamma", {"shape": 0.3, "rate": 1}, stats.gamma(0.3)),
        ("gamma", {"shape": 5000, "rate": 2}, stats.gamma(5000, scale=0.5)),
        ("beta", {"alpha": 900, "beta": 10}, stats.beta(900, 10)),
        ("pareto", {"scale": 1e-3, "shape": 0.6}, stats.pareto(0.6, scale=1e-3)),
    ],
)
def test_extreme_parameters(rng, model, truth, distribution):
    assert_near(MMDEstimator(model).fit(distribution.rvs(3000, random_state=rng)), truth)


@pytest.mark.parametrize(
    ("model", "truth", "distribution"),
    [
        ("gamma", [0.05, 1], stats.gamma(0.05)),
        ("beta", [0.05, 2], stats.beta(0.05, 2)),
        ("beta", [3, 0.1], stats.beta(3, 0.1)),
        ("weibull", [0.15, 1], stats.weibull_min(0.15)),
        ("pareto", [1, 0.2], stats.pareto(0.2)),
    ],
)
@pytest.mark.parametrize("n", [1000, 3000])
def test_mass_that_piles_up_at_an_edge(rng, model, truth, distribution, n):
    table = MMDEstimator(model).fit(distribution.rvs(n, random_state=rng)).estimates(0.999)
    assert ((table["lower"] < truth) & (truth < table["upper"]) & (table["std_error"] < table["estimate"])).all(), table


@pytest.mark.parametrize(
    ("model", "name", "x"), [("student", "df", stats.norm()), ("negative_binomial", "shape", stats.binom(20, 0.3))]
)
def test_a_parameter_that_may_be_infinite_has_an_open_interval(model, name, x):
    lower, upper = MMDEstimator(model).fit(x.ppf((np.arange(300) + 0.5) / 300)).conf_int().loc[name]
    assert 3 < lower < 100
    assert upper == np.inf


def test_newcomb(real_data):
    fit = MMDEstimator("gaussian", bandwidth=3.53553).fit(pd.read_csv(real_data / "tables/newcomb.csv"))
    assert fit.params_ == pytest.approx({"loc": 27.392, "scale": 4.831}, abs=0.001)


def test_g_and_k(rng):
    z = rng.normal(size=4000)
    x = 3 + (1 + 0.8 * np.tanh(z / 2)) * (1 + z**2) ** 0.5 * z
    fit = MMDEstimator("g-and-k").fit(x + 50 * (np.arange(4000) < 400))
    assert_near(fit, {"a": 3, "b": 1, "g": 1, "k": 0.5})
    assert list(fit.params_) == list(fit.conf_int().index) == ["a", "b", "g", "k"]


@pytest.mark.parametrize("model", ["gaussian", "uniform", "gamma", "poisson"])
def test_a_free_mass_removes_the_bias_of_heavy_contamination(rng, model):
    truth, distribution = TRUTHS[model]
    fit = MMDEstimator(model).fit(np.append(distribution.rvs(4000, random_state=rng), [1e5] * 1000))
    assert_near(fit, truth)
    assert fit.outlier_share_ == pytest.approx(0.2, abs=0.015)


@pytest.mark.parametrize("kernel", ["gaussian", "laplace"])
def test_a_mixture_ignores_a_far_cluster_of_outliers(rng, kernel):
    x = np.concatenate([rng.normal(8, 2, 1400), rng.normal(-3, 0.5, 600), rng.normal(200, 1, 30)])
    truth = {"weights": [0.3, 0.7], "loc": [-3, 8], "scale": [0.5, 2]}
    assert_near(MMDEstimator(GaussianMixture(2), kernel=kernel, bandwidth=[1, 4]).fit(x), truth)


def test_a_mixtures_default_bandwidth_resolves_narrow_components(rng):
    x = np.concatenate([rng.normal(0, 1, 300), rng.normal(6, 0.5, 300), rng.normal(15, 2, 400)])
    truth = {"weights": [0.3, 0.3, 0.4], "loc": [0, 6, 15], "scale": [1, 0.5, 2]}
    assert_near(MMDEstimator(GaussianMixture(3)).fit(x), truth)


def test_how_far_out_an_outlier_lies_does_not_matter(rng):
    x = rng.normal(size=100)
    near, far = (MMDEstimator().fit([*x, outlier]).estimates() for outlier in (1e3, 1e300))
    assert far.to_numpy() == pytest.approx(near.to_numpy(), rel=1e-4)


def test_several_columns_follow_their_own_units(rng):
    x = rng.multivariate_normal([1, -2], [[1, 0.6], [0.6, 2]], 1500)
    x[:20] = [30, -30]
    fit = MMDEstimator().fit(pd.DataFrame(x, columns=["a", "b"]))
    assert_near(fit, {"loc": [1, -2], "cov": [1, 0.6, 2]})
    assert list(fit.conf_int().index) == ["loc[a]", "loc[b]", "cov[a, a]", "cov[a, b]", "cov[b, b]"]
    assert list(fit.sample(3).columns) == ["a", "b"]
    units = np.array([1e6, -1e-3])
    other = MMDEstimator().fit(x * units + 5)
    assert (other.params_["loc"] - 5) / units == pytest.approx(fit.params_["loc"], rel=1e-5)
    assert other.params_["cov"] / np.outer(units, units) == pytest.approx(fit.params_["cov"], rel=1e-5)


def test_a_mixture_in_two_columns(rng):
    x = np.concatenate([rng.normal([0, 50], [1, 10], (700, 2)), rng.normal([6, 0], [1, 10], (300, 2))])
    params = MMDEstimator("gaussian_mixture").fit(x).params_
    assert params["weights"] == pytest.approx([0.7, 0.3], abs=0.02)
    assert params["loc"] / [1, 10] == pytest.approx(np.array([[0, 5], [6, 0]]), abs=0.2)


@pytest.mark.parametrize("estimator", [MMDEstimator("gaussian"), MMDEstimator("cauchy"), IMLEEstimator("gaussian")])
@pytest.mark.parametrize(("factor", "shift"), [(1e-3, 0), (1e6, 0), (1, 1e7)])
def test_a_change_of_units_changes_the_answer_accordingly(rng, estimator, factor, shift):
    x = rng.normal(2, 1, 200)
    before, after = clone(estimator).fit(x), clone(estimator).fit(factor * x + shift)
    assert [(after.params_["loc"] - shift) / factor, after.params_["scale"] / factor] == pytest.approx(
        list(before.params_.values()), rel=1e-3
    )
    assert after.std_errors_.to_numpy() / factor == pytest.approx(before.std_errors_.to_numpy(), rel=1e-2)


def test_the_fit_stays_with_the_majority(rng):
    x = np.concatenate([rng.normal(0, 1, 130), rng.normal(30, 1, 70)])
    assert MMDEstimator(fixed={"scale": 1}, bandwidth=1).fit(x).params_ == pytest.approx(
        {"loc": 0, "scale": 1}, abs=0.25
    )


@pytest.mark.parametrize(("kernel", "fixed"), [("gaussian", None), ("laplace", {"scale": 1})])
@pytest.mark.slow
def test_standard_errors_are_the_spread_of_repeated_fits(rng, kernel, fixed):
    fits = [MMDEstimator(kernel=kernel, fixed=fixed).fit(rng.normal(2, 1, 200)).estimates() for _ in range(100)]
    spread, claimed = np.std([fit["estimate"] for fit in fits], 0), np.mean([fit["std_error"] for fit in fits], 0)
    assert claimed == pytest.approx(spread, rel=0.18)


def test_the_standard_error_has_the_published_efficiency(rng):
    fit = MMDEstimator(bandwidth=2, fixed={"scale": 1}).fit(rng.normal(size=200_000))
    assert 1 / (200_000 * fit.std_errors_["loc"] ** 2) == pytest.approx(0.91, abs=0.01)


def test_dependent_rows_widen_the_interval_by_their_long_run_variance(rng):
    x = signal.lfilter([1], [1, -0.5], rng.normal(size=50_000))
    errors = [MMDEstimator(bandwidth=10, dependent=dependent).fit(x).std_errors_["loc"] for dependent in (False, True)]
    assert errors[1] / errors[0] == pytest.approx(3**0.5, rel=0.06)


def test_goodness_of_fit(rng):
    assert MMDEstimator().fit(rng.normal(size=150)).goodness_of_fit(39).pvalue > 0.05
    assert MMDEstimator().fit(rng.exponential(size=150)).goodness_of_fit(39).pvalue == 1 / 40


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_simulator_is_fitted_from_a_distant_start_in_any_units(rng, unit):
    def simulate(params, noise):
        return params["shift"] + unit * ((params["sigma"] * noise[:, 0]).exp() + 0.1 * noise[:, 1])

    x = unit * (500 + rng.lognormal(0, 0.5, 2000) + rng.normal(0, 0.1, 2000))
    simulator = Simulator(simulate, {"shift": 0, "sigma": 1}, positive=["sigma"], noise_dim=2)
    assert_near(MMDEstimator(simulator).fit(x), {"shift": 500 * unit, "sigma": 0.5})


def test_imle_with_one_sample_is_least_squares_and_with_more_reaches_for_outliers(rng):
    x = np.append(rng.normal(2, 1, 190), [12] * 10)
    assert IMLEEstimator(pool_size=1, fixed={"scale": 1}).fit(x).params_["loc"] == pytest.approx(x.mean(), abs=0.01)
    assert IMLEEstimator().fit(x).params_["scale"] > 2 * MMDEstimator().fit(x).params_["scale"]


@pytest.mark.parametrize("model", ["gamma", "beta", "uniform", "pareto", "gaussian_mixture"])
def test_imle_fits_the_continuous_families(rng, model):
    x = TRUTHS[model][1].rvs(200, random_state=rng) if model in TRUTHS else rng.normal(rng.choice([0, 9], 200), 1)
    fit = IMLEEstimator(model).fit(x)
    pools = fit.sample(20_000, random_state=0).reshape(2000, 10)
    losses = [
        np.square(x[:, None, None] - moved).min(2).mean()
        for moved in (pools, pools + 0.3 * x.std(), pools - 0.3 * x.std())
    ]
    assert losses[0] == min(losses)
    assert (fit.std_errors_ > 0).all()


def test_scikit_learns_conventions(rng):
    x = rng.integers(20, size=60)
    estimator, original = MMDEstimator(fixed={"scale": 5}), x.copy()
    with pytest.raises(NotFittedError):
        estimator.summary()
    forms = x, list(x), x[:, None] * 1.0, torch.tensor(x), pd.Series(x, dtype="Int64"), pd.DataFrame({"n": x})
    assert len({clone(estimator).fit(form).params_["loc"] for form in forms}) == 1
    assert estimator.fit(x) is estimator
    assert np.array_equal(x, original)
    assert estimator.get_params()["fixed"] == {"scale": 5}
    assert pickle.loads(pickle.dumps(estimator)).summary() == estimator.summary()
    assert list(estimator.conf_int().columns) == ["lower", "upper"]
    assert estimator.conf_int().to_numpy() + 7 == pytest.approx(estimator.fit(x + 7).conf_int().to_numpy())
    assert estimator.score(x + 7) > estimator.score(x + 50)
    assert np.isfinite(cross_val_score(estimator, x, cv=3)).all()


@pytest.mark.parametrize(
    ("estimator", "x"),
    [
        (MMDEstimator(Simulator(lambda p, z: p["a"] + z, {"a": 1}, positive=["a"])), np.linspace(-3, 1, 50)),
        (MMDEstimator(fixed={"loc": 1e9}), np.arange(50.0)),
        (MMDEstimator(Simulator(lambda p, z: p["a"] + p["b"] + z, {"a": 0, "b": 0})), np.linspace(-2, 2, 50)),
    ],
)
def test_it_says_when_it_has_not_converged(estimator, x):
    with pytest.warns(ConvergenceWarning, match="not converged"):
        estimator.fit(x)
    assert not estimator.converged_
    assert "NO:" in estimator.summary()
    assert estimator.std_errors_.isna().all()


@pytest.mark.parametrize(
    ("estimator", "x", "message"),
    [
        (MMDEstimator(), [1, 2, np.nan, 4], "NaN or infinity, first row 2"),
        (MMDEstimator(), pd.Series([1, None, 3, 4], dtype="Int64"), "NaN"),
        (MMDEstimator(), [3] * 9, "the sample is constant"),
        (MMDEstimator(), pd.DataFrame({"a": range(9), "b": 1}), "column b is constant"),
        (MMDEstimator(), [1, 2], "too few rows"),
        (MMDEstimator(), np.eye(6), "too few rows"),
        (MMDEstimator(), [], "not be empty"),
        (MMDEstimator(), pd.DataFrame({"name": list("abcd")}), "column 'name' is not numeric"),
        (MMDEstimator("normal"), range(9), "there is no model 'normal'"),
        (MMDEstimator("cauchy"), np.eye(9)[:, :2], "models one column"),
        (MMDEstimator("gamma"), range(-9, 2), "outside the support"),
        (MMDEstimator("poisson"), np.arange(9) + 0.5, "outside the support"),
        (MMDEstimator("binomial"), range(9), "number of trials"),
        (MMDEstimator(fixed={"sigma": 1}), range(9), "parameters are loc, scale"),
        (MMDEstimator(fixed={"scale": -1}), range(9), "cannot fix scale at -1"),
        (MMDEstimator(fixed={"loc": 0, "scale": 1}), range(9), "nothing to fit"),
        (MMDEstimator(bandwidth=0), range(9), "positive number"),
        (MMDEstimator(kernel="box"), range(9), "no kernel 'box'"),
        (MMDEstimator(Simulator(lambda p, z: z.numpy(), {"a": 0})), range(9), "no gradient"),
        (IMLEEstimator("poisson"), range(9), "IMLE cannot fit"),
    ],
)
def test_bad_input_is_named(estimator, x, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(x)
