"""A conditional model's samples beside the held-out examples that they were drawn for."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from PIL.Image import Image
from scipy.stats import binom

from imle.data.schema import Column, Schema
from imle.report.plots import DATA, SAMPLES, as_picture, axis_labels, with_examples
from imle.report.tables import short
from imle.runs.forecasts import Forecasts

_BARS, _MOST_ROWS, _PANELS, _LINES = 10, 120, (2, 3), 19
_MOST_PAIRS, _MOST_TICKS = 12, 12
_LEVELS = np.arange(11) / 10  # which the ranks among 19 samples resolve


def calibration_plot(forecasts: Forecasts) -> Image:
    """What the model claims, against how often it is so. The band holds 95% of what chance alone would give."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    curve, bars = figure.subplots(1, 2)
    if (chances := forecasts.chances) is None:
        ranks, rows = forecasts.ranks.numpy(), len(forecasts.examples)
        covers = [np.count_nonzero(np.abs(ranks - 0.5) < level / 2) / max(1, len(ranks)) for level in _LEVELS]
        _against_ideal(curve, _LEVELS, np.array(covers), np.full(len(_LEVELS), rows))
        curve.set(
            xlabel="the interval's level", ylabel="share of real values inside", title="Too sure, if under the line"
        )
        _shares(bars, ranks)
        bars.axhline(1 / _BARS, color="black", lw=0.8)
        bars.set(xlabel="rank of the real value among its samples", title="Too sure, if shaped like a U")
    else:
        shares, truth = (part.numpy() for part in chances)
        happened = truth[:, None] == np.arange(shares.shape[1])
        shares, happened = (part[:, 1:].ravel() if part.shape[1] == 2 else part.ravel() for part in (shares, happened))
        counts, claimed, found = (
            np.histogram(shares, _BARS, (0, 1), weights=w)[0] for w in (None, shares, 1.0 * happened)
        )
        counts, claimed, found = (part[counts > 0] for part in (counts, claimed, found))
        _against_ideal(curve, claimed / counts, found / counts, counts)
        curve.set(xlabel="chance given to a category", ylabel="how often it was the real one")
        _shares(bars, shares)
        bars.set(xlabel="chance given to a category")
    return as_picture(figure)


def ranges_plot(forecasts: Forecasts) -> Image:
    """One value's intervals, row by row; or for several values, a few examples among their samples."""
    schema, figure = forecasts.schema, Figure(figsize=(10, 5), layout="constrained")
    draws, real = (forecasts.values(part).double().numpy() for part in (forecasts.draws, forecasts.examples))
    if schema.size == 1:
        ends = np.quantile(draws[:, :_MOST_ROWS, 0], [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
        axis, places = figure.subplots(), ends[2].argsort().argsort()
        for low, high, alpha, label in (0, 4, 0.3, "90%"), (1, 3, 0.8, "50%"):
            axis.vlines(places, ends[low], ends[high], SAMPLES, lw=4, alpha=alpha, label=label)
        axis.scatter(places, ends[2], 16, SAMPLES, marker="_", label="median")
        axis.scatter(places, real[:_MOST_ROWS, 0], 8, "black", zorder=3, label="real")
        axis.set(xlabel="held-out rows, by their median", ylabel=axis_labels(schema.value_names, 1)[0])
    else:
        width = schema.shape[1] if schema.is_window else 1
        if schema.columns and not schema.is_window:  # whose units may differ
            draws, real = forecasts.draws.numpy(), forecasts.examples.numpy()
        rows = np.linspace(0, len(real) - 1, np.prod(_PANELS)).astype(int)
        for axis, row in zip(figure.subplots(*_PANELS).flat, rows, strict=True):
            lines = axis.plot(
                np.hstack([*draws[:_LINES, row].reshape(_LINES, -1, width)]), color=SAMPLES, alpha=0.3, lw=1
            )
            lines[0].set_label("samples")
            axis.plot(real[row].reshape(-1, width), ".-", color="black", lw=1)[0].set_label("real")
            axis.locator_params("x", integer=True)
        figure.supxlabel(
            "step" if schema.is_window else "value, in order" + ", in standard units" * bool(schema.columns)
        )
    figure.legend(*axis.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return with_examples(as_picture(figure))


def responses_plot(inputs: np.ndarray, samples: np.ndarray, data: np.ndarray, schema: Schema) -> Image:
    """The first responses against the first inputs. All are (n, values), in the data's units."""
    assert schema.given is not None
    pairs = [
        (x, y)
        for y in range(min(schema.size, 3))
        for x in range(schema.given.size)[: _MOST_PAIRS // min(schema.size, 3)]
    ]
    across, rng = min(len(pairs), 4), np.random.default_rng(0)
    down = -(-len(pairs) // across)
    figure = Figure(figsize=(10, 2.5 * down + 0.4 if across > 2 else 4.6), layout="constrained")
    for place, (x, y) in enumerate(pairs, 1):
        axis = figure.add_subplot(down, across, place)
        along = inputs[:, x] + _labelled(axis.xaxis, schema.given, x) * rng.uniform(-0.3, 0.3, len(inputs))
        for name, values, colour, size in ("data", data, DATA, 14), ("samples", samples, SAMPLES, 3):
            up = values[:, y] + _labelled(axis.yaxis, schema, y) * rng.uniform(-0.3, 0.3, len(inputs))
            axis.scatter(along, up, size, colour, alpha=0.5, lw=0, label=name)
    figure.legend(*axis.get_legend_handles_labels(), loc="outside upper center", ncols=2, markerscale=3, frameon=False)
    return with_examples(as_picture(figure))


def _labelled(side: Axis, schema: Schema, at: int) -> bool:
    """Whether the value is a category or a flag, whose points must be spread out."""
    side.set_label_text(short([schema.value_names[at]], 28)[0])
    column = [column for column in schema.columns for _ in column.value_names][at] if schema.columns else Column("")
    if column.support and 0 < len(column.levels) <= _MOST_TICKS:
        side.set_ticks(range(len(column.levels)), short(column.levels, 10), rotation=90 * (side is side.axes.xaxis))
    return column.kind in ("category", "boolean")


def _against_ideal(axis: Axes, claimed: np.ndarray, found: np.ndarray, counts: np.ndarray) -> None:
    axis.fill_between(claimed, *np.array(binom.interval(0.95, counts, claimed)) / counts, color=DATA, alpha=0.3, lw=0)
    axis.plot([0, 1], [0, 1], color="black", lw=0.8)
    axis.plot(claimed, found, "o-", color=SAMPLES)


def _shares(axis: Axes, values: np.ndarray) -> None:
    counts, edges = np.histogram(values, _BARS, (0, 1))
    axis.stairs(counts / max(1, len(values)), edges, fill=True, color=SAMPLES, alpha=0.7)
    axis.set(ylabel="share")
