"""Times `imle.data.table` beside `pandas.read_csv`, each in a process of its own, and measures its memory.

python benchmarks/tables.py [--megabytes 64] [--toy]
"""

import multiprocessing
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import CPU, command_line, describe, measure, verdict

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


def timed(read, path, settings):
    found = measure(partial(read, path, **settings), CPU, 0)
    return found.seconds, found.megabytes


if __name__ == "__main__":
    arguments = command_line(__doc__, megabytes=(64.0, 0.05))
    print(f"{describe(CPU)}\n| File | imle | pandas | Time over pandas' (2) | Memory over the file's size (5) |")
    with (
        tempfile.TemporaryDirectory() as scratch,
        multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool,
    ):
        for name, (make, dialect, settings) in list(CASES.items())[-1 if arguments.toy else 0 :]:
            path, bytes_a_row = Path(scratch, "t.csv"), len(make(500).to_csv(index=False, **dialect)) / 500
            make(int(arguments.megabytes * 1e6 / bytes_a_row)).to_csv(path, index=False, **dialect)
            (ours, memory), (peer, _) = pool.starmap(timed, [(table, path, settings), (pd.read_csv, path, dialect)], 1)
            ratios = (ours / peer, 2), (memory * 1e6 / path.stat().st_size, 5)
            print(
                f"| {name} | {ours:.2f} s | {peer:.2f} s |",
                *(f"{r:.1f} {verdict(r <= most)} |" for r, most in ratios),
                flush=True,
            )
