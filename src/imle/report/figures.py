"""The paper's four figures, as pictures."""

import math
from collections.abc import Mapping

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn.functional import interpolate

from imle.data.schema import Schema
from imle.data.split import Split
from imle.data.splits import Splits
from imle.models.sampling import Sampler, seeded
from imle.objectives.table_errors import pair_errors
from imle.pairwise import nearest_among
from imle.report.forecasts import calibration_plot, ranges_plot, responses_plot
from imle.report.plots import samples_over_data, with_examples
from imle.report.tables import column_charts, pair_chart
from imle.runs.forecasts import Forecasts
from imle.runs.sampler import DataSampler

PROGRESS_ROWS = 8
_COLUMNS = 10
_SMALLEST_TILE = 56  # pixels on screen
_GAP = 2


def run_figures(model: DataSampler, splits: Splits, snapshots: Mapping[int, Tensor]) -> dict[str, Image.Image]:
    """All four for images, and the samples over the data for anything else."""
    sampler, schema = model.encoded_as(splits.schema), splits.schema
    of_forecasts = _of_forecasts(sampler, splits.validation, schema) if sampler.condition else {}
    if sampler.has_own_conditions and not schema.is_image:
        return {"samples": _beside_conditions(sampler, splits.train.at_most(3000), schema)} | of_forecasts
    count = sampler.affordable(_COLUMNS**2 if schema.is_image else max(500, min(5000, len(splits.train))))
    given = (
        shown_conditions(sampler, splits.validation, count)
        if sampler.has_own_conditions
        else sampler.conditions(count, 0)
    )
    samples = sampler.draw(count, 0, given)
    if not schema.is_image:
        return {"samples": samples_picture(samples, schema, splits.train)} | _of_table(samples, splits) | of_forecasts
    figures = {
        "samples": by_condition(sampler, splits.validation) if sampler.condition else samples_picture(samples, schema),
        **({"progress": progress(snapshots)} if snapshots else {}),
        "interpolation": interpolation(sampler, splits.validation),
        "neighbours": with_examples(neighbours(samples[:40], splits.train)),
    }
    # What is drawn for a real input can be a near copy of it.
    return {
        name: with_examples(picture) if sampler.has_own_conditions else picture for name, picture in figures.items()
    } | of_forecasts


def _of_forecasts(sampler: Sampler, held_out: Split, schema: Schema) -> dict[str, Image.Image]:
    rows = Forecasts.rows_for(sampler, held_out, schema, 100 if schema.is_image else 2000)
    forecasts = Forecasts.of(sampler, rows, schema)
    has_ranges = not schema.is_image and forecasts.chances is None
    return {"calibration": calibration_plot(forecasts)} | ({"ranges": ranges_plot(forecasts)} if has_ranges else {})


def shown_conditions(sampler: Sampler, split: Split | None, count: int) -> Tensor | None:
    """Each class in turn, or the conditions of the split's first examples."""
    if sampler.condition is None or split is None:
        return None
    if sampler.condition.classes:
        return torch.arange(count) % sampler.condition.classes
    return split.given(torch.arange(count) % len(split))


def by_condition(sampler: Sampler, split: Split) -> Image.Image:
    """A row for each condition. If that is not a label, the row starts with it, if it is an image, and the truth."""
    assert sampler.condition is not None
    rows = min(_COLUMNS, sampler.condition.classes or len(split))
    given = shown_conditions(sampler, split, rows)
    assert given is not None
    columns = [] if sampler.condition.classes else [split[:rows]]
    if given.ndim == 4 and given.shape[1] in (1, columns[0].shape[1]):
        columns.insert(0, interpolate(given, columns[0].shape[2:]).expand_as(columns[0]))
    columns += [sampler.draw(rows, seed, given) for seed in range(_COLUMNS - len(columns))]
    return grid(torch.stack(columns, 1).flatten(0, 1), _COLUMNS)


def _beside_conditions(sampler: Sampler, split: Split, schema: Schema) -> Image.Image:
    given = split.given()
    assert schema.given is not None and given is not None  # noqa: PT018
    values = schema.given.decode(given), schema.decode(sampler.draw(len(split), 0, given)), schema.decode(split[:])
    inputs, samples, data = (part.flatten(1).numpy() for part in values)
    return responses_plot(inputs, samples, data, schema)


