import numpy as np
import pytest
import torch
from joblib import parallel_config
from scipy import signal
from sklearn.exceptions import ConvergenceWarning

from imle.errors import UserError
from imle.stats import BlackBox, MMDBayes, MMDEstimator, MMDPosteriorBootstrap, Simulator

pytestmark = pytest.mark.filterwarnings("error")
BOUNDS = {"loc": (-300, 300), "scale": (0.1, 50)}
X = np.random.default_rng(1).normal(2, 3, 400)


def normal(params, n, rng):
    return rng.normal(params["loc"], params["scale"], n)


def autoregressive(params, n, rng):
    return signal.lfilter([params["noise"]], [1, -params["phi"]], rng.normal(size=n + 50))[50:]


AR = BlackBox(autoregressive, {"phi": (0, 0.95), "noise": (0.2, 3)})


def in_torch(params, noise):
    weights = params["phi"].clamp(-0.99, 0.99) ** torch.arange(noise.shape[1])
    return params["noise"] * noise @ weights


def test_it_nears_maximum_likelihood_from_wide_bounds_despite_outliers():
    fit = MMDEstimator(BlackBox(normal, BOUNDS)).fit(np.r_[X, [40] * 40])
    assert [*fit.params_.values()] == pytest.approx([X.mean(), X.std()], abs=0.1)
    assert fit.std_errors_.tolist() == pytest.approx([3 / 400**0.5, 3 / 800**0.5], rel=0.3)
    assert fit.outlier_share_ == pytest.approx(1 / 11, abs=0.02)
    assert fit.sample(2000, 0).std() == pytest.approx(X.std(), rel=0.1)


@pytest.mark.parametrize("kind", [MMDEstimator, MMDPosteriorBootstrap, MMDBayes])
def test_everything_comes_from_the_same_simulations(kind):
    def counted(params, n, rng):
        sizes.append(n)
        return normal(params, n, rng)

    sizes, settings = [], {} if kind is MMDEstimator else {"draws": 60}
    fit = kind(BlackBox(counted, BOUNDS), fixed={"scale": 3}, simulations=200, kernel="cauchy", **settings).fit(X)
    assert fit.std_errors_["loc"] == pytest.approx(0.15, rel=0.3)
    assert fit.goodness_of_fit().pvalue > 0.02
    assert fit.plot_simulations().axes
    assert sizes == [400] * 200


def test_a_model_of_another_shape_converges_and_is_rejected():
    x = np.random.default_rng(0).laplace(size=600)
    assert MMDEstimator(BlackBox(normal, BOUNDS), simulations=300).fit(x).goodness_of_fit().pvalue < 0.02


def test_lags_tell_apart_what_the_marginal_cannot():
    x = autoregressive({"phi": 0.6, "noise": 1}, 800, np.random.default_rng(0))
    fit = MMDEstimator(AR, lags=1).fit(x)
    assert [*fit.params_.values()] == pytest.approx([0.6, 1], abs=0.07)
    assert fit.std_errors_.tolist() == pytest.approx([0.8 / 800**0.5, 1600**-0.5], rel=0.3)
    for model in AR, Simulator(in_torch, {"phi": 0.3, "noise": 1}, noise_dim=20):
        with pytest.warns(ConvergenceWarning, match="do not determine phi and noise apart"):
            assert MMDEstimator(model).fit(x).std_errors_.isna().all()


