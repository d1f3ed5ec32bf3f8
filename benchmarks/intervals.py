"""How often 95% intervals cover the truth, for every regression and family, with default settings.

python benchmarks/intervals.py [--runs 200] [--models linear gamma …]

A cell has the least and the greatest coverage of any parameter, among the fits that converged, and the share of the
others if there are any. A tenth of the rows may be outliers: responses far from the rest, or labels that are flipped.
"""

import multiprocessing
import warnings
from functools import partial
from itertools import product

import numpy as np
import torch
from measure import command_line, sized
from scipy import stats
from scipy.special import expit

from imle.stats import MMDClassifier, MMDEstimator, MMDRegressor

SLOPES = np.array([0.5, -0.3, 0.0])
# The model, its intercept and other parameter, its responses given η, and what an outlier has in their place.
REGRESSIONS = {
    "linear": ("linear", 1, [1], lambda eta: stats.norm(eta), lambda y: y + 10),
    "poisson": ("poisson", 2, [], lambda eta: stats.poisson(np.exp(eta)), lambda y: 10 * y + 50),
    "negative_binomial": (
        *("negative_binomial", 3, [5]),
        lambda eta: stats.nbinom(5, 5 / (5 + np.exp(eta))),
        lambda y: 10 * y + 200,
    ),
    "gamma": ("gamma", 1, [5], lambda eta: stats.gamma(5, scale=np.exp(eta) / 5), lambda y: 100 * y),
    "beta": ("beta", -1, [30], lambda eta: stats.beta(30 * expit(eta), 30 * expit(-eta)), lambda y: 1 - y / 50),
    "binomial": ("binomial", -1, [], lambda eta: stats.binom(40, expit(eta)), lambda y: 0 * y + 40),
    "logistic": ("logistic", 0, [], lambda eta: stats.bernoulli(expit(eta)), lambda y: 1 - y),
}
DESIGNS = {
    "": (),
    ", 9 columns": ("linear",),
    ", categories of 1, 2 and 3 rows": ("linear", "poisson", "gamma", "logistic"),
}
FAMILIES = {
    "gaussian": ([2, 3], stats.norm(2, 3)),
    "cauchy": ([2, 3], stats.cauchy(2, 3)),
    "student": ([2, 3, 4], stats.t(4, 2, 3)),
    "uniform": ([1, 4], stats.uniform(1, 3)),
    "exponential": ([2], stats.expon(scale=0.5)),
    "gamma": ([3, 2], stats.gamma(3, scale=0.5)),
    "lognormal": ([1, 0.5], stats.lognorm(0.5, scale=np.e)),
    "weibull": ([1.5, 3], stats.weibull_min(1.5, scale=3)),
    "beta": ([2, 5], stats.beta(2, 5)),
    "pareto": ([2, 3], stats.pareto(3, scale=2)),
    "g_and_k": ([3, 1, 1, 0.5], stats.norm()),
    "spike": ([7], stats.dgamma(0.5, 7)),
    "gaussian_mixture": ([0.4, 0.6, 0, 6, 1, 1], stats.norm()),
    "poisson": ([6], stats.poisson(6)),
    "negative_binomial": ([8, 3], stats.nbinom(3, 3 / 11)),
    "binomial": ([0.3], stats.binom(20, 0.3)),
    "geometric": ([0.2], stats.geom(0.2, loc=-1)),
}


def regression(name, design, n, is_spoilt, rng):
    model, intercept, others, law, spoil = REGRESSIONS[name]
    x, slopes = rng.normal(size=(n, 3)), SLOPES
    if "columns" in design:
        x, slopes = rng.normal(size=(n, 9)), np.resize(SLOPES, 9)
    elif design:
        rare = np.r_[np.zeros(n - 6), 1, 2, 2, 3, 3, 3]
        x, slopes = np.c_[x[:, :1], rare[:, None] == [1, 2, 3]], [0.5, 0.5, -0.5, 0.5]
    y = law(intercept + x @ slopes).rvs(random_state=rng)
    y[: n // 10] = spoil(y[: n // 10]) if is_spoilt else y[: n // 10]
    estimator = MMDClassifier() if model == "logistic" else MMDRegressor(model)
    return estimator.fit(x, y, **({"trials": 40} if model == "binomial" else {})), [intercept, *slopes, *others]


def family(name, n, is_spoilt, rng):
    truth, law = FAMILIES[name]
    x = law.rvs(n, random_state=rng).astype(float)
    if name == "g_and_k":
        x = 3 + (1 + 0.8 * np.tanh(x / 2)) * (1 + x**2) ** 0.5 * x
    x += 6 * (rng.random(n) < 0.6) * (name == "gaussian_mixture")
    x[: n // 10] += np.round(20 * stats.iqr(x) + 1) * is_spoilt
    return MMDEstimator(name, fixed={"trials": 20} if name == "binomial" else None).fit(x), truth


def covers(case, n, is_spoilt, seed):
    with warnings.catch_warnings(action="ignore"):
        fit, truth = case(n, is_spoilt, np.random.default_rng([seed, n, is_spoilt]))
    lower, upper = fit.conf_int().to_numpy()[: len(truth)].T
    return np.where(fit.converged_, (lower <= truth) & (truth <= upper), np.nan)


def cell(found):
    failed = np.isnan(found[:, 0])
    shares = 100 * found[~failed].sum(0) / max(1, (~failed).sum())
    span = " to ".join(dict.fromkeys(f"{share:.0f}" for share in (shares.min(), shares.max())))
    return span + f" ({100 * failed.mean():.0f} not)" * bool(failed.mean() >= 0.005)


parser = command_line(__doc__)
parser.add_argument("--runs", type=int, default=sized(200, 1))
parser.add_argument("--models", nargs="+", default=sized([""], ["linear", "gaussian"]), help="starts of rows' names")
parser.add_argument("--first-seed", type=int, default=10_000, help="tune on others than the default")
arguments = parser.parse_args()
cases = {
    f"{name} regression{design}": partial(regression, name, design)
    for name, (design, names) in product(REGRESSIONS, DESIGNS.items())
    if name in names or not design
} | {f"{name} family": partial(family, name) for name in FAMILIES}

torch.set_num_threads(1)
print("| Model | n = 30 | With outliers | n = 200 | With outliers |\n|---|---|---|---|---|")
with multiprocessing.get_context("fork").Pool() as pool:
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.runs)
    for name in (name for name in cases if name.startswith(tuple(arguments.models))):
        settings = product((30, 200), (False, True))
        found = (np.array(pool.map(partial(covers, cases[name], *setting), seeds)) for setting in settings)
        print(f"| {name} | {' | '.join(map(cell, found))} |", flush=True)
