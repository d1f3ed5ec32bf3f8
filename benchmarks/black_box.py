"""Fits of simulators that have no gradient, with default settings and n = 1,000.

python benchmarks/black_box.py [--parts coverage families peers] [--runs 200]

`peers` needs `pip install pyabc sbi`. Both get a uniform prior on the bounds, and as summaries nine quantiles and the
mean of each column, with the first autocorrelations of a series.
"""

import io
import logging
import multiprocessing
import tempfile
import time
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import torch
from measure import command_line, sized
from simulators import PROBLEMS

from imle.stats import BlackBox, MMDEstimator

ROWS, OUTLIERS = sized(1000, 50), 0.05
PEER_SIMULATIONS = sized(6000, 200)  # ten times ours


def ours(problem, x, seed):
    model, settings = BlackBox(problem.simulate, problem.bounds), sized({}, {"simulations": 60})
    fit = MMDEstimator(model, lags=problem.lags, summaries=problem.summaries, random_state=seed, **settings).fit(x)
    return fit.estimates().to_numpy().T


def built_in(problem, x, seed):
    return MMDEstimator("g_and_k", random_state=seed).fit(x).estimates().to_numpy().T


def summaries(problem, rows):
    rows = (problem.summaries or np.asarray)(rows).reshape(len(rows), -1)
    related = [np.corrcoef(rows[lag:, 0], rows[:-lag, 0])[0, 1] for lag in range(1, 1 + problem.lags)]
    return np.nan_to_num(np.r_[np.quantile(rows, np.linspace(0.1, 0.9, 9), axis=0).ravel(), rows.mean(0), related])


def smc(problem, x, seed):
    import pyabc

    logging.getLogger("ABC").setLevel("ERROR")
    np.random.seed(seed)  # noqa: NPY002
    rng = np.random.default_rng(seed)
    prior = pyabc.Distribution(
        **{name: pyabc.RV("uniform", low, high - low) for name, (low, high) in problem.bounds.items()}
    )
    abc = pyabc.ABCSMC(
        lambda params: {"s": summaries(problem, problem.simulate(params, ROWS, rng))},
        prior,
        pyabc.AdaptivePNormDistance(p=1, scale_function=pyabc.distance.mad),
        population_size=sized(200, 20),
        sampler=pyabc.SingleCoreSampler(),
    )
    abc.new("sqlite://", {"s": summaries(problem, x)})
    draws, weights = abc.run(max_total_nr_simulations=PEER_SIMULATIONS).get_distribution()
    return [weights @ draws[[*problem.bounds]].to_numpy()]


@cache
def trained(name):
    """One network serves all data sets of a model."""
    from sbi.inference import NPE
    from sbi.utils import BoxUniform

    torch.manual_seed(0)
    problem, started, rng = PROBLEMS[name], time.process_time(), np.random.default_rng(0)
    params = (prior := BoxUniform(*torch.tensor([*problem.bounds.values()]).float().T)).sample([PEER_SIMULATIONS])
    drawn = (problem.simulate(dict(zip(problem.bounds, own, strict=True)), ROWS, rng) for own in params.tolist())
    found = torch.tensor(np.array([summaries(problem, rows) for rows in drawn])).float()
    network = NPE(prior, show_progress_bars=False).append_simulations(params, found).train()
    return network, prior, time.process_time() - started


def neural(problem, x, seed):
    network, prior, _ = trained(next(name for name, known in PROBLEMS.items() if known is problem))
    draws = network.sample([2000], torch.tensor(summaries(problem, x)).float()[None]).detach()[:, 0]
    return [draws.clamp(prior.low, prior.high).median(0).values.numpy()]


def once(method, name, outliers, seed):
    problem, started, quiet = PROBLEMS[name], time.process_time(), io.StringIO()
    x = problem.data(ROWS, outliers, np.random.default_rng([seed, 7]))
    with redirect_stdout(quiet), redirect_stderr(quiet), warnings.catch_warnings(action="ignore"), chdir(scratch):
        found = method(problem, x, seed)  # sbi writes its logs where it stands
    return found, trained(name)[2] if method is neural else time.process_time() - started


def row(method, name, outliers, runs):
    found, seconds = zip(*pool.map(partial(once, method, name, outliers), range(1000, 1000 + runs)), strict=True)
    (estimates, *others), truth = np.array(found).transpose(1, 0, 2), np.array([*PROBLEMS[name].truth.values()])
    cells = [
        name,
        method.__name__,
        f"{outliers:.0%}",
        runs,
        ", ".join(map("{:.2g}".format, np.square(estimates - truth).mean(0) ** 0.5)),
    ]
    covered = ((others[1] <= truth) & (truth <= others[2])).mean(0) if others else []
    cells += [
        ", ".join(map("{:.0%}".format, covered)),
        np.isnan(others[0][:, 0]).sum() if others else "",
        f"{np.median(seconds):.1f}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


parser = command_line(__doc__)
parser.add_argument("--parts", nargs="+", default=sized(["coverage", "families", "peers"], ["toy"]))
parser.add_argument("--runs", type=int, default=sized(200, 1))
parser.add_argument("--peer-runs", type=int, default=sized(8, 1))
parser.add_argument("--models", nargs="+", default=["negative_binomial", "queue", "ricker", "epidemic"])
arguments = parser.parse_args()
peers = [method for method, package in ((smc, "pyabc"), (neural, "sbi")) if find_spec(package)]
parts = {
    "coverage": [(ours, name, share, arguments.runs) for name in arguments.models for share in (0, OUTLIERS)],
    "families": [(method, "g_and_k", 0, arguments.runs) for method in (ours, built_in)]
    + [(ours, "five_counts", 0, arguments.runs // 5)],
    "peers": [
        (method, name, share, arguments.peer_runs)
        for name in arguments.models
        for share in (0, OUTLIERS)
        for method in (ours, *peers)
    ],
    "toy": [(method, "negative_binomial", OUTLIERS, 1) for method in (ours, *peers)],
}
torch.set_num_threads(1)
print("| Model | Method | Outliers | Runs | RMSE | Cover of 95% | Not converged | CPU seconds |\n" + "|---" * 8 + "|")
with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("fork").Pool() as pool:
    for part in arguments.parts:
        for settings in parts[part]:
            row(*settings)