@pytest.mark.parametrize("has_gradient", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_many_short_series_and_their_summaries(has_gradient):
    def walks(params, noise):
        return (params["drift"] + params["step"] * noise).cumsum(1)[..., None]

    x = (0.5 + 2 * np.random.default_rng(0).normal(size=(150, 6))).cumsum(1)[..., None]
    model = BlackBox(
        lambda params, n, rng: walks(params, rng.normal(size=(n, 6))), {"drift": (-3, 3), "step": (0.5, 5)}
    )
    if has_gradient:
        model = Simulator(walks, {"drift": 0, "step": 1}, ["step"], 6)
    fit = MMDEstimator(model, lags=1, simulations=300, summaries=lambda rows: rows[:, 1:] - rows[:, :-1]).fit(x)
    steps = np.diff(x, axis=1)
    assert [*fit.params_.values()] == pytest.approx([steps.mean(), steps.std()], abs=0.12)
    assert fit.std_errors_["drift"] == pytest.approx(2 / 750**0.5, rel=0.4)
    assert fit.sample(4).shape == (4, 6, 1)


@pytest.mark.slow
def test_one_series_of_a_differentiable_simulator():
    def moving_average(params, noise):
        return noise[:, 0] + params["theta"] * noise[:, 0].roll(1)

    x = signal.lfilter([1, -0.5], [1], np.random.default_rng(0).normal(size=300))
    fit = MMDEstimator(Simulator(moving_average, {"theta": 0.1}), lags=1).fit(x)
    assert abs(fit.params_["theta"] + 0.5) < 2.5 * fit.std_errors_["theta"] < 0.4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_one_seed_gives_one_answer_in_processes_and_on_a_cluster():
    from distributed import Client

    def fitted(**settings):
        model = BlackBox(lambda params, n, rng: rng.normal(params["loc"], 3, n), {"loc": (-9, 9)})
        return MMDEstimator(model, simulations=80, **settings).fit(X).params_

    assert fitted(n_jobs=2) == (alone := fitted()) != fitted(random_state=1)
    with (
        Client(n_workers=2, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None),
        parallel_config("dask"),
    ):
        assert fitted(n_jobs=-1) == alone


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda n: 1 / 0, "raised ZeroDivisionError"),
        (lambda n: [np.nan] * n, "gave NaN"),
        (lambda n: [1, 2], r"shape \(2,\)"),
    ],
)
def test_a_few_failures_are_named_and_do_not_end_it(fault, message):
    def fitted(fails):
        model = BlackBox(lambda params, n, rng: fault(n) if fails(params, rng) else normal(params, n, rng), BOUNDS)
        return MMDEstimator(model, fixed={"scale": 3}, simulations=150).fit(X)

    with pytest.warns(UserWarning, match=rf"simulations failed. With loc = \S+, scale = 3, it.*{message}"):
        fit = fitted(lambda params, rng: params["loc"] > 100 or rng.random() < 0.03)
    assert fit.params_["loc"] == pytest.approx(X.mean(), abs=0.15)
    assert max(params["loc"] for params, _ in fit.failures_) > 100
    with pytest.raises(UserError, match=f"24 of 24 simulations failed.*{message}"):
        fitted(lambda *_: True)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        (BOUNDS | {"scale": (0.5, 2.5)}, "scale is at its bound, 2.5"),
        (BOUNDS | {"loc": (100, 200), "scale": (1, 2)}, "no parameters within the bounds simulate data like these"),
        (BOUNDS | {"unused": (0, 1)}, "do not determine unused within"),
    ],
)
def test_a_verdict_names_its_parameter(bounds, message):
    with pytest.warns(ConvergenceWarning, match=message):
        fit = MMDEstimator(BlackBox(normal, bounds), simulations=400).fit(X)
    assert fit.std_errors_.isna().all()


def ricker(params, noise):
    size = torch.ones(len(noise), dtype=noise.dtype)
    for shock in noise.T:
        size = size * (params["log_r"] - size + params["sigma"] * shock).exp()
    return size


@pytest.mark.parametrize("steps", [10, 40])
def test_a_chaotic_gradient_is_named(steps):
    x = ricker({"log_r": 3.8, "sigma": 0.3}, torch.randn(300, steps, dtype=torch.float64))
    with pytest.warns(ConvergenceWarning, match="misleads.*fit it as a BlackBox"):
        MMDEstimator(Simulator(ricker, {"log_r": 3.5, "sigma": 0.5}, ["sigma"], steps)).fit(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p, z: p["a"] + 3 * z[:, 0] + 5 * (z[:, 1] < p["b"]), "gradient in b is missing"),
        (lambda p, z: p["a"] + (p["b"].exp() * z[:, 0]).round(), "gradient in b is missing"),
        (lambda p, z: p["a"] + (0.1 * p["b"] + p["b"].detach()).exp() * z[:, 0], "gradient in b misleads"),
    ],
)
def test_a_gradient_that_leaves_something_out_is_named(function, message):
    with pytest.warns(ConvergenceWarning, match=message):
        MMDEstimator(Simulator(function, {"a": 0, "b": 0.5}, noise_dim=2)).fit(X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MMDEstimator(BlackBox(normal, {"loc": (1, 0)})), "bounds of loc must be two finite numbers"),
        (lambda: MMDEstimator(BlackBox(normal, BOUNDS), simulations=9), "at least 60"),
        (lambda: MMDEstimator(AR, lags=400), "more than lags=400 steps"),
        (lambda: MMDEstimator(AR, summaries=np.mean), "a row for each"),
        (lambda: MMDEstimator(lags=1), "for a simulator"),
        (lambda: MMDEstimator(normal), "wrap your function: BlackBox"),
        (lambda: MMDEstimator(Simulator(lambda p, z: p["a"].numpy() + z, {"a": 0})), "fit it as a BlackBox"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(UserError, match=message):
        make().fit(X)
