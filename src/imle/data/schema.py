"""What an example is: an image, an array or named columns. It encodes them for a model, and decodes them again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt, StrictBool
from torch import Tensor

from imle.data.support import Support, possible
from imle.errors import UserError
from imle.models.networks.generator import is_image
from imle.models.networks.margins import Axis

_MOST_CHAINED = 8

if TYPE_CHECKING:  # it takes a while to load, and only tables need it
    import pandas as pd

Kind = Literal["number", "integer", "category", "boolean", "date"]

_MOST_CORNERS = 16
_FARTHEST_CENTRE = 1e4  # in scales from 0. Beyond, float32's steps are over a thousandth of the scale


@dataclass(frozen=True)
class Dialect:
    """How a file writes its table. Whatever is None is found from the file, or asked for."""

    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: StrictBool | PositiveInt | None = None  # whether there is one, or its line
    quotes: bool | None = None  # whether " encloses cells
    day_first: bool | None = None  # in dates such as 01/02/2024
    match_case: bool | None = None  # whether letter case tells categories apart
    missing_marks: Sequence[str] | None = None  # what stands for a missing value, beside an empty cell
    sheet: str | None = None

    def __post_init__(self) -> None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(self.separator), self.separator)
        if separator and (len(separator) > 1 or not separator.isascii() or separator in '"\r\n'):
            raise UserError(f"data.separator={separator}: it must be one character, or tab, or space")
        object.__setattr__(self, "separator", separator)


@dataclass(frozen=True)
class Column:
    """Its values are numbers as written, days since 1970, or an indicator for each category but the first.

    With a `support`, as in a synthetic table, a category is its place among the levels, and NaN is a missing value.
    """

    name: str
    kind: Kind = "number"
    levels: Sequence[str] = ()
    unit: str = ""  # what is written beside each number; of a date, "D" or "s" for whole days or seconds
    date_format: str = ""
    centre: float = 0.0
    scale: float = 1.0
    support: Support | None = None
    is_angle: bool = False  # in radians

    @property
    def has_indicators(self) -> bool:
        return self.kind == "category" and not self.support

    @property
    def value_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels[1:]] if self.has_indicators else [self.name]

    def standardised(self, values: Any) -> "Column":
        if self.kind == "category":
            return self
        with np.errstate(all="ignore"):  # a marker such as 1e300 is an outlier to a family, which needs neither
            centre = float(np.mean(values, dtype=float))
            deviations = np.subtract(values, centre, dtype=float)
            scale = float(np.sqrt(np.einsum("i,i", deviations, deviations) / len(values)))
        return replace(self, centre=centre, scale=scale or abs(centre) or 1.0)

    @property
    def axis(self) -> Axis:
        if not (support := self.support):
            return Axis()
        low, high, *spikes = ((value - self.centre) / self.scale for value in (*support.ends, *support.spikes))
        kinds = support.has_missing, bool(support.bounds), self.kind != "category"
        return Axis(spikes, *kinds, (low, high), support.spacing / self.scale)

    def __str__(self) -> str:
        levels = ", ".join(self.levels[:6]) + f" and {len(self.levels) - 6} more" * (len(self.levels) > 6)
        detail = levels or self.date_format or (self.unit and f"in {self.unit}")
        return f"{self.name} ({self.kind}{f': {detail}' * bool(detail)})"


@dataclass(frozen=True)
class Schema:
    """A model sees each column's (value - centre) / scale. Images, in [0, 1], and plain arrays are as they are."""

    shape: tuple[int, ...]
    columns: tuple[Column, ...] = ()
    given: "Schema | None" = None  # a conditional model's input, unless that is a label
    dialect: Dialect | None = None
    black_and_white: tuple[float, float] | None = None  # of images that were stored in more than 8 bits

    @classmethod
    def of_columns(cls, columns: Sequence[Column], **others: Any) -> "Schema":
        return cls((sum(len(column.value_names) for column in columns),), tuple(columns), **others)

    @classmethod
    def of_array(cls, values: Tensor) -> "Schema":
        """Plain, unless float32 would blur values that lie far from 0, as times do: then each is a column."""
        plain = cls(tuple(values.shape[1:]))
        if values.dtype not in (torch.float64, torch.int64) or plain.is_image or len(values) < 2:
            return plain
        columns = replace(plain, columns=tuple(map(Column, plain.value_names))).standardised(values)
        return columns if columns.dtype == torch.float64 else plain

    @classmethod
    def from_plain(cls, stored: Mapping[str, Any]) -> "Schema":
        """The inverse of `dataclasses.asdict`."""
        columns = tuple(
            Column(**column | {"support": column.get("support") and Support(**column["support"])})
            for column in stored["columns"]
        )
        given, dialect = stored["given"] and cls.from_plain(stored["given"]), stored["dialect"]
        return cls(tuple(stored["shape"]), columns, given, dialect and Dialect(**dialect), stored["black_and_white"])

    @property
    def needs_float64(self) -> bool:
        """Which Apple's MPS lacks."""
        return torch.float64 in (self.dtype, (self.given or self).dtype)

    @property
    def is_image(self) -> bool:
        return is_image(self.shape)

    @property
    def is_window(self) -> bool:
        return len(self.shape) == 2 and bool(self.columns) and self.columns[0].name.endswith("]")

    @property
    def is_synthetic(self) -> bool:
        """Whether it says all the values that its columns take."""
        return any(column.support for column in self.columns)

    @property
    def is_whole_table(self) -> bool:
        """Whether all its columns are modelled, and none is given."""
        return bool(self.columns) and not self.given and self.shape == (len(self.columns),)

    @property
    def has_corners(self) -> bool:
        return self.is_synthetic and bool(self.may_lack or any(column.levels for column in self.columns))

    @property
    def is_wide(self) -> bool:
        """Whether these are so many numbers that a committee draws them from noise, and not one after another."""
        return self.size > _MOST_CHAINED and not self.has_corners

    @property
    def axes(self) -> list[Axis]:
        return [column.axis for column in self.columns] if self.is_synthetic else [Axis()] * self.size

    @property
    def may_lack(self) -> list[str]:
        """The columns whose missing values are modelled."""
        return [column.name for column in self.columns if column.support and column.support.has_missing]

    @property
    def size(self) -> int:
        return torch.Size(self.shape).numel()

    @property
    def all_columns(self) -> tuple[Column, ...]:
        return self.columns + (self.given.columns if self.given else ())

    @property
    def value_names(self) -> list[str]:
        named = [name for column in self.columns for name in column.value_names]
        return named or [f"x{index}" for index in range(self.size)]

    def one_step(self) -> "Schema":
        """Of a window (steps, columns), whose own columns are named as x[0], y[0], x[1], …"""
        return Schema.of_columns([replace(c, name=c.name.rpartition("[")[0]) for c in self.columns[: self.shape[1]]])

    @cached_property
    def dtype(self) -> torch.dtype:
        """What it takes to hold the values."""
        is_fine = any(c.kind == "date" or abs(c.centre) > _FARTHEST_CENTRE * c.scale for c in self.columns)
        return torch.float64 if is_fine or self.is_synthetic else torch.float32

    @property
    def is_encoded(self) -> bool:
        return any((column.centre, column.scale) != (0, 1) for column in self.all_columns)

    def standardised(self, values: Tensor) -> "Schema":
        """With the centres and scales of these values, (n, *shape). Indicators stay 0 or 1."""
        rows = values.flatten(1).numpy(force=True)
        columns = (
            column.standardised(rows[:, start]) for column, start in zip(self.columns, self._starts, strict=False)
        )
        return replace(self, columns=tuple(columns))

    def __str__(self) -> str:
        if self.given and self.is_window:
            states, actions = (
                f"{side.shape[0]} steps of {', '.join(side.one_step().value_names)}" for side in (self.given, self)
            )
            return f"Modelled: {actions}\nGiven:    {states}"
        given = f"\nGiven:    {', '.join(map(str, self.given.columns))}" if self.given else ""
        return f"Modelled: {', '.join(map(str, self.columns))}{given}" if self.columns else f"shape {self.shape}"

    def as_written(self) -> "Schema":
        """For a family, which works in the data's own units and need not draw whole numbers."""
        columns = (Column(c.name, unit=c.unit) if c.kind in ("integer", "boolean") else c for c in self.columns)
        given = self.given and replace(self.given, columns=_unscaled(self.given.columns))
        return replace(self, columns=_unscaled(columns), given=given)

    def encode(self, values: Tensor) -> Tensor:
        """Values that need it must come in float64, so that the centre is gone before any rounding."""
        if not self.columns:
            return values
        dtype = torch.float64 if values.dtype == torch.int64 else torch.promote_types(values.dtype, self.dtype)
        centres, scales = (part.to(values.device, dtype) for part in self._encoding[:2])
        return (values.to(dtype) - centres) / scales

    def decode(self, encoded: Tensor) -> Tensor:
        if not self.columns:
            return encoded
        centres, scales = (part.to(encoded.device, self.dtype) for part in self._encoding[:2])
        is_whole, is_flag = (part.to(encoded.device) for part in self._encoding[2:])
        values = centres + scales * encoded.to(self.dtype)
        if self.is_synthetic:
            return possible(values, [c.support for c in self.columns if c.support], [c.centre for c in self.columns])
        return values.round().clamp(0, 1).where(is_flag, values.round().where(is_whole, values))

    def points(self, encoded: Tensor) -> Tensor:
        """Encoded examples as points whose distances mean something: categories and gaps have corners of their own."""
        if not self.has_corners:
            return encoded
        parts = []
        for column, values in zip(self.columns, encoded.T, strict=True):
            is_missing = values.isnan()
            if column.kind == "category":
                parts.append(_corners(len(column.levels) + 1).to(values)[values.nan_to_num(-1).long()])
            else:
                parts += [values.nan_to_num(0)[:, None], is_missing[:, None].to(values)][: 1 + column.axis.has_missing]
        return torch.cat(parts, 1)

    def values(self, frame: "pd.DataFrame") -> np.ndarray:
        """(n, *shape) in float64, from a frame as the reader makes it."""
        import pandas as pd

        def part(column: Column) -> Any:
            cells = frame[column.name]
            if column.kind != "category":
                return cells
            return (
                pd.get_dummies(cells, drop_first=True) if column.has_indicators else cells.cat.codes.mask(cells.isna())
            )

        parts = map(part, self.columns)
        return np.column_stack([part.to_numpy(float) for part in parts]).reshape(len(frame), *self.shape)

    def frame(self, values: np.ndarray | Tensor) -> "pd.DataFrame":
        """Values (n, *shape) as people read them, with categories, booleans and dates."""
        import pandas as pd

        rows, named = np.asarray(values).reshape(len(values), self.size), dict[str, Any]()
        for column, start, end in zip(self.columns, self._starts, self._starts[1:], strict=False):
            cells = rows[:, start]
            if column.kind == "category":
                places = (rows[:, start:end] > 0.5) @ np.arange(1, 1 + end - start) if column.has_indicators else cells
                cells = pd.Categorical.from_codes(np.nan_to_num(places, nan=-1).astype(int), column.levels)
            elif column.kind == "date":
                cells = (cells * (1 if column.unit == "D" else 86_400)).round().astype(f"datetime64[{column.unit}]")
            elif column.kind != "number" and (cells == cells.round()).all():
                cells = cells.astype(bool if column.kind == "boolean" else np.int64)
            elif column.kind != "number" and column.support:  # with missing values
                cells = pd.array(cells, "boolean" if column.kind == "boolean" else "Int64")
            named[column.name] = cells
        return pd.DataFrame(named) if named else pd.DataFrame(rows, columns=self.value_names)

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *(len(column.value_names) for column in self.columns)]).tolist()

    @cached_property
    def _encoding(self) -> tuple[Tensor, ...]:
        """For each value: its centre, its scale, whether it is whole, and whether it is 0 or 1."""
        each = [column for column in self.columns for _ in column.value_names]
        parts = [
            (c.centre, c.scale, c.kind == "integer" or (c.kind, c.unit) == ("date", "D"), c.kind == "boolean")
            for c in each
        ]
        return tuple(torch.from_numpy(np.array(part)).view(self.shape) for part in zip(*parts, strict=True))


def _corners(count: int) -> Tensor:
    """About √2 apart, as two values of a number in standard units are. Exactly so, if there are few."""
    if count <= _MOST_CORNERS:
        return torch.eye(count)
    return torch.nn.functional.normalize(torch.randn(count, _MOST_CORNERS, generator=torch.Generator().manual_seed(0)))


def _unscaled(columns: Iterable[Column]) -> tuple[Column, ...]:
    return tuple(replace(column, centre=0.0, scale=1.0) for column in columns)
