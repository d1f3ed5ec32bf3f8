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
    `conditions`: int64 labels of shape (batch,), or values. Values and samples are float32, or float64 where a
    column needs it, as times do.
    """
    path = output_path(out, overwrite)
    from imle.runs.export import export_model, label_numbers
    from imle.runs.trained import load

    sampler = load(run, checkpoint, trust=trust)
    export_model(sampler, path)
    shape = ", ".join(map(str, sampler.shape))
    inputs = f" and conditions {('batch', *sampler.condition.shape)}".replace("'", "") if sampler.condition else ""
    print(f"Wrote {path}: latents (batch, {sampler.latent_dim}) from N(0, 1){inputs} -> samples (batch, {shape})")
    if sampler.condition and sampler.condition.names and not label_numbers(sampler):
        print("Labels:", ", ".join(f"{place} is {name}" for place, name in enumerate(sampler.condition.names[:50])))
    given = sampler.schema.given
    for side, schema in ("Samples", sampler.schema), (f"Conditions, in {str(sampler.condition_dtype)[6:]},", given):
        if schema and schema.is_synthetic:
            print(f"{side} have these columns, with NaN for a missing value and dates in days since 1970:")
            for column in schema.columns:
                places = ", ".join(f"{place} is {name}" for place, name in enumerate(column.levels))
                print(f"  {column.name}: {places or column.kind}")
        elif schema and schema.is_window:
            print(f"{side} have a row for each step, the earliest first:", ", ".join(schema.one_step().value_names))
        elif schema and schema.columns and schema is given:
            print(f"{side[:-1]}:", ", ".join(schema.value_names))


def main() -> None:
    run_command(export)
