"""`imle-evaluate`"""

from typing import Any, Literal

from imle.cli.commands import output_path, run_command
from imle.errors import UserError


def evaluate(
    run: str,
    samples: int = 10_000,
    split: Literal["test", "validation"] = "test",
    features: str = "auto",
    resolution: int | None = None,
    checkpoint: Literal["last", "best"] = "last",
    data_root: str | None = None,
    data_path: str | None = None,
    device: str = "auto",
    trust: str = "",
    out: str | None = None,
    overwrite: bool = False,
) -> None:
    """Scores a trained model beside real data. The run folder is left as it is.

    usage: imle-evaluate run=RUN [samples=10000] [split=test|validation] [checkpoint=last|best]
                         [features=auto|classifier|thumbnail|values|inception|HUGGING/FACE-NAME] [resolution=PIXELS]
                         [data.root=FOLDER] [data.path=FILE] [device=auto|cpu|cuda]
                         [trust=my.own.Model,my.own.reader] [out=scores.json] [overwrite=true]
    """
    path = output_path(out, overwrite) if out else None
    from imle.metrics.evaluation import Evaluation
    from imle.report.tables import as_text, score_rows
    from imle.runs.build import call
    from imle.runs.fitted import is_fitted
    from imle.runs.folder import RunFolder, write_scores
    from imle.runs.trained import load, load_data

    trusted = trust.split(",")
    sampler = load(run, checkpoint, device, trusted)
    if is_fitted(sampler.model):
        raise UserError(
            "this run fitted a family to all its rows, so none are held out: its estimates are in summary.txt"
        )
    places: dict[str, Any] = {"root": data_root, "path": data_path}
    splits = load_data(run, trusted, **{name: place for name, place in places.items() if place})
    sampler.check_fits(splits.shape)
    settings = {"samples": samples, "split": split, "features": features, "resolution": resolution}
    evaluation = call(
        Evaluation, settings, "", splits, trained_on=(RunFolder(run).read_config().get("distance") or {}).get("network")
    )
    scores = evaluation.score_model(sampler, evaluation.draw(sampler))
    print(f"{as_text(score_rows(scores))}\n\nOf {scores['samples']:,} samples.")
    if path:
        write_scores(path, scores)


def main() -> None:
    run_command(evaluate)
