"""Models that have no gradient, with their true parameters and their bounds."""

import math
from typing import NamedTuple

import numpy as np


def negative_binomial(params, n, rng):
    return rng.negative_binomial(params["size"], params["size"] / (params["size"] + params["mean"]), n)


def queue(params, n, rng):
    """The times between departures from an M/G/1 queue."""
    arrivals = rng.exponential(1 / params["rate"], n).cumsum()
    served = (services := params["least"] + params["range"] * rng.random(n)).cumsum()
    return np.diff(served + np.maximum.accumulate(arrivals - served + services), prepend=0)


def ricker(params, n, rng):
    sizes, size = [], 1.0
    for shock in np.exp(params["log_r"] + params["sigma"] * rng.normal(size=n + 50)).tolist():
        sizes.append(size := shock * size * math.exp(-size))
    return rng.poisson(params["phi"] * np.array(sizes[50:]))


def epidemic(params, n, rng):
    """New cases in each of six weeks, in n towns of 200 of whom 3 are ill at first."""
    well, ill, cases = np.full(n, 197), np.full(n, 3), np.zeros((n, 6))
    for step in range(12):
        new = rng.binomial(well, -np.expm1(-params["infection"] * ill / 400))
        well, ill = well - new, ill + new - rng.binomial(ill, -np.expm1(-params["recovery"] / 2))
        cases[:, step // 2] += new
    return cases


def g_and_k(params, n, rng):
    z = rng.normal(size=n)
    return params["a"] + params["b"] * (1 + 0.8 * np.tanh(params["g"] * z / 2)) * (1 + z**2) ** params["k"] * z


def five_counts(params, n, rng):
    each = ({"mean": params[f"mean{index}"], "size": params[f"size{index}"]} for index in range(5))
    return np.column_stack([negative_binomial(own, n, rng) for own in each])


class Problem(NamedTuple):
    simulate: object
    parameters: dict  # the truth, and the bounds
    lags: int = 0
    summaries: object = None

    @property
    def truth(self):
        return {name: value for name, (value, *_) in self.parameters.items()}

    @property
    def bounds(self):
        return {name: tuple(ends) for name, (_, *ends) in self.parameters.items()}

    def data(self, n, outliers, rng):
        """Outliers are rows at random places, moved up by five times the largest value."""
        x = self.simulate(self.truth, n, rng).astype(float)
        x[rng.choice(n, round(outliers * n), replace=False)] += 5 * x.max()
        return x


PROBLEMS = {
    "negative_binomial": Problem(negative_binomial, {"mean": (8, 0.5, 30), "size": (3, 0.3, 20)}),
    "queue": Problem(queue, {"least": (1, 0, 10), "range": (4, 0, 10), "rate": (0.2, 0.02, 1 / 3)}, 1),
    "ricker": Problem(ricker, {"log_r": (3.8, 2, 5), "sigma": (0.3, 0.05, 1), "phi": (10, 2, 20)}, 2, np.sqrt),
    "epidemic": Problem(epidemic, {"infection": (2, 0.5, 6), "recovery": (1, 0.2, 3)}),
    "g_and_k": Problem(g_and_k, {"a": (3, 0, 10), "b": (1, 0.1, 10), "g": (1, 0, 10), "k": (0.5, 0, 3)}),
    "five_counts": Problem(
        five_counts,
        {f"mean{index}": (3 + 2 * index, 1, 30) for index in range(5)}
        | {f"size{index}": (2 + index % 2, 0.5, 15) for index in range(5)},
    ),
}
