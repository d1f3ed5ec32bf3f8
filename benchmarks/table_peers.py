"""Other ways to make a synthetic table, each at its defaults. It needs no imle, since arfpy needs pandas 2.

python benchmarks/table_peers.py METHOD TRAIN.csv ROWS OUT.csv
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy.stats import norm


def copula(train, rows):
    """Gaussian, on ranks with ties broken at random."""
    rng = np.random.default_rng(0)
    scores = norm.ppf(train.sample(frac=1, random_state=0).rank(method="first", na_option="bottom") / (len(train) + 1))
    places = norm.cdf(rng.multivariate_normal(np.zeros(train.shape[1]), np.corrcoef(scores.T), rows)) * len(train)
    return pd.DataFrame(
        {name: train[name].sort_values().to_numpy()[own.astype(int)] for name, own in zip(train, places.T, strict=True)}
    )


def arf(train, rows):
    from arfpy.arf import arf

    np.in1d = np.isin  # noqa: NPY201  # it still calls the name that NumPy has dropped
    forest = arf(x=train.astype(dict.fromkeys(train.select_dtypes(exclude="number"), "category")), verbose=False)
    forest.forde()
    return forest.forge(rows)


def tvae(train, rows):
    from ctgan import TVAE

    model = TVAE()
    model.fit(train, list(train.select_dtypes(exclude="number")))
    return model.sample(rows)


method, path, rows, out = sys.argv[1:]
train, started = pd.read_csv(path), time.perf_counter()
synthetic = {"copula": copula, "arf": arf, "tvae": tvae}[method](train, int(rows))
print(time.perf_counter() - started)
whole = train.select_dtypes("integer").columns  # any user would round these
synthetic.assign(**{name: synthetic[name].round() for name in whole}).to_csv(out, index=False)
