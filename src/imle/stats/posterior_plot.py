"""Draws of a posterior as a figure."""

import pandas as pd
from matplotlib.figure import Figure

_MOST_VALUES, _COLOUR = 5, "#d1495b"


def posterior_figure(draws: pd.DataFrame, estimates: pd.DataFrame) -> Figure:
    """A histogram for each of the first five values, with its mean and interval, and their pairs below."""
    names = list(draws.columns[:_MOST_VALUES])
    figure = Figure(figsize=(3.6 + 1.6 * len(names), 2.4 + 1.6 * len(names)), layout="constrained")
    axes = figure.subplots(len(names), len(names), sharex="col", squeeze=False)
    for row, name in enumerate(names):
        for column, other in enumerate(names):
            axes[row, column].set(visible=column <= row)
            if column < row:
                axes[row, column].scatter(draws[other], draws[name], 4, _COLOUR, alpha=0.3, lw=0)
        own, (mean, _, lower, upper) = axes[row, row], estimates.loc[name]
        own.axvspan(lower, upper, color="#e4e8ee")
        own.hist(draws[name], 30, color=_COLOUR)
        own.axvline(mean, color="black", lw=1)
        own.set(yticks=[], title=f"{mean:.4g} [{lower:.4g}, {upper:.4g}]")
        own.title.set_fontsize("medium")
        axes[-1, row].set_xlabel(name, parse_math=False)
        axes[row, 0].set_ylabel(name if row else "density", parse_math=False)
    return figure
