"""A synthetic table beside the real one: every column, and every pair."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL.Image import Image

from imle.data.schema import Column
from imle.report.plots import DATA, SAMPLES, as_picture, axis_labels, with_examples

_ACROSS, _MOST_BARS, _BINS, _LONGEST_NAME = 4, 12, 40, 18
_COLOURS = {"data": DATA, "samples": SAMPLES}


def column_charts(columns: Sequence[Column], samples: np.ndarray, data: np.ndarray | None = None) -> Image:
    """Rows are values, as `Schema.decode` gives them."""
    across = min(_ACROSS, len(columns))
    down = -(-len(columns) // across)
    # Margins are fixed, since a layout engine takes longer than the drawing.
    figure, height = Figure(figsize=(3.1 * max(2, across), 2.3 * down + 0.5)), 2.3 * down + 0.5
    spacing = {
        "left": 0.1,
        "right": 0.98,
        "top": 1 - 0.65 / height,
        "bottom": 0.4 / height,
        "wspace": 0.6,
        "hspace": 0.55,
    }
    axes = figure.subplots(down, across, squeeze=False, gridspec_kw=spacing).ravel()
    for at, axis in enumerate(axes):
        if at < len(columns):
            sides = {"data": data[:, at]} if data is not None else {}
            _chart(axis, columns[at], sides | {"samples": samples[:, at]})
        axis.set_visible(at < len(columns))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="upper center", ncols=2, frameon=False)
    return as_picture(figure) if data is None else with_examples(as_picture(figure))


def pair_chart(columns: Sequence[Column], of_samples: np.ndarray, of_real: np.ndarray) -> Image:
    """Each pair's error: the samples' under the diagonal, and that of as many real rows above it."""
    side = float(np.clip(3 + 0.15 * len(columns), 6.4, 24))
    figure, errors = Figure(figsize=(side + 0.8, side), layout="constrained"), np.tril(of_samples) + np.triu(of_real)
    np.fill_diagonal(errors, np.nan)
    axis = figure.subplots()
    figure.colorbar(axis.imshow(errors, cmap="Reds", vmin=0, vmax=max(0.2, np.nanmax(errors))), shrink=0.7)
    every = 1 + len(columns) // 120
    places, names = range(0, len(columns), every), short([column.name for column in columns])[::every]
    axis.set_xticks(places, names, rotation=90, fontsize="small")
    axis.set_yticks(places, names, fontsize="small")
    axis.set_title("Total variation from held-out rows\nLower left: samples. Upper right: real rows", fontsize="medium")
    return as_picture(figure)


def _chart(axis: Axes, column: Column, sides: dict[str, np.ndarray]) -> None:
    known = {name: values[~np.isnan(values)] for name, values in sides.items()}
    gaps = " / ".join(f"{np.isnan(values).mean():.0%}" for values in sides.values())
    has_gaps = any(len(known[name]) < len(sides[name]) for name in sides)
    axis.set_title(short([column.name], 28)[0] + f"\n{gaps} missing" * has_gaps, fontsize="small", y=1)
    axis.tick_params(labelsize="x-small")
    axis.spines[["top", "right"]].set_visible(False)
    distinct, counts = np.unique(np.concatenate(list(known.values())), return_counts=True)
    if column.kind in ("category", "boolean"):
        shown = distinct[np.argsort(-counts, stable=True)[:_MOST_BARS]]
        for offset, (name, values) in enumerate(known.items()):
            shares = (values[:, None] == shown).sum(0) / len(sides[name])
            axis.barh(np.arange(len(shown)) + 0.4 * offset, shares, 0.4, color=_COLOURS[name], label=name)
        names = [(column.levels or ("false", "true"))[int(place)] for place in shown]
        axis.set_yticks(np.arange(len(shown)) + 0.2 * (len(known) - 1), short(names))
        axis.invert_yaxis()
    elif len(distinct):
        bins = _bins(known["samples"] if len(known["samples"]) else distinct, column)
        for name, values in known.items():
            shares = np.histogram(values.clip(bins[0], bins[-1]), bins)[0] / len(sides[name])
            axis.stairs(shares, bins, fill=name == "data", color=_COLOURS[name], lw=1.3, label=name)
            if shares.max() > 0.6:  # beside a spike, nothing else would show
                axis.set_yscale("log")
                axis.minorticks_off()
        if column.kind == "date":
            ticks = np.linspace(bins[0], bins[-1], 5)[1::2]
            unit = "D" if bins[-1] - bins[0] > 4 else "m"
            axis.set_xticks(ticks, (ticks * 86_400).astype("datetime64[s]").astype(f"datetime64[{unit}]").astype(str))
        else:
            axis.locator_params("x", nbins=4)


def _bins(values: np.ndarray, column: Column) -> np.ndarray:
    """The outer ones also hold the farthest values. Each takes as many steps of a rounded column."""
    low, high = np.quantile(values, [0.002, 0.998], method="nearest")
    step = column.support.spacing if column.support else float(column.kind == "integer")
    width = (high - low) / _BINS or step or abs(low) or 1
    width = step * np.ceil(width / step) if step else width
    return low - (step or width) / 2 + width * np.arange((high - low + (step or width) / 2) // width + 2)


def short(names: Sequence[str], most: int = _LONGEST_NAME) -> list[str]:
    return axis_labels([name if len(name) <= most else name[: most - 1] + "…" for name in names], len(names))
