"""Times `MMDEstimator.fit` beside the regmmd package, with the solver settings of its README.

python benchmarks/mmd_speed.py [--sizes 200 20000]
"""

import warnings
from functools import partial

import numpy as np
import regmmd
from measure import CPU, command_line, describe, measure, sized, verdict

from imle.stats import MMDEstimator

SOLVER = {"burnin": sized(500, 2), "n_step": sized(1000, 2), "stepsize": 1.0, "epsilon": 1e-4}
RNG = np.random.default_rng(0)
# our model, what it holds fixed, regmmd's model and constant, the data, and the target ratio
CASES = [
    ("gaussian", {}, "gaussian", None, RNG.normal(2, 1, 200), 100),
    ("gaussian", {}, "gaussian", None, RNG.normal(2, 1, 2000), 100),
    ("gaussian", {"scale": 1}, "gaussian-loc", 1.0, RNG.normal(2, 1, 20_000), 50),
    ("cauchy", {"scale": 1}, "cauchy", None, RNG.standard_cauchy(200), 2),
    ("uniform", {}, "continuous-uniform-lower-upper", None, RNG.uniform(1, 3, 200), 2),
    ("gamma", {}, "gamma", None, RNG.gamma(2, 1, 200), 2),
    ("gamma", {"shape": 2}, "gamma-rate", 2.0, RNG.gamma(2, 1, 200), 2),
    ("beta", {}, "beta", None, RNG.beta(2, 3, 200), 2),
    ("pareto", {"scale": 1}, "pareto", None, 1 + RNG.pareto(3, 200), 2),
    ("poisson", {}, "poisson", None, RNG.poisson(4, 200), 2),
    ("binomial", {"trials": 10}, "binomial", 10, RNG.binomial(10, 0.3, 200), 2),
    ("geometric", {}, "geometric", None, RNG.geometric(0.3, 200) - 1, 2),
]


def peer_fit(model, constant, x):
    start = np.array([2.0, 1.0]) if model == "gamma" else 0.3 if model == "binomial" else None  # it finds none
    x = x + (model == "geometric")  # it counts trials, not failures
    with warnings.catch_warnings(action="ignore"):
        return regmmd.MMDEstimator(model, start, constant, solver=SOLVER, random_state=0).fit(x.astype(float))


parser = command_line(__doc__)
parser.add_argument("--sizes", type=int, nargs="+", default=sized([200, 2000, 20_000, 10**6], [200, 10**6]))
sizes = parser.parse_args().sizes

print(describe(CPU))
print("\n| Model | Fixed | n | imle, ms | regmmd, ms | Ratio | Target |\n|---|---|---|---|---|---|---|")
for model, fixed, peer_model, constant, x, target in (case for case in CASES if len(case[4]) in sizes):
    ours = measure(partial(MMDEstimator(model, fixed=fixed).fit, x), CPU, budget=0.3).seconds
    try:
        peer = measure(partial(peer_fit, peer_model, constant, x), CPU, budget=0.6, least=1).seconds
        comparison = f"{peer * 1e3:,.0f} | {peer / ours:,.1f} | {target} {verdict(peer / ours >= target)}"
    except Exception as error:
        comparison = f"raises {type(error).__name__} | | {target}"
    print(f"| {model} | {', '.join(fixed)} | {len(x):,} | {ours * 1e3:.3g} | {comparison} |", flush=True)

print()
for x in [RNG.normal(size=sized(10**6, 99)), RNG.normal(size=(sized(10**6, 99), 2))] * (10**6 in sizes):
    million = measure(lambda: MMDEstimator().fit(x).conf_int(), CPU, 0, 1)  # noqa: B023
    is_met = million.seconds < 10 and million.megabytes < 1000
    print(f"Gaussian rows {x.shape}, with intervals: {million.seconds:.1f} s, {million.megabytes:.0f} MB", end=" ")
    print(f"(10 s and 1 GB: {verdict(is_met)})")
