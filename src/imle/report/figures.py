"""The paper's four figures, as pictures."""

import math
from collections.abc import Mapping

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from imle.data.splits import Split
from imle.models.generator import is_image
from imle.models.sampling import Sampler, seeded
from imle.pairwise import nearest_among
from imle.report.plots import samples_over_data

PROGRESS_ROWS = 8
_COLUMNS = 10
_SMALLEST_TILE = 56  # pixels on screen
_GAP = 2


def run_figures(
    sampler: Sampler, samples: Tensor, train: Split, snapshots: Mapping[int, Tensor]
) -> dict[str, Image.Image]:
    """All four for images, and the samples over the data for anything else."""
    if not is_image(samples.shape[1:]):
        return {"samples": samples_picture(samples, train, sampler.columns)}
    return {
        "samples": samples_picture(samples[: _COLUMNS**2]),
        "progress": progress(snapshots),
        "interpolation": interpolation(sampler),
        "neighbours": neighbours(samples[:40], train),
    }


def samples_picture(samples: Tensor, data: Split | None = None, columns: list[str] | None = None) -> Image.Image:
    if is_image(samples.shape[1:]):
        return grid(samples, math.ceil(math.sqrt(len(samples))))
    return samples_over_data(samples, None if data is None else data.at_most(5000)[:].cpu(), columns)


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


def interpolation(sampler: Sampler, rows: int = 6) -> Image.Image:
    """Each row starts at a sample and runs straight, in latent space, to the next. The last runs to the first."""
    anchors = sampler.latents(rows, seeded(1))
    shares = torch.arange(_COLUMNS, device=anchors.device)[:, None] / _COLUMNS
    path = torch.lerp(anchors[:, None], anchors.roll(-1, 0)[:, None], shares)
    return grid(sampler.decode(path.flatten(0, 1)).cpu(), _COLUMNS)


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