def samples_picture(samples: Tensor, schema: Schema, data: Split | None = None) -> Image.Image:
    if schema.is_image:
        return grid(samples, math.ceil(math.sqrt(len(samples))))
    values, real = schema.decode(samples), None if data is None else schema.decode(data.at_most(5000)[:].cpu())
    return values_picture(values, real, schema)


def values_picture(samples: Tensor, data: Tensor | None, schema: Schema) -> Image.Image:
    """Scatter plots of the first numbers. A table without two of them has a chart for each column."""
    if not schema.is_synthetic:
        return samples_over_data(samples, data, schema.value_names if schema.columns else None)
    numbers = [at for at, column in enumerate(schema.columns) if column.axis.has_range and column.kind != "date"]
    if len(numbers) < 2:
        return column_charts(schema.columns, samples.numpy(), None if data is None else data.numpy())
    names = [schema.columns[at].name for at in numbers]
    return samples_over_data(samples[:, numbers], None if data is None else data[:, numbers], names, blurred=True)


def _of_table(samples: Tensor, splits: Splits) -> dict[str, Image.Image]:
    if not (schema := splits.schema).is_whole_table:
        return {}
    sides = samples, splits.train.at_most(len(samples))[:], splits.validation.at_most(10_000)[:]
    drawn, real, held_out = (schema.decode(side).double().numpy() for side in sides)
    figures = {"columns": column_charts(schema.columns, drawn, real)}
    if schema.size > 1:
        errors = (pair_errors(schema.columns, rows[: len(real)], held_out) for rows in (drawn, real))
        figures["pairs"] = pair_chart(schema.columns, *errors)
    return figures


def progress(snapshots: Mapping[int, Tensor]) -> Image.Image:
    """A row for each fixed latent, and a column for each epoch, which is written above it."""
    epochs = sorted(snapshots)
    body = grid(torch.stack([snapshots[epoch] for epoch in epochs], 1).flatten(0, 1), len(epochs))
    picture = Image.new("RGB", (body.width, body.height + 18), "white")
    picture.paste(body, (0, 18))
    for column, epoch in enumerate(epochs):
        centre = (column + 0.5) * body.width / len(epochs), 9
        ImageDraw.Draw(picture).text(centre, str(epoch), fill="black", anchor="mm", font_size=13)
    return picture


def interpolation(sampler: Sampler, held_out: Split | None = None, rows: int = 6) -> Image.Image:
    """Each row starts at a sample and runs straight, in latent space, to the next. The last runs to the first."""
    anchors = sampler.latents(rows, seeded(1))
    shares = torch.arange(_COLUMNS, device=anchors.device)[:, None] / _COLUMNS
    path = torch.lerp(anchors[:, None], anchors.roll(-1, 0)[:, None], shares)
    given = shown_conditions(sampler, held_out, rows)
    given = None if given is None else given.repeat_interleave(_COLUMNS, 0)
    return grid(sampler.decode(path.flatten(0, 1), given).cpu(), _COLUMNS)


def neighbours(samples: Tensor, train: Split) -> Image.Image:
    """Pairs: a sample, and to its right the nearest training image."""
    _, indices = nearest_among(samples, train)
    pairs = torch.cat([samples, train[indices]], dim=3)
    return grid(pairs, _COLUMNS // 2, gap=8)


def grid(images: Tensor, columns: int, gap: int = _GAP) -> Image.Image:
    """Images (n, channels, height, width), row by row. Small ones are enlarged without smoothing."""
    zoom = math.ceil(_SMALLEST_TILE / images.shape[2])
    height, width = images.shape[2] * zoom, images.shape[3] * zoom
    rows = math.ceil(len(images) / columns)
    picture = Image.new("RGB", (columns * (width + gap) + gap, rows * (height + gap) + gap), "white")
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        tile = as_picture(image).resize((width, height), Image.Resampling.NEAREST)
        picture.paste(tile, (gap + column * (width + gap), gap + row * (height + gap)))
    return picture


def as_picture(image: Tensor) -> Image.Image:
    """(channels, height, width) in [0, 1]"""
    return Image.fromarray((image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).squeeze(2).numpy())
