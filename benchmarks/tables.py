"""Times `imle.data.table` beside `pandas.read_csv`, each in a process of its own, and measures its memory.

python benchmarks/tables.py [--megabytes 64]
"""

import logging
import multiprocessing
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import CPU, command_line, describe, measure, sized, verdict

from imle.data import table

rng = np.random.default_rng(0)


def numbers(rows, width=8):
    return pd.DataFrame(rng.normal(1000, 300, (rows, width)).round(4)).add_prefix("c")


def mixed(rows):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=rows), "D")
    towns = rng.choice(["Århus", "Köln, Deutz", "Lyon", "Porto"], rows)
    return numbers(rows, 3).assign(age=rng.integers(18, 90, rows), town=towns, day=days, is_new=rng.random(rows) < 0.3)


# The frame for a number of rows, how it is written and read by pandas, and our settings.
CASES = {
    "8 numbers": (numbers, {}, {}),
    "500 numbers": (partial(numbers, width=500), {}, {}),
    "20 single digits": (lambda rows: pd.DataFrame(rng.integers(10, size=(rows, 20))).add_prefix("c"), {}, {}),
    "Decimal commas": (numbers, {"sep": ";", "decimal": ","}, {}),
    "Spaces": (numbers, {"sep": " "}, {}),
    "1% missing": (lambda rows: numbers(rows).mask(rng.random((rows, 8)) < 0.01), {}, {"missing": "drop"}),
    "Numbers, text and dates": (mixed, {}, {"target": "c0"}),
}


def for_network(path, **settings):
    return table(path, **settings).train.values


def timed(read, path, settings):
    logging.disable()
    found = measure(partial(read, path, **settings), CPU)
    return found.seconds, found.megabytes


def compare(pool, path, name, megabytes):
    make, dialect, settings = CASES[name]
    bytes_a_row = len(make(500).to_csv(index=False, **dialect)) / 500
    make(int(megabytes * 1e6 / bytes_a_row)).to_csv(path, index=False, **dialect)
    works = (table, path, settings), (pd.read_csv, path, dialect), (for_network, path, settings)
    (ours, memory), (peer, _), (split, peak) = pool.starmap(timed, works, 1)
    ratios = (ours / peer, 2), (1e6 * memory / path.stat().st_size, 5), (1e6 * peak / path.stat().st_size, 5)
    judged = " | ".join(f"{ratio:.1f} {verdict(ratio <= most)}" for ratio, most in ratios)
    print(f"| {name} | {ours:.2f} | {peer:.2f} | {split:.2f} | {judged} |", flush=True)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--megabytes", type=float, default=sized(64, 0.05))
    size, context = parser.parse_args().megabytes, multiprocessing.get_context("spawn")
    print(f"{describe(CPU)}\n| File | imle, s | pandas, s | Split too, s | Time (2) | Memory (5) | Split too (5) |")
    with tempfile.TemporaryDirectory() as scratch, context.Pool(1, maxtasksperchild=1) as pool:
        for name in [*CASES][sized(0, -1) :]:
            compare(pool, Path(scratch, "t.csv"), name, size)
