"""Charts. They are drawn without pyplot, so they need no screen and leave a notebook's state alone."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image
from torch import Tensor

_DATA, _SAMPLES = "#8c96a3", "#d1495b"
_MOST_COLUMNS = 4
_CHARTS = {
    "Loss": ("train/loss", "train/discriminator_loss"),
    "Match distance": ("train/match_distance", "val/match_distance"),
    "Share of distinct matches": ("train/distinct_matches",),
    "Seconds in an epoch": ("time/pool", "time/matching", "time/steps"),
}


def samples_over_data(samples: Tensor, data: Tensor | None) -> Image.Image:
    """A histogram for one column, and a scatter plot for each pair of the first four."""
    layers = [("data", data, _DATA, 14)] if data is not None else []
    layers.append(("samples", samples[:5000], _SAMPLES, 3))
    columns = min(samples[0].numel(), _MOST_COLUMNS)
    figure = Figure(figsize=(6.4, 6.4), layout="constrained")
    axes = figure.subplots(max(1, columns - 1), max(1, columns - 1), squeeze=False)
    for row, line in enumerate(axes):
        for column, axis in enumerate(line):
            axis.set_visible(column <= row)
            axis.set(xlabel=f"column {column}", ylabel=f"column {row + 1}" if columns > 1 else "density")
            for label, points, colour, size in layers:
                values = points.flatten(1).numpy()
                if columns == 1:
                    axis.hist(values[:, 0], bins=60, density=True, alpha=0.6, color=colour, label=label)
                else:
                    axis.scatter(values[:, column], values[:, row + 1], size, colour, alpha=0.5, lw=0, label=label)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, markerscale=3)
    return _as_picture(figure)


def curves(history: Mapping[str, Sequence[tuple[float, float]]]) -> Image.Image:
    charts = {title: found for title, names in _CHARTS.items() if (found := [n for n in names if n in history])}
    figure = Figure(figsize=(10, 6), layout="constrained")
    for position, (title, names) in enumerate(charts.items(), 1):
        axis = figure.add_subplot(2, 2, position, title=title, xlabel="epoch")
        values = [value for name in names for _, value in history[name]]
        for name in names:
            axis.plot(*zip(*history[name], strict=True), marker="." if len(history[name]) < 40 else "", label=name)
        if max(values) > 30 * min(values) > 0:
            axis.set_yscale("log")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        axis.legend(frameon=False)
    return _as_picture(figure)


def _as_picture(figure: Figure) -> Image.Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return Image.open(buffer).convert("RGB")
