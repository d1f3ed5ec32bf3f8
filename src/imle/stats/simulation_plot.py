"""Data beside simulations as a figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_DATA, _SIMULATED = "black", "#d1495b"
_STEPS, _LINES, _POINTS = 120, 40, 1000


def simulation_figure(
    rows: np.ndarray, simulations: Sequence[np.ndarray], names: Sequence[str], is_series: bool, is_wide: bool
) -> Figure:
    """Wide rows as lines. Otherwise each column's distribution, and for a series its start and its successive pairs."""
    pooled, labels = (
        np.concatenate(simulations),
        [f"column {name}" if name.isdigit() else name.replace("$", r"\$") for name in names],
    )
    low, high = np.quantile(pooled, [0.002, 0.998], axis=0)
    limits = np.c_[low, high] + np.outer(np.maximum(high - low, 1e-9), [-0.05, 0.3])  # which leave out far outliers
    count, is_wide = min(rows.shape[1], 4), is_wide and not is_series
    figure = Figure(figsize=(10, 0.6 + 3 * count if is_series else 4), layout="constrained")
    if is_wide:
        lines, quartiles = figure.subplots(1, 2, sharey=True)
        for values, colour in (simulations[0], _SIMULATED), (rows, _DATA):
            lines.plot(values[:: 1 + len(values) // _LINES].T, color=colour, alpha=0.3, lw=1)
        for values in (*simulations, rows):
            quartiles.plot(np.quantile(values, [0.25, 0.5, 0.75], axis=0).T, **_style(values is rows))
        lines.set(title="some rows", ylim=(limits.min(), limits.max()))
        quartiles.set(title="quartiles")
        for axis in lines, quartiles:
            ticks = range(0, len(labels), -(-len(labels) // 8))
            axis.set_xticks(ticks, [labels[at][:12] for at in ticks], rotation=30)
    for column in range(0 if is_wide else count):
        axes = (
            [figure.add_subplot(count, 3, 3 * column + at) for at in (1, 2, 3)]
            if is_series
            else [figure.add_subplot(1, count, column + 1)]
        )
        grid = np.linspace(limits[column, 0], limits[column, 1], 300)
        for values in (*simulations, rows):
            axes[0].plot(
                grid, np.sort(values[:, column]).searchsorted(grid, "right") / len(values), **_style(values is rows)
            )
        axes[0].set(xlabel=labels[column], ylabel="share at or below")
        for values, colour in ((simulations[0], _SIMULATED), (rows, _DATA)) if is_series else ():
            series = values[:_POINTS, column]
            axes[1].plot(series[:_STEPS], color=colour, lw=0.8)
            axes[2].scatter(series[:-1], series[1:], 5, colour, alpha=0.5, lw=0)
            axes[1].set(xlabel="step", ylabel=labels[column], ylim=limits[column])
            axes[2].set(xlabel="one step", ylabel="the next", xlim=limits[column], ylim=limits[column])
    handles = [figure.axes[0].plot([], color=colour)[0] for colour in (_DATA, _SIMULATED)]
    figure.legend(handles, ["data", "simulations"], loc="outside upper center", ncols=2, frameon=False)
    return figure


def _style(is_data: bool) -> dict[str, Any]:
    return {"color": _DATA, "lw": 1.5} if is_data else {"color": _SIMULATED, "lw": 1, "alpha": 0.3}
