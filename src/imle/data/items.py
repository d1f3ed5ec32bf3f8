"""Examples that stay in a torch Dataset or loader, and are read as they are needed."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from copy import copy
from functools import cached_property, reduce
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from imle.data.split import Change, Split, as_split, joined
from imle.errors import UserError
from imle.models.condition import Condition

_BATCH, _PROBED = 64, 64
_LONGEST_STREAM = 2**16  # what an endless one counts as


class Items(Split):
    """An item is a tensor, a tuple (example, condition), or {"example": …, "condition": …}.

    `values` and `conditions` are only those of a few, which show their shapes.
    """

    values: Any = property(lambda self: self.probe.values)
    conditions: Any = property(lambda self: self.probe.conditions)

    def __init__(self, source: Dataset[Any] | Iterable[Any]) -> None:
        has_index = isinstance(source, Dataset) and not isinstance(source, IterableDataset)
        self.loader: Any = DataLoader(source, _BATCH) if isinstance(source, Dataset) else source
        self.indices: Any = range(len(source)) if has_index and isinstance(source, Sized) else None
        if isinstance(source, DataLoader) and source.batch_sampler and not isinstance(source.dataset, IterableDataset):
            # Those that its sampler draws, which may be only a part of its data set.
            sampled = source.sampler if source.batch_size else (i for batch in source.batch_sampler for i in batch)
            self.indices = sorted(sampled)
        self._changes: tuple[Change, ...] = ()
        self._held: tuple[Tensor, Split] | None = None
        if not len(self):
            raise UserError("there are no examples")

    def __len__(self) -> int:
        return self._stream_length if self.indices is None else len(self.indices)

    def __getitem__(self, index: int | slice | Tensor) -> Tensor:
        return self.subset(torch.tensor([index]))[0] if isinstance(index, int) else self.subset(index)[:]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_stream"}

    @property
    def has_identity(self) -> bool:
        return self.indices is not None

    @cached_property
    def probe(self) -> Split:
        with _seeded(0):
            return self._read(self.some_rows(_PROBED), workers=0)

    def given(self, index: slice | Tensor = slice(None)) -> Tensor | None:
        return None if self.conditions is None else self.subset(index).given()

    def condition(self, names: tuple[str, ...] = ()) -> Condition | None:
        """Labels take a pass over all the items."""
        if not self.is_given_labels:
            return self.probe.condition()
        pieces: Any = [self.given(rows) for rows in torch.arange(len(self)).split(4096)]
        return Condition.of(torch.cat(pieces), names)

    def hold(self, rows: Tensor, seed: int) -> None:
        rows, self._held = rows.cpu().unique(), None
        with _seeded(seed):
            self._held = rows, self._read(rows, getattr(self.loader, "num_workers", 0))

    def subset(self, index: slice | Tensor) -> Split:
        rows = torch.tensor(range(len(self))[index]) if isinstance(index, slice) else index.cpu()
        if self._held:
            places = torch.searchsorted(self._held[0], rows.contiguous()).clamp_max(len(self._held[0]) - 1)
            if torch.equal(self._held[0][places], rows):
                return self._held[1].subset(places)
        with _seeded(0):
            return self._read(rows, workers=0)

    def to(self, device: torch.device) -> Split:
        return self

    def changed(self, change: Change) -> Split:
        other = copy(self)
        other._changes, other._held, other.probe = (*self._changes, change), None, change(self.probe)
        return other

    def _read(self, rows: Tensor, workers: int) -> Split:
        if self.indices is None:
            found = joined(list(islice(self._stream, len(rows))))
        else:
            batches = [[self.indices[row] for row in batch.tolist()] for batch in rows.split(_BATCH)]
            like = {"collate_fn": self.loader.collate_fn, "worker_init_fn": self.loader.worker_init_fn}
            loader = DataLoader(self.loader.dataset, batch_sampler=batches, num_workers=workers, **like)
            found = joined([_from_batch(batch) for batch in loader])
        return reduce(Split.changed, self._changes, found)

    def _one_pass(self) -> Iterator[Split]:
        for batch in map(_from_batch, self.loader):
            yield from (batch.subset(slice(row, row + 1)) for row in range(len(batch)))

    @cached_property
    def _stream_length(self) -> int:
        count, batches = 0, iter(self.loader)
        if batches is self.loader:
            raise UserError("an iterator can be read only once: give a Dataset, a DataLoader or a list of batches")
        while count < _LONGEST_STREAM and (batch := next(batches, None)) is not None:
            count += len(_from_batch(batch))
        return min(count, _LONGEST_STREAM)

    @cached_property
    def _stream(self) -> Iterator[Split]:
        """Without an index, any rows that are asked for are the next ones."""
        while True:
            yield from self._one_pass()


def _from_batch(batch: Any) -> Split:
    if isinstance(batch, Mapping):
        batch = batch.get("example"), batch.get("condition")
    examples, conditions, *_ = (*batch, None) if isinstance(batch, list | tuple) else (batch, None)
    if not isinstance(examples, Tensor):
        raise UserError('an item must be a tensor, a tuple that starts with one, or {"example": …, "condition": …}')
    return as_split(examples, conditions if isinstance(conditions, Tensor) else None)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Augmentation draws from the global streams. With its own seed it is the same on each rank and on a resume."""
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])  # noqa: NPY002
