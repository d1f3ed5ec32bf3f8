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
    target: str | None = None,
    checkpoint: Literal["last", "best"] = "last",
    data: dict[str, Any] | None = None,
    check_data: bool = True,
    device: str = "auto",
    trust: str = "",
    out: str | None = None,
    overwrite: bool = False,
) -> None:
    """Scores a trained model beside real data. The run folder is left as it is.

    usage: imle-evaluate run=RUN [samples=10000] [split=test|validation] [checkpoint=last|best]
                         [features=auto|classifier|thumbnail|values|inception|dinov2|HUGGING/FACE-NAME]
                         [resolution=PIXELS] [target=COLUMN] [data.root=FOLDER] [data.path=FILE]
                         [check_data=false] [device=auto|cpu|cuda]
                         [trust=my.own.Model,my.own.reader] [out=scores.json] [overwrite=true]
    """
    path = output_path(out, overwrite) if out else None
    from imle.metrics.evaluation import Evaluation
    from imle.report.scores import as_text, score_rows
    from imle.runs.build import call, stored_target
    from imle.runs.fitted import FittedRun
    from imle.runs.folder import RunFolder, write_scores
    from imle.runs.networks import frozen_networks
    from imle.runs.run_data import check_same, read_data, with_condition
    from imle.runs.trained import load

    sampler, folder = load(run, checkpoint, device, trust), RunFolder(run)
    config, last = folder.read_config() | {"data": folder.data_settings()}, folder.read_checkpoint("last")
    if isinstance(sampler, FittedRun):
        raise UserError(
            "this run fitted a family to all its rows, so none are held out: its estimates are in summary.txt"
        )
    if not config["data"]:
        raise UserError("this run was saved from Python, and does not name its data: use imle.evaluate(model, data)")
    for section in filter(config.get, ("data", "condition")):
        stored_target(config[section].get("_target_"), section, trust.split(","))
    splits = read_data(config["data"] | (data or {}), last)
    if check_data:
        check_same(splits, splits.fingerprint(), last)
    splits = with_condition(splits, config.get("condition")).for_model(sampler.schema, sampler.condition)
    splits.check_fits(sampler)
    settings = {"samples": samples, "split": split, "features": features, "resolution": resolution, "target": target}
    evaluation = call(Evaluation, settings, "", splits, trained_on=frozen_networks(config))
    scores = evaluation.score_model(sampler)
    print(f"{as_text(score_rows(scores))}\n\nOf {scores['samples']:,} samples.")
    if path:
        write_scores(path, scores)


def main() -> None:
    run_command(evaluate)
