"""A regression's residuals as a figure."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy.special import ndtri

_MOST_DRAWN, _NAMED, _LINEAR = 5000, 5, 4


def residual_figure(rows: pd.DataFrame) -> Figure:
    """Beyond ±4 the scale is logarithmic, so that outliers leave the rest their room. The farthest are numbered."""
    rows = rows.assign(normal=ndtri((rows["residual"].rank(method="first") - 0.5) / len(rows)))
    named = rows[rows["outlier"]]["residual"].abs().nlargest(_NAMED).index
    rows = rows.loc[rows.sample(min(len(rows), _MOST_DRAWN), random_state=0).index.union(named)]
    rows["leverage"] = rows["leverage"].clip(1e-3 * rows["leverage"].median(), 1e6)
    low, high = rows[~rows["outlier"]]["eta"].agg(["min", "max"])
    rows["eta"] = rows["eta"].clip(low - (high - low) / 4, high + (high - low) / 4)
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    axes = figure.subplots(1, 3, sharey=True)
    labels = {"normal": "normal quantile", "eta": "linear predictor", "leverage": "leverage"}
    for axis, (name, label) in zip(axes, labels.items(), strict=True):
        ordinary, outliers = rows[~rows["outlier"]], rows[rows["outlier"]]
        axis.scatter(ordinary[name], ordinary["residual"], 12, "#8c96a3", lw=0, label="rows")
        axis.scatter(outliers[name], outliers["residual"], 28, "black", marker="x", lw=1, label="outliers")
        for row in named if name == "leverage" else ():
            axis.annotate(str(row), rows.loc[row, [name, "residual"]], (4, 0), textcoords="offset points", size=8)
        ends = rows[name].agg(["min", "max"])
        axis.plot(ends, ends * (name == "normal"), color="#d1495b", lw=1)
        axis.set(xlabel=label, xscale="log" if name == "leverage" else "linear")
    is_narrow = rows["leverage"].max() < 30 * rows["leverage"].min()
    axes[2].xaxis.set(major_locator=LogLocator(subs=(1, 2, 5) if is_narrow else (1,)), major_formatter="{x:g}")
    axes[2].xaxis.set_minor_formatter("")
    axes[0].set_yscale("symlog", linthresh=_LINEAR, linscale=2)
    ticks = np.array([-30, -10, -4, -2, 0, 2, 4, 10, 30])
    shown = [
        side * max(3, far * (1.7 if far > _LINEAR else 1.1))
        for side in (-1, 1)
        for far in [(side * rows["residual"]).max()]
    ]
    axes[0].set(yticks=ticks, yticklabels=map(str, ticks), ylim=shown, ylabel="quantile residual")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure
