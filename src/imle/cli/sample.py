"""`imle-sample`"""

from typing import Any, Literal

from pydantic import PositiveInt

from imle.cli.commands import output_path, run_command
from imle.errors import UserError


def sample(
    run: str,
    out: str,
    n: PositiveInt = 64,
    seed: int = 0,
    label: str | None = None,
    condition: str | None = None,
    checkpoint: Literal["last", "best"] = "last",
    device: str = "auto",
    trust: str = "",
    overwrite: bool = False,
    data: dict[str, Any] | None = None,
    fixed: dict[str, str] | None = None,
    quantiles: str | None = None,
) -> None:
    """Draws samples from a trained model.

    usage: imle-sample run=RUN out=FILE [n=64] [seed=0] [checkpoint=last|best] [device=auto|cpu|cuda]
                       [label=3,7] [condition=FILE] [quantiles=[0.05,0.5,0.95]] [fixed.COLUMN=VALUE]
                       [trust=my.own.Model] [overwrite=true]

    out ends in .png for one picture, in .npy or .csv for the values, or names a folder for a PNG each.
    A conditional model draws n samples for each label, or for each condition in a table, an .npy file, an image
    or a folder of images. A table is read as the run's was, unless data.decimal=, data.separator=, … say otherwise.
    With quantiles it writes those in place of samples, to .csv or .npy: one row for each condition.
    A model of a whole table holds columns fixed: those of fixed.…, or in turn those of each row of the condition.
    """
    path = output_path(out, overwrite)
    from imle.data.given import read_given
    from imle.data.schema import Dialect
    from imle.report.samples import write_quantiles, write_samples
    from imle.runs.build import call
    from imle.runs.ranges import checked_levels
    from imle.runs.trained import load

    sampler = load(run, checkpoint, device, trust)
    dialect = call(Dialect, data or {}, "data")
    if fixed and condition:
        raise UserError("give either fixed.COLUMN=VALUE or condition=FILE")
    if fixed or (condition and sampler.schema.is_synthetic and not sampler.condition and label is None):
        given: Any = sampler.read_fixed(fixed or condition, dialect)
    else:
        given = read_given(sampler.condition, sampler.schema, label, condition, dialect)
    if quantiles is not None:
        if given is None or not sampler.condition:
            raise UserError("quantiles are for a conditional model, with condition=FILE or label=…")
        write_quantiles(sampler, checked_levels(quantiles.strip("[] ").split(",")), path, given)
        print(f"Wrote the quantiles for {len(given):,} conditions to {path}")
        return
    total = write_samples(sampler, n, seed, path, out.endswith("/") or path.is_dir(), given)
    print(f"Wrote {total:,} samples to {path}")


def main() -> None:
    run_command(sample)
