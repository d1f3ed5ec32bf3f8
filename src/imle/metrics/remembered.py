"""Real data's scores, which are the same after every run, kept in the user's cache."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress

from torch import Tensor

from imle.data.splits import digest_of
from imle.files import cache_folder, replacing

_RECIPE = 4  # part of the cache's key: raise it with any change to a score


def remembered(settings: object, data: Sequence[Tensor], compute: Callable[[], dict[str, float]]) -> dict[str, float]:
    """`settings` and `data` are all that the scores depend on."""
    key = digest_of((_RECIPE, settings, [tensor.dtype for tensor in data]), data)
    path = cache_folder() / "scores" / f"{key}.json"
    with suppress(OSError, ValueError):  # a missing or damaged copy is computed anew
        return json.loads(path.read_text())
    scores = compute()
    with suppress(OSError), replacing(path) as partial:  # a cache may be read-only
        partial.write_text(json.dumps(scores))
    return scores
