"""Times `MMDRegressor` and `MMDClassifier` beside regmmd and scikit-learn's robust regressors, with their errors.

python benchmarks/regression.py [--parts sklearn regmmd million]
"""

import warnings
from functools import partial

import numpy as np
import regmmd
from measure import CPU, command_line, describe, measure, sized, verdict
from sklearn.linear_model import HuberRegressor, LinearRegression, RANSACRegressor, TheilSenRegressor

from imle.stats import MMDClassifier, MMDRegressor

SLOPES = np.array([1.0, -2, 3])
SOLVER = {"burnin": sized(500, 2), "n_step": sized(1000, 2), "stepsize": 1.0, "epsilon": 1e-4}
METHODS = {
    "MMD, θ̃": MMDRegressor,
    "MMD, θ̂": partial(MMDRegressor, estimator="hat"),
    "Least squares": LinearRegression,
    "Huber": HuberRegressor,
    "RANSAC": partial(RANSACRegressor, random_state=0),
    "Theil-Sen": partial(TheilSenRegressor, random_state=0),
}


def draw(n, spoilt="", seed=0):
    """A tenth of the responses, or of the first covariate, may be moved by +10."""
    rng, n = np.random.default_rng(seed), sized(n, 30)
    x = rng.normal(size=(n, 3))
    y = x @ SLOPES + rng.normal(size=n)
    if spoilt:
        (y if spoilt == "y" else x[:, 0])[: n // 10] += 10
    return x, y


def error(fit):
    fit = getattr(fit, "estimator_", fit)
    return np.abs(np.append(fit.coef_ - SLOPES, fit.intercept_)).max()


def beside_sklearn():
    print("\nThe largest error of a coefficient at n = 2,000, as the mean of 10 runs; and milliseconds.\n")
    print("| Method | Clean | Outliers in y | Leverage | n = 2,000 | n = 100,000 |\n|---|---|---|---|---|---|")
    for name, method in METHODS.items():
        errors = [
            np.mean([error(method().fit(*draw(2000, kind, s))) for s in range(sized(10, 1))]) for kind in ("", "y", "x")
        ]
        times = [measure(partial(method().fit, *draw(n, "y")), CPU, 0.3, 1).seconds * 1e3 for n in (2000, 100_000)]
        print("|", " | ".join([name, *map("{:.3f}".format, errors), *map("{:,.0f}".format, times)]), "|", flush=True)


def beside_regmmd():
    x, y = draw(20_000, "y")
    print("\n| n = 20,000 | imle, s | regmmd, s | Ratio | imle, MB | regmmd, MB | 20x, a tenth |\n" + "|---" * 7 + "|")
    for name, ours, model, response, bandwidth in (
        ("Linear, θ̃", MMDRegressor(), "linear-gaussian", y, 0),
        ("Linear, θ̂", MMDRegressor(estimator="hat"), "linear-gaussian", y, "auto"),
        ("Logistic, θ̃", MMDClassifier(), "logistic", 1.0 * (y > 0), 0),
    ):
        ours.fit(x[-200:], response[-200:])
        own = measure(partial(ours.fit, x, response), CPU)
        has_intercept = model != "logistic"  # with one, it raises an IndexError
        peer = regmmd.MMDRegressor(model, has_intercept, bandwidth_X=bandwidth, solver=SOLVER, random_state=0)
        peer = measure(partial(peer.fit, x.copy(), response.copy()), CPU, 0, 1)
        is_met = peer.seconds >= 20 * own.seconds and peer.megabytes >= 10 * own.megabytes
        print(f"| {name} | {own.seconds:.2f} | {peer.seconds:.1f} | {peer.seconds / own.seconds:.0f} |", end=" ")
        print(f"{own.megabytes:,.0f} | {peer.megabytes:,.0f} | {verdict(is_met)} |", flush=True)


def million():
    rng, n = np.random.default_rng(0), sized(10**6, 200)
    x = rng.normal(size=(n, 20))
    y = x.sum(1) + rng.normal(size=n) + 10 * (rng.random(n) < 0.1)
    fit = measure(partial(MMDRegressor().fit, x, y), CPU, 0, 1)
    print(f"\n10⁶ x 20: {fit.seconds:.1f} s ({verdict(fit.seconds < 60)}), {fit.megabytes:,.0f} MB,", end=" ")
    print(f"largest error {np.abs(fit.result.coef_ - 1).max():.4f}")


PARTS = {"sklearn": beside_sklearn, "million": million, "regmmd": beside_regmmd}
parser = command_line(__doc__)
parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
print(describe(CPU))
warnings.simplefilter("ignore")
for part in parser.parse_args().parts:
    PARTS[part]()
