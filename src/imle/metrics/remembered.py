"""Real data's scores, which are the same after every run, kept in the user's cache."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress

import torch
from torch import Tensor

from imle.files import cache_folder, replacing

_RECIPE = 1  # part of the cache's key: raise it with any change to a score


def remembered(settings: object, data: Iterable[Tensor], compute: Callable[[], dict[str, float]]) -> dict[str, float]:
    """`settings` and `data` are all that the scores depend on."""
    digest = hashlib.sha256(repr((_RECIPE, settings)).encode())
    for tensor in data:
        digest.update(repr((tensor.shape, tensor.dtype)).encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    path = cache_folder() / "scores" / f"{digest.hexdigest()[:32]}.json"
    with suppress(OSError, ValueError):  # a missing or damaged copy is computed anew
        return json.loads(path.read_text())
    scores = compute()
    with suppress(OSError), replacing(path) as partial:  # a cache may be read-only
        partial.write_text(json.dumps(scores))
    return scores
