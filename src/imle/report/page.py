"""`report.html`: one page that needs no other file and no network."""

import base64
import shlex
from collections.abc import Sequence

import jinja2
import yaml

from imle.files import replacing
from imle.report.scores import score_rows
from imle.runs.folder import RunFolder

CAPTIONS = {
    "fit": "The fit over the data.",
    "regression": "The fit beside the classical one. Outliers that lie far out are drawn at the edge.",
    "residuals": "Residuals that are standard normal if the model is right. Beyond ±4 the scale is logarithmic. "
    "rows.csv has every row's.",
    "simulations": "The data beside simulations at or near the estimate.",
    "copula": "Draws of the copula over the ranks of the data, both as normal scores.",
    "posterior": "The posterior, with its means and credible intervals. posterior.csv has the draws.",
    "samples": "Random samples, not picked. Conditional images have a row for each label or input, and "
    "an input's row starts with the input and the truth.",
    "ranges": "Validation examples beside what the model draws for their conditions.",
    "calibration": "On validation examples: what the model claims, against how often it is so. The grey band is "
    "what chance alone would give. For images, each pixel counts.",
    "columns": "Each column's distribution. The outer bars also hold the farthest values, and only the commonest "
    "categories are shown.",
    "pairs": "Each pair's error. Where the samples' half is darker than the real rows', that relation is off.",
    "progress": "Fixed latents over the course of training; in a code space, of the prior's. "
    "Each column is headed by the epochs done.",
    "interpolation": "A loop through latent space, row by row. Each row starts at a new sample.",
    "neighbours": "Each sample, and to its right the nearest training image.",
    "curves": "The history. Training and validation match against pools of different sizes; "
    "a prior trains on codes, and is validated on examples.",
}


def write_report(folder: RunFolder, examples: Sequence[str] = ()) -> None:
    """`examples` names the figures that show real ones."""
    config, scores = folder.read_config(), folder.read_scores()
    summary = folder.summary_file.read_text(encoding="utf-8") if folder.summary_file.exists() else None
    pictures = {name: folder.figures / f"{name}.png" for name in CAPTIONS}
    templates = jinja2.Environment(loader=jinja2.PackageLoader("imle.report", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        name=folder.path.resolve().name,
        choices=config["choices"],
        scores=scores,
        summary=summary,
        examples=examples,
        rows=None if summary else score_rows(scores),
        figures=[
            (name, CAPTIONS[name], base64.b64encode(path.read_bytes()).decode())
            for name, path in pictures.items()
            if path.exists()
        ],
        command=shlex.join(["imle-train", *config["overrides"]]),
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True),
    )
    with replacing(folder.report) as partial:
        partial.write_text(page, encoding="utf-8")
