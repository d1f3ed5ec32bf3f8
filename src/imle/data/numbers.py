"""Numbers as people write them: in either decimal convention, with thousands marks, and beside a unit."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from imle.data.schema import Dialect
from imle.errors import UserError

_NUMBERS = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    for mark, other in (".,", ",.")
}
_MONEY = "$¢£¥\u20a0-\u20cf"
_BEFORE, _AFTER = rf"[A-Z]{{0,2}}[{_MONEY}]|[A-Z]{{3}} ", rf"[%°{_MONEY}]?[^\W\d][^\d\s]{{0,7}}|[%°{_MONEY}]"
AMOUNT = re.compile(rf"[+-]?(?P<before>{_BEFORE})? ?(?P<number>{'|'.join(_NUMBERS.values())}) ?(?P<after>{_AFTER})?")


def proven_decimal(cells: Iterable[str]) -> Any:
    """The mark of the first number that reads in only one way."""
    for found in filter(None, map(AMOUNT.fullmatch, cells)):
        readings = [mark for mark, pattern in _NUMBERS.items() if re.fullmatch(pattern, found["number"])]
        if len(readings) == 1 or (found["before"] in ("$", "£") and "," in found["number"]):
            return readings[0]
    return None


def find_decimal(samples: list[list[str]], dialect: Dialect, usual: Any) -> Any:
    """The proven mark, or else the `usual` one. 1,234 reads both ways, and so does 4.023 beside 987."""
    if decimal := proven_decimal(cell for some in samples for cell in some) or usual:
        return decimal
    for some in samples:
        numbers = [found["number"].lstrip("+-") for found in map(AMOUNT.fullmatch, some) if found]
        may_group = dialect.separator == ";" or (dialect.separator != "," and any(map(str.isdecimal, numbers)))
        for number in (number for number in numbers if "," in number or ("." in number and may_group)):
            raise UserError(f"{number} may have a decimal mark or a thousands mark: set data.decimal to . or ,")
    return None


def parse_numbers(cells: pd.Series, unit: str, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """With NaN for a cell without a digit, whatever it says; and which other cells are no numbers."""
    if not cells.str.isascii().all():
        cells = cells.str.normalize("NFKC").str.replace("−", "-").str.replace("’", "'")
    cells = (cells.str.replace(f"{unit} ", "").str.replace(unit, "") if unit else cells).str.strip()
    is_number = cells.str.fullmatch(_NUMBERS[decimal])
    is_bad = ~is_number
    is_bad[is_bad] = cells[is_bad].str.contains(r"\d")
    for mark in ".,' ".replace(decimal, ""):
        cells = cells.str.replace(mark, "")
    return cells.where(is_number).str.replace(",", ".").astype("double[pyarrow]").to_numpy(
        float, na_value=np.nan
    ), is_bad.to_numpy()
