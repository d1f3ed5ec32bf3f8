"""`Predictor` beside boosted quantile trees, engression, NGBoost and Treeffuser, over five splits of each table.

python benchmarks/predictions.py TABLE.csv … [--rows 300] [--methods imle trees]

The last column is the target, and all are numbers. Peers that are not installed are left out. The CRPS is twice the
mean pinball loss at 20 even levels, on up to 500 of the fifth of the rows that a split holds out.
"""

import contextlib
import importlib.util
import io
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import CPU, command_line, describe, sized, verdict
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, train_test_split

from imle import Predictor

SCORED = 500  # rows of a split, since Treeffuser takes a second for every seven
LEVELS, DRAWS = np.sort(np.r_[0.05, 0.95, (np.arange(20) + 0.5) / 20]), 200
IS_END = np.isin(LEVELS, [0.05, 0.95])


# Each fits, and returns a function from inputs to quantiles (rows, levels).


def imle(x, y):
    predictor = Predictor(**sized({}, {"max_epochs": 1})).fit(x, y)
    return lambda new: predictor.predict_quantiles(new, LEVELS)


def trees(x, y):
    models = [
        HistGradientBoostingRegressor(loss="quantile", quantile=level, max_iter=sized(300, 1), random_state=0).fit(x, y)
        for level in LEVELS
    ]
    return lambda new: np.sort([model.predict(new) for model in models], 0).T


def engression(x, y):
    from engression import engression

    torch.manual_seed(0)
    # Its default rate, 0.0001, is far from converged after its 500 steps.
    model = engression(torch.tensor(x).float(), torch.tensor(y).float()[:, None], lr=0.01, verbose=False)
    return lambda new: np.quantile(model.sample(torch.tensor(new).float(), DRAWS)[:, 0].numpy(), LEVELS, axis=1).T


def ngboost(x, y):
    from ngboost import NGBRegressor

    x, x_held, y, y_held = train_test_split(x, y, test_size=0.1, random_state=0)
    model = NGBRegressor(n_estimators=2000, verbose=False, random_state=0)
    model.fit(x, y, x_held, y_held, early_stopping_rounds=50)
    return lambda new: model.pred_dist(new, model.best_val_loss_itr + 1).dist.ppf(LEVELS[:, None]).T


def treeffuser(x, y):
    from treeffuser import Treeffuser

    model = Treeffuser(seed=0).fit(x.astype(np.float32), y.astype(np.float32))
    return lambda new: np.quantile(model.sample(new.astype(np.float32), DRAWS, seed=0), LEVELS, axis=0).T


def scores(method, x, y, train, test):
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        started = time.perf_counter()
        predict = method(x[train], y[train])
        fitted = time.perf_counter()
        errors = y[test, None] - predict(x[test])
    pinball, (low, high) = np.maximum(LEVELS * errors, (LEVELS - 1) * errors), errors[:, IS_END].T
    cover = np.mean((low >= 0) & (high <= 0))
    return 2 * pinball[:, ~IS_END].mean(), cover, fitted - started, time.perf_counter() - fitted


METHODS = {method.__name__: method for method in (imle, trees, engression, ngboost, treeffuser)}
parser = command_line(__doc__)
parser.add_argument("tables", nargs="+", type=Path)
parser.add_argument("--rows", type=int, help="train on only so many")
parser.add_argument("--methods", nargs="+", choices=METHODS, default=[*METHODS])
arguments = parser.parse_args()
print(describe(CPU), "\n\n| Table | Method | CRPS | Cover of 90% | Fit, s | Predict, s |\n|---|---|---|---|---|---|")
for path in arguments.tables:
    values, rng, found = pd.read_csv(path).to_numpy(float), np.random.default_rng(0), {}
    folds = KFold(sized(5, 2), shuffle=True, random_state=2027).split(values)
    splits = [(rng.permutation(train)[: arguments.rows], rng.permutation(test)[:SCORED]) for train, test in folds]
    for name in (name for name in arguments.methods if name == "trees" or importlib.util.find_spec(name)):
        found[name] = np.array([scores(METHODS[name], values[:, :-1], values[:, -1], *split) for split in splits])
        crps, cover, fit, predict = found[name].mean(0)
        print(f"| {path.stem} | {name} | {crps:.3f} | {cover:.1%} | {fit:.1f} | {predict:.2f} |", flush=True)
    if {"imle", "trees"} <= found.keys():
        (crps, cover, *_), longest = found["imle"].mean(0), found["imle"][:, 2].max()
        ratio = crps / found["trees"][:, 0].mean()
        print(f"{ratio:.3f} of the trees' CRPS: {verdict(ratio <= 0.95)}. Cover: {verdict(0.87 <= cover <= 0.93)}.")
        print(f"The longest fit took {longest:.0f} s: {verdict(longest <= 30)}.")
