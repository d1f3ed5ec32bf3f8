"""Charts. They are drawn without pyplot, so they need no screen and leave a notebook's state alone."""

import io
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

DATA, SAMPLES = "#8c96a3", "#d1495b"
_MOST_COLUMNS = 4
CHARTS = {
    "Loss": ("train/loss", "train/discriminator_loss", "val/reconstruction"),
    "Held-out surprise": ("val/surprise",),
    "Held-out discrepancy": ("val/discrepancy",),
    "Match distance": ("train/match_distance", "val/match_distance"),
    "Share of distinct matches": ("train/distinct_matches",),
    "Learning rate": ("train/learning_rate",),
    "Seconds in an epoch": ("time/pool", "time/matching", "time/steps"),
}


def samples_over_data(
    samples: Any, data: Any | None, names: Sequence[str] | None = None, blurred: bool = False
) -> Image.Image:
    """A histogram for one column, and a scatter plot for each pair of the first four.

    `blurred` data are shaded on a grid that the samples set, so that no row can be read off.
    """
    layers = [("data", data, DATA, 14)] if data is not None else []
    layers.append(("samples", samples, SAMPLES, 3))
    columns = min(np.asarray(samples[0]).size, _MOST_COLUMNS)
    labels = [*axis_labels(names, columns), "density"]
    figure = Figure(figsize=(6.4, 6.4), layout="constrained")
    axes = figure.subplots(max(1, columns - 1), max(1, columns - 1), squeeze=False)
    for row, line in enumerate(axes):
        for column, axis in enumerate(line):
            axis.set(visible=column <= row, xlabel=labels[column], ylabel=labels[row + 1])
            for label, points, colour, size in layers:
                values = np.asarray(points).reshape(len(points), -1)[:: -(-len(points) // 5000)]
                if columns == 1:
                    axis.hist(values[:, 0], bins=60, density=True, alpha=0.6, color=colour, label=label)
                elif blurred and points is data:
                    pair = [column, row + 1]
                    _shade(axis, values[:, pair], np.asarray(samples)[:, pair])
                else:
                    axis.scatter(values[:, column], values[:, row + 1], size, colour, alpha=0.5, lw=0, label=label)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, markerscale=3)
    return as_picture(figure) if data is None else with_examples(as_picture(figure))


def _shade(axis: Any, data: np.ndarray, samples: np.ndarray) -> None:
    grid = [np.histogram_bin_edges(values[~np.isnan(values)], 24) for values in samples.T]
    counts = np.histogramdd(data[~np.isnan(data).any(1)], grid)[0]
    axis.pcolormesh(*grid, np.log(np.where(counts > 0, counts, np.nan)).T, cmap="Greys", vmin=-2, vmax=9)
    axis.scatter([], [], 14, DATA, marker="s", lw=0, label="data")


def fit_over_data(samples: np.ndarray, data: np.ndarray, names: Sequence[str] | None) -> Image.Image:
    """For one column, the fit's density over a histogram of the data, and both distribution functions."""
    if data.shape[1] > 1:
        return samples_over_data(samples[:2000], data, names)
    samples, data, label = np.sort(samples[:, 0]), np.sort(data[:, 0]), axis_labels(names, 1)[0]
    # Far outliers would squeeze everything else into one bar, so they are counted instead of drawn.
    low, high = np.quantile(samples, [0.05, 0.95])
    reach = 1.5 * max(high - low, np.subtract(*np.quantile(data, [0.75, 0.25])))
    shown = data[(low - reach <= data) & (data <= high + reach)]
    low, high = min(low - reach / 6, shown.min(initial=low)), max(high + reach / 6, shown.max(initial=high))
    bars = np.linspace(low, high, int(np.clip(2 * len(data) ** 0.5, 12, 80)))
    steps = np.linspace(low, high, 100)
    if (data == data.round()).all():  # bars of whole numbers, or some would hold more values than others
        width = max(1, round(bars[1] - bars[0]))
        bars = np.arange(np.floor(low) - 0.5, high + width, width)
        steps = bars if (samples == samples.round()).all() else steps
    figure = Figure(figsize=(10, 4), layout="constrained")
    density, cumulative = figure.subplots(1, 2)
    density.stairs(np.histogram(data, bars)[0] / len(data) / np.diff(bars), bars, fill=True, color=DATA, label="data")
    heights = np.histogram(samples, steps)[0] / len(samples) / np.diff(steps)
    density.plot((steps[1:] + steps[:-1]) / 2, heights, "o-" if steps is bars else "-", color=SAMPLES, label="fit")
    grid = np.linspace(low, high, 600)
    for values, colour in (data, DATA), (samples, SAMPLES):
        cumulative.plot(grid, values.searchsorted(grid, "right") / len(values), color=colour)
    density.set(xlabel=label, ylabel="density")
    cumulative.set(xlabel=label, ylabel="share at or below")
    density.legend(frameon=False)
    if beyond := len(data) - len(shown):
        figure.suptitle(f"{beyond:,} of {len(data):,} rows lie beyond the axes", fontsize="medium")
    return with_examples(as_picture(figure))


def axis_labels(names: Sequence[str] | None, count: int) -> list[str]:
    """With $ escaped, which would start a formula."""
    return [name.replace("$", r"\$") for name in names[:count]] if names else [f"column {i}" for i in range(count)]


def curves(
    history: Mapping[str, Sequence[tuple[float, float]]], starts: Mapping[str, float] | None = None
) -> Image.Image:
    """`starts` are the first epochs of a run's several fits. Each has its own charts, since their units differ."""
    spans = pairwise([*starts.values(), np.inf]) if starts else [(0, np.inf)]
    stages = dict(zip([f"{title}: " for title in starts or ()] or [""], spans, strict=True))
    charts = {}
    for (stage, (start, end)), (title, names) in product(stages.items(), CHARTS.items()):
        lines = {name: [point for point in history.get(name, ()) if start <= point[0] < end] for name in names}
        if any(lines.values()) and title != "Learning rate":  # which is the same in every run
            charts[stage + (title.lower() if stage else title)] = {name: line for name, line in lines.items() if line}
    rows = max(1, -(-len(charts) // 2))
    figure = Figure(figsize=(10, 3 * rows))
    # Fixed margins: finding them would take longer than drawing does.
    figure.subplots_adjust(0.09, 0.17 / rows, 0.98, 1 - 0.11 / rows, wspace=0.23, hspace=0.4)
    for position, (title, lines) in enumerate(charts.items(), 1):
        axis = figure.add_subplot(rows, min(2, len(charts)), position, title=title, xlabel="epoch")
        values = [value for line in lines.values() for _, value in line]
        for name, line in lines.items():
            axis.plot(*zip(*line, strict=True), marker="." if len(line) < 40 else "", label=name)
        if max(values) > 30 * min(values) > 0:
            axis.set_yscale("log")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        axis.legend(frameon=False)
    return as_picture(figure)


def with_examples(picture: Image.Image) -> Image.Image:
    """Marks a picture in which real examples can be seen, so that it is not sent anywhere unasked."""
    picture.info["shows_examples"] = True
    return picture


def shows_examples(picture: Image.Image) -> bool:
    return picture.info.get("shows_examples", False)


def as_picture(figure: Figure) -> Image.Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return Image.open(buffer).convert("RGB")
