"""Synthetic tables beside a Gaussian copula, ARF and TVAE; and how time and memory grow with the table.

python benchmarks/synthetic.py TRAIN.csv HELD_OUT.csv [--peers PYTHON] [--parts peers growth]

The last column is the target. PYTHON is of an environment with `arfpy`, `ctgan` and `pandas<3`; without it
only the copula runs.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import CPU, command_line, describe, measure, sized, verdict
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

from imle import Synthesizer

TREES = partial(HistGradientBoostingClassifier, max_iter=sized(100, 2), early_stopping=False, random_state=0)


def judged(rows, held_out):
    """The detector's AUC, and that of trees that learnt the target from the rows."""
    both = pd.concat([held_out, rows[held_out.columns]], ignore_index=True)
    both = both.astype(dict.fromkeys(held_out.select_dtypes(exclude="number"), "category"))
    count, folds = min(len(rows), len(held_out)), StratifiedKFold(4, shuffle=True, random_state=0)
    even = both[len(held_out) - count : len(held_out) + count]
    detector = cross_val_score(TREES(), even, np.arange(2 * count) >= count, cv=folds, scoring="roc_auc").mean()
    x, y = both.iloc[:, :-1], both.iloc[:, -1] == both.iloc[0, -1]
    taught = TREES().fit(x[len(held_out) :], y[len(held_out) :])
    return detector, roc_auc_score(y[: len(held_out)], taught.decision_function(x[: len(held_out)]))


def synthesise(train, rows):
    return Synthesizer(max_epochs=sized(80, 1)).fit(train).sample(rows, random_state=0)


def peers(given):
    train, held_out = pd.read_csv(given.train), pd.read_csv(given.held_out)
    ours = measure(partial(synthesise, train, len(train)), CPU, 0, 1)
    results = {"Real rows": (0, *judged(train, held_out)), "imle": (ours.seconds, *judged(ours.result, held_out))}
    for method in ["copula", "arf", "tvae"] if given.peers else ["copula"]:
        with tempfile.TemporaryDirectory() as scratch:
            script, out = Path(__file__).with_name("table_peers.py"), Path(scratch, "rows.csv")
            command = [given.peers or sys.executable, script, method, given.train, str(len(train)), out]
            seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
            results[method] = seconds, *judged(pd.read_csv(out), held_out)
    print("\n| Method | Seconds | Detector | Utility |\n|---|---|---|---|")
    for name, (seconds, detector, utility) in results.items():
        print(f"| {name} | {seconds:.1f} | {detector:.3f} | {utility:.3f} |")
    best = min([*results][2:], key=lambda name: results[name][1])
    excess, time = (results["imle"][1] - 0.5) / (results[best][1] - 0.5), results["imle"][0] / results[best][0]
    print(f"Of {best}'s excess over 0.5: {excess:.2f} ({verdict(excess <= 0.5)}).", end=" ")
    print(f"Of its time: {time:.2f} ({verdict(time <= 0.5)}).", flush=True)


def related_columns(rows, columns):
    """Numbers, counts and categories, which share five hidden factors."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, 5)) @ rng.normal(size=(5, columns)) / 2 + 0.3 * rng.normal(size=(rows, columns))
    kinds = np.exp, lambda x: rng.poisson(np.exp(x / 2)), lambda x: pd.cut(x, [-99, -1, 0, 1, 99], labels=[*"abcd"])
    return pd.DataFrame({f"x{at}": kinds[at % 3](column) for at, column in enumerate(values.T)})


def growth(given):
    print("\n| Rows | Columns | Seconds | MB |\n|---|---|---|---|")
    found = []
    for rows, columns in sized([(10**5, 10), (10**6, 10), (10**4, 20), (10**4, 200)], [(50, 3)] * 2):
        found.append(measure(partial(synthesise, related_columns(rows, columns), rows), CPU, 0, 1))
        print(f"| {rows:,} | {columns} | {found[-1].seconds:.0f} | {found[-1].megabytes:,.0f} |", flush=True)
    for small, large in zip(found[::2], found[1::2], strict=True):
        time, memory = large.seconds / small.seconds, large.megabytes / max(1, small.megabytes)
        print(
            f"Ten times the table: {time:.1f} of the time, {memory:.1f} of the memory", verdict(max(time, memory) <= 10)
        )


parser = command_line(__doc__)
parser.add_argument("train")
parser.add_argument("held_out")
parser.add_argument("--peers")
parser.add_argument("--parts", nargs="+", choices=["peers", "growth"], default=["peers", "growth"])
arguments = parser.parse_args()
print(describe(CPU))
for part in arguments.parts:
    {"peers": peers, "growth": growth}[part](arguments)
