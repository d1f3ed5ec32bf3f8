"""`imle-sample`"""

from typing import Literal

from pydantic import PositiveInt

from imle.cli.commands import output_path, run_command


def sample(
    run: str,
    out: str,
    n: PositiveInt = 64,
    seed: int = 0,
    checkpoint: Literal["last", "best"] = "last",
    device: str = "auto",
    trust: str = "",
    overwrite: bool = False,
) -> None:
    """Draws samples from a trained model.

    usage: imle-sample run=RUN out=FILE [n=64] [seed=0] [checkpoint=last|best] [device=auto|cpu|cuda]
                       [trust=my.own.Model] [overwrite=true]

    out ends in .png for one picture, in .npy or .csv for the values, or names a folder for a PNG each.
    """
    path = output_path(out, overwrite)
    from imle.report.samples import write_samples
    from imle.runs.trained import load

    write_samples(load(run, checkpoint, device, trust), n, seed, path, as_folder=out.endswith("/") or path.is_dir())
    print(f"Wrote {n:,} samples to {path}")


def main() -> None:
    run_command(sample)
