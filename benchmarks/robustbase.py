"""Default regressions beside R's lmrob and glmrob, on real data that come with R. Needs `Rscript` and robustbase.

python benchmarks/robustbase.py

Distances are the largest of any coefficient, in robustbase's standard errors. Its times include its errors, as ours do.
"""

import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measure import TOY, command_line, sized

from imle.stats import MMDClassifier, MMDRegressor


def compared(path):
    model, rows = path.stem.split()[0], pd.read_csv(path)
    theirs, errors, their_seconds = pd.read_csv(path.with_suffix(".fit")).to_numpy().T
    found, seconds = [], []
    for seed in range(sized(5, 2)):
        started = time.perf_counter()
        fit = (MMDClassifier if model == "logistic" else MMDRegressor)(model, random_state=seed)
        found.append(fit.fit(rows.drop(columns="y"), rows["y"]).estimates()["estimate"].to_numpy()[: len(theirs)])
        seconds.append(time.perf_counter() - started)
    return {
        "rows": len(rows),
        "distance": np.max(np.abs(found[0] - theirs) / errors),
        "between seeds": np.max(np.ptp(found, 0) / errors),
        "outliers": fit.outliers_.sum(),
        "converged": fit.converged_,
        "ms": 1e3 * np.median(seconds),
        "R, ms": 1e3 * their_seconds[0],
    }


command_line(__doc__).parse_args()
warnings.simplefilter("ignore", UserWarning)
with tempfile.TemporaryDirectory() as folder:
    if TOY:
        np.savetxt(
            f"{folder}/linear noise.csv", np.random.default_rng(0).random((30, 2)), "%f", ",", header="x,y", comments=""
        )
        Path(folder, "linear noise.fit").write_text("estimate,error,seconds\n0.5,0.1,1\n0,0.2,1\n")
    elif shutil.which("Rscript"):
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
    else:
        sys.exit("Error: it needs R, with robustbase. Debian has both in r-cran-robustbase.")
    table = pd.DataFrame.from_dict({path.stem: compared(path) for path in sorted(Path(folder).glob("*.csv"))}, "index")
print(table.round(2).to_string())
print(f"\nWithin two errors: {(table['distance'] <= 2).sum()} of {len(table)}.", end=" ")
print(f"One answer for all seeds, to a tenth of an error: {(table['between seeds'] <= 0.1).sum()}.")
print(f"Median time: {table['ms'].median():.0f} ms, and R's {table['R, ms'].median():.0f} ms.")
