"""The W&B dashboard, as code."""

from typing import Any

import wandb_workspaces.reports.v2 as panels
from wandb_workspaces.workspaces import Section, Workspace

from imle.report.plots import CHARTS

_FIGURES = ("samples", "progress", "interpolation", "neighbours")
_OF_OTHERS = ("train/discriminator_loss", "val/reconstruction", "val/surprise")


def workspace(entity: str, project: str, features: str = "classifier", split: str = "test") -> Workspace:
    """Panels for IMLE runs on images. `features` and `split` are as in the names of the runs' scores."""
    distances = {"inception": ("fid", "kid"), "dinov2": ("fd", "kernel")}.get(features, ("frechet", "kernel"))
    in_features = [f"{features}/{name}" for name in ("precision", "recall", "density", "coverage", *distances)]
    sections: dict[str, list[Any]] = {
        "Scores beside real data": [
            panels.BarPlot(title=name, metrics=[f"{split}/{name}", f"real/{name}"])
            for name in ("parzen", *in_features, "match_distance", "copying")
        ],
        "Training": [
            panels.LinePlot(title=title, x="epoch", y=[key for key in keys if key not in _OF_OTHERS])
            for title, keys in CHARTS.items()
            if keys[0] not in _OF_OTHERS
        ],
        "Figures": [
            panels.MediaBrowser(media_keys=[key]) for key in ("val/samples", *(f"figures/{name}" for name in _FIGURES))
        ],
    }
    return Workspace(
        entity=entity,
        project=project,
        name="imle",
        sections=[Section(name=name, panels=shown, is_open=True) for name, shown in sections.items()],
    )
