"""Drawing a pool of samples without ever holding it whole."""

import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor


def pool_chunks(
    draw: Callable[[int], tuple[Tensor, Tensor]], size: int, piece: int, chunk_rows: int, deadline: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """Latents and their points, in even chunks of about `chunk_rows` that reuse one buffer.

    Args:
        draw: gives that many fresh latents and their points. It is asked for at most `piece` at a time.
        deadline: on `time.monotonic`'s clock. Once it has passed, the pool ends short of `size`.
    """
    piece = min(piece, size)
    pieces, chunks = -(-size // piece), -(-size // chunk_rows)
    buffer, latents, filled = None, [], 0
    for start in range(0, size, piece):
        new_latents, points = draw(min(piece, size - start))
        if buffer is None:
            buffer = points.new_empty(-(-pieces // chunks) * piece, points.shape[1])
        latents.append(new_latents)
        buffer[filled : filled + len(points)] = points
        filled += len(points)
        is_last = start + piece >= size or time.monotonic() > deadline
        if is_last or filled == len(buffer):
            yield torch.cat(latents), buffer[:filled]
            latents, filled = [], 0
        if is_last:
            return
