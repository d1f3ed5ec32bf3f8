"""Seconds for each public function, on a small table and on one ten times the usual size. Each is timed once.

python benchmarks/functions.py [--only Copula Predictor]
"""

import time
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
from measure import command_line, sized

import imle
from imle import stats

SIZES = sized((200, 20_000), (60,))
FAMILIES = ["gaussian", "student", "gamma", "beta", "g_and_k", "poisson"]


@cache
def table(n):
    rng = np.random.default_rng(n)
    rows = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n), "site": rng.choice([*"pqr"], n)})
    eta = 1 + 0.5 * rows["a"]
    return rows.assign(
        real=eta + rng.normal(size=n) + 10 * (rng.random(n) < 0.05),
        positive=rng.gamma(5, np.exp(eta) / 5),
        share=rng.beta(3 * np.exp(eta), 8),
        count=rng.poisson(np.exp(eta)),
        label=rng.random(n) < 1 / (1 + np.exp(-eta)),
    )


def column(n, model):
    kinds = {"gamma": "positive", "beta": "share", "poisson": "count", "negative_binomial": "count"}
    return table(n)[kinds.get(model, "real")]


def covariates(n):
    return table(n)[["a", "b", "site"]]


def family(kind, model, n):
    return kind(model).fit(column(n, model)).summary()


def regression(model, n, **settings):
    return stats.MMDRegressor(model, **settings).fit(covariates(n), column(n, model)).summary()


def copula(model, n):
    return stats.MMDCopula(model).fit(table(n)[["a", "real"]]).summary()


def simulate(params, n, rng):
    return rng.poisson(params["rate"], n)


@cache
def fitted(kind, n):
    if kind is imle.Synthesizer:
        return kind().fit(table(n))
    if kind is imle.Policy:
        steps = table(n)[["a", "b", "real"]].assign(episode=np.arange(n) // 20)
        return kind(max_epochs=kind().max_epochs // 10).fit(steps, "real")
    return kind().fit(*([table(n)["real"]] if kind is stats.MMDEstimator else [covariates(n), table(n)["real"]]))


CALLS = {
    **{f"MMDEstimator, {model}": partial(family, stats.MMDEstimator, model) for model in FAMILIES},
    "MMDEstimator, a mixture": partial(family, stats.MMDEstimator, stats.GaussianMixture(2)),
    "MMDEstimator, a black box": lambda n: (
        stats.MMDEstimator(stats.BlackBox(simulate, {"rate": (0.1, 20)})).fit(table(n)["count"]).summary()
    ),
    "goodness_of_fit": lambda n: fitted(stats.MMDEstimator, n).goodness_of_fit(),
    "compare_families": lambda n: stats.compare_families(table(n)["positive"], ["lognormal", "weibull", "gamma"]),
    "mmd_test": lambda n: stats.mmd_test(table(n)["a"], table(n)["b"]),
    **{
        kind.__name__: partial(family, kind, "gaussian")
        for kind in (
            *(stats.MMDBayes, stats.MMDPosteriorBootstrap, stats.IMLEEstimator),
            *(stats.KSEstimator, stats.YatracosEstimator, stats.RhoEstimator),
        )
    },
    **{
        f"MMDRegressor, {model}": partial(regression, model)
        for model in ("linear", "poisson", "negative_binomial", "gamma", "beta")
    },
    "MMDRegressor, over pairs": partial(regression, "linear", estimator="hat"),
    "predict_interval": lambda n: fitted(stats.MMDRegressor, n).predict_interval(covariates(n)),
    "MMDClassifier": lambda n: stats.MMDClassifier().fit(covariates(n), table(n)["label"]).summary(),
    **{f"MMDCopula, {model}": partial(copula, model) for model in ("gaussian", "clayton", "joe", "student")},
    "Synthesizer.fit": partial(fitted, imle.Synthesizer),
    "Synthesizer.sample": lambda n: fitted(imle.Synthesizer, n).sample(n),
    "Predictor.fit": partial(fitted, imle.Predictor),
    "Predictor.predict": lambda n: fitted(imle.Predictor, n).predict(covariates(n)),
    "Predictor.predict_quantiles": lambda n: fitted(imle.Predictor, n).predict_quantiles(covariates(n), [0.05, 0.95]),
    "Policy.fit, for a tenth of its epochs": partial(fitted, imle.Policy),
    "Policy.plan, 1,000 times": lambda n: [fitted(imle.Policy, n).plan(np.zeros((2, 2))) for _ in range(1000)],
}

parser = command_line(__doc__)
parser.add_argument("--only", nargs="+", default=sized([""], ["linear", "mmd_test"]), help="parts of the calls' names")
chosen = parser.parse_args().only
warnings.simplefilter("ignore")
regression("linear", SIZES[0])  # loads what the first call would
print("| Call, with its summary |", " | ".join(f"{n:,} rows" for n in SIZES), "|\n" + "|---" * (1 + len(SIZES)) + "|")
for name, call in CALLS.items():
    if any(part in name for part in chosen):
        cells = []
        for n in SIZES:
            table(n)
            started = time.perf_counter()
            call(n)
            cells.append(f"{time.perf_counter() - started:.2g}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
