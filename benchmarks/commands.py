"""Times each command from start to exit, beside the import of torch that most of them must pay for.

python benchmarks/commands.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import command_line, sized, verdict

TABLE = "imle-train data=table data.path="
COMMANDS = [
    ("python -c import\ttorch", None),
    ("python -c import\timle", 0.3),
    ("imle-train --help", 2),
    ("imle-sample --help", 2),
    ("imle-train estimator.pool_sise=9", 2),
    ("imle-train +estimator.pool_sise=9", 2),
    ("imle-train model.width=abc", 2),
    ("imle-train data=table data.path=missing.csv", 2),
    (f"{TABLE}small.csv data.columns=y", 5),
    (f"{TABLE}small.csv data.target=y", 5),
    (f"{TABLE}small.csv model=copula data.columns=[a,y]", 5),
    (f"{TABLE}small.csv estimator=mmd_bayes data.columns=y", 5),
    (f"{TABLE}large.csv data.columns=y", None),
    (f"{TABLE}large.csv data.target=y", None),
    ("imle-train model.width=1000000", None),
    ("imle-train hydra.run.dir=run", None),
    ("imle-sample run=run out=a.npy", None),
    ("imle-sample run=run n=1000000 out=b.npy", None),
    ("imle-evaluate run=run", None),
    ("imle-export run=run out=a.onnx", None),
]
ERRORS = ("sise", "abc", "missing", "width=1000000")
command_line(__doc__).parse_args()

with tempfile.TemporaryDirectory() as scratch:
    for name, rows in ("small", 300), ("large", sized(10**6, 999)):
        values = np.random.default_rng(0).normal(size=(rows, 4)).cumsum(1)
        np.savetxt(Path(scratch, f"{name}.csv"), values, "%.5f", ",", header="a,b,c,y", comments="")
    print("| Command | Seconds | Target |\n|---|---|---|")
    for command, target in sized(COMMANDS, COMMANDS[1:9]):
        program, *arguments = command.split(" ")
        started = time.perf_counter()
        result = subprocess.run([Path(sys.executable).parent / program, *arguments], cwd=scratch, capture_output=True)
        seconds = time.perf_counter() - started
        assert result.returncode == any(error in command for error in ERRORS), result.stderr
        aim = f"{target} {verdict(seconds < target)}" if target else ""
        print(f"| `{command.expandtabs(1)}` | {seconds:.2f} | {aim} |", flush=True)
