"""`imle-export`"""

from typing import Literal

from imle.cli.commands import output_path, run_command


def export(
    run: str, out: str, checkpoint: Literal["last", "best"] = "last", trust: str = "", overwrite: bool = False
) -> None:
    """Writes a trained model as one file that runs without imle.

    usage: imle-export run=RUN out=FILE [checkpoint=last|best] [trust=my.own.Model] [overwrite=true]

    out ends in .onnx, or in .pt2 for torch.export. The model maps `latents`, float32 draws from N(0, 1) of
    shape (batch, latent size), to `samples` in the data's shape and units. A conditional model also takes
    `conditions`: int64 labels of shape (batch,), or float32 values.
    """
    path = output_path(out, overwrite)
    from imle.runs.export import export_model
    from imle.runs.trained import load

    sampler = load(run, checkpoint, trust=trust)
    export_model(sampler, path)
    shape = ", ".join(map(str, sampler.footprint.shape))
    given = f" and conditions {('batch', *sampler.condition.shape)}".replace("'", "") if sampler.condition else ""
    print(f"Wrote {path}: latents (batch, {sampler.latent_dim}) from N(0, 1){given} -> samples (batch, {shape})")


def main() -> None:
    run_command(export)
