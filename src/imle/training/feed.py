"""How training examples reach the device, so that no step has to wait for the host."""

import torch
from torch import Tensor

from imle.data.augmentation import Augmentation
from imle.data.split import Split
from imle.models.sampling import seeded

_PIECE_BYTES = 2**26


class Feed:
    """Examples stay on the device if they take under a quarter of its memory.

    Otherwise those of each round are sent ahead through pinned memory or, if even they do not fit, batch by batch.
    """

    def __init__(self, examples: Split, device: torch.device, augmentation: Augmentation | None = None) -> None:
        self.device, self.augmentation = device, augmentation
        self._room = torch.cuda.mem_get_info(device)[1] / 4 if device.type == "cuda" else torch.inf
        self.examples = examples.to(device) if self._fits(examples, len(examples)) else examples
        self._views = torch.eye(2, 3, device=device).expand(len(examples), 2, 3)
        self._sent: tuple[Tensor, Split] | None = None  # each example's place among those of the round, and those

    def hold(self, rows: Tensor, seed: int) -> None:
        self.examples.hold(rows, seed)
        self._sent = None
        if self.augmentation:  # one view of each for the round, so that the steps see what was matched
            self._views = self.augmentation.draw(len(self.examples), seeded(seed)).to(self.device)
        is_far = self.device.type != "cpu" and self.examples.values.is_cpu
        if is_far and self._fits(self.examples, len(rows := rows.cpu().unique())):
            places = torch.full([len(self.examples)], len(rows))  # out of range, so that another row is an error
            places[rows] = torch.arange(len(rows))
            self._sent = places.to(self.device), self._send(rows)

    def take(self, rows: Tensor, with_conditions: bool) -> tuple[Tensor, Tensor | None]:
        examples, conditions = self._gather(rows, with_conditions)
        if not self.augmentation:
            return examples, conditions
        views = self._views[rows.to(self.device)]
        if conditions is not None and conditions.ndim == 4:
            conditions = self.augmentation(conditions, views)
        return self.augmentation(examples, views), conditions

    def _gather(self, rows: Tensor, with_conditions: bool) -> tuple[Tensor, Tensor | None]:
        source = self.examples
        if self._sent and not rows.is_cpu:
            rows, source = self._sent[0][rows], self._sent[1]
        rows = rows.to(source.values.device)
        conditions = source.given(rows) if with_conditions else None
        return source[rows].to(self.device), None if conditions is None else conditions.to(self.device)

    def _fits(self, examples: Split, count: int) -> bool:
        return count * _row_bytes(examples) <= self._room

    def _send(self, rows: Tensor) -> Split:
        """The host gathers one piece while the one before is on its way."""
        like = self.examples.subset(rows[:1]).to(self.device)
        values, conditions = (
            None if part is None else part.new_empty(len(rows), *part.shape[1:])
            for part in (like.values, like.conditions)
        )
        assert values is not None
        step = max(1, _PIECE_BYTES // _row_bytes(like))
        for start in range(0, len(rows), step):
            piece = self.examples.subset(rows[start : start + step]).to(torch.device("cpu"))
            for there, here in (values, piece.values), (conditions, piece.conditions):
                if there is not None and here is not None:
                    there[start : start + step].copy_(here.pin_memory() if there.is_cuda else here, there.is_cuda)
        return Split(values, conditions=conditions)


def _row_bytes(examples: Split) -> int:
    return sum(part[:1].nbytes for part in (examples.values, examples.conditions) if part is not None)
