"""Mirroring and shifting images onto those that they most resemble."""

from collections.abc import Sequence

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.fft import irfft2, rfft2
from torch.nn.functional import interpolate, pad

from imle.pairwise.search import Indexable, nearest

_REACH = 8  # a shift is at most a side over this
_SIDE, _FREQUENCIES = 32, 5  # of an image where it is described, and how many are kept each way
_CANDIDATES, _PIECE_VALUES = 2, 2**19  # for each image, and as many for its mirror image


def aligned(images: Tensor, sets: Sequence[Indexable], distances: Tensor) -> Tensor:
    """Each image (n, c, h, w), mirrored and shifted if that brings it nearer to any of the sets' than its `distances`.

    Candidates are found by their spectra, which a shift hardly changes. They come from all the sets together, so no
    set is favoured.
    """
    device, images, distances = images.device, images.cpu(), distances.cpu()
    step = max(1, _PIECE_VALUES // images[0].numel())
    spectra = [_spectra(part[at : at + step].cpu()) for part in sets for at in range(0, len(part), step)]
    moved = images.clone()
    for view in images, images.flip(3):
        candidates = nearest(_spectra(view), torch.cat(spectra), k=_CANDIDATES)[1]
        for rows in torch.arange(len(view)).split(step):
            for targets in (_gathered(sets, column) for column in candidates[rows].T):
                shifted = _shifted_onto(view[rows], targets)
                new = (shifted - targets).flatten(1).square().sum(1).to(distances)
                is_nearer = new < distances[rows]
                moved[rows[is_nearer]] = shifted[is_nearer]
                distances = distances.index_put((rows[is_nearer],), new[is_nearer])
    return moved.to(device)


def _spectra(images: Tensor) -> Tensor:
    sides = [min(side, _SIDE) for side in images.shape[2:]]
    small = interpolate(images, sides, mode="area") if max(images.shape[2:]) > _SIDE else images
    sizes = rfft2(small)[..., :_FREQUENCIES].abs().roll(_FREQUENCIES - 1, 2)[:, :, : 2 * _FREQUENCIES - 1]
    return sizes.sqrt().flatten(1)


def _gathered(sets: Sequence[Indexable], indices: Tensor) -> Tensor:
    """`indices` count through one set after another."""
    pieces, places = [], []
    for part in sets:
        places.append(((indices >= 0) & (indices < len(part))).nonzero()[:, 0])
        pieces.append(part[indices[places[-1]]].cpu())
        indices = indices - len(part)
    return torch.cat(pieces)[torch.cat(places).argsort()]


def _shifted_onto(images: Tensor, targets: Tensor) -> Tensor:
    """By the shift with the least squared distance. Edge pixels fill what it uncovers."""
    (height, width), (down, across) = images.shape[2:], (side // _REACH for side in images.shape[2:])
    padded = pad(images, (across, across, down, down), mode="replicate")
    size, box = [next_fast_len(side, real=True) for side in padded.shape[2:]], torch.ones(height, width)
    products = (rfft2(padded, size) * rfft2(targets, size).conj()).sum(1)
    squares = rfft2(padded.square().sum(1), size) * rfft2(box, size).conj()
    best = irfft2(squares - 2 * products, size)[:, : 2 * down + 1, : 2 * across + 1].flatten(1).argmin(1)
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(len(images)), :, best // (2 * across + 1), best % (2 * across + 1)]
