"""Numbers as people write them, in either decimal convention."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from imle.errors import UserError

Decimal = Literal[".", ","]

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "."}
_TIDY = str.maketrans({"−": "-", "\xa0": " ", "\u202f": " ", "’": "'"})
_NUMBER = {
    mark: re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def looks_numeric(cell: str) -> bool:
    return any(pattern.fullmatch(cell.translate(_TIDY).strip()) for pattern in _NUMBER.values())


def find_decimal(columns: Iterable[Sequence[str]], separator: str) -> Decimal:
    """The mark under which more cells are numbers. 1,234 alone could be either, and so could 1.234 beside a ;"""
    doubtful = None
    for cells in columns:
        for cell in cells:
            if "," in cell or "." in cell:
                readings = [
                    mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell.translate(_TIDY).strip())
                ]
                if len(readings) == 1:
                    return "." if readings == ["."] else ","
                if readings and ("," in cell or separator == ";"):
                    doubtful = cell
    if doubtful:
        raise UserError(
            f"{doubtful.strip()} may have a decimal mark or a thousands mark: set data.decimal to . or \"','\""
        )
    return "."


def parse_column(cells: Sequence[str], decimal: Decimal, name: str, lines: Sequence[int]) -> np.ndarray:
    """Missing values become NaN; anything else that is not a number is an error."""
    if decimal == "." and "_" not in "".join(cells):
        try:
            return np.array(list(map(float, cells)))
        except ValueError:
            pass
    plain = str.maketrans({decimal: ".", ".,".replace(decimal, ""): None, " ": None, "'": None})
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        if _NUMBER[decimal].fullmatch(cell := cell.translate(_TIDY).strip()):
            values[index] = float(cell.translate(plain))
        elif not is_missing(cell):
            raise UserError(
                f"line {lines[index]}: {cell[:40]!r} in column {name} is not a number. data.columns=[…] chooses columns"
            )
    return values
