"""Dates as people write them, as days since 1970."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from imle.data.schema import Column
from imle.errors import UserError

_IN_DIGITS = r"\d{1,4}([-/.])\d\d?\2\d{1,4}|\d{4}-\d\d|\d+:\d\d\S*"
_WITH_MONTH = r"(\d\d?\W+)?[^\W\d]{3,9}\W+(\d\d?\W+)?(19|20)\d\d|\d\d?-[^\W\d]{3}-\d\d"
DATE = re.compile(rf"({_IN_DIGITS}|{_WITH_MONTH})([ T]\d.*)?")

_DAYS = [form.replace("/", mark) for mark in "/.-" for form in ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")]
_DAYS += [form.replace("b", b) for b in "bB" for form in ("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%b %Y")]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def parse_dates(words: pd.Series, column: Column, day_first: bool | None) -> tuple[np.ndarray, Column]:
    """In the column's own format if that fits the first, and else in the one format that fits the most."""
    first = next(iter(words.dropna()), "")
    forms = [day + time for day in _DAYS for time in _TIMES if _fits(first, day + time)] or ["ISO8601"]
    asked = [form for form in forms if form.startswith("%d") == day_first]
    forms = asked or [form for form in forms if form == column.date_format] or forms
    readings = {form: pd.to_datetime(words, format=form, errors="coerce", utc=True) for form in forms}
    best, *others = sorted(forms, key=lambda form: -readings[form].count())
    if any(
        readings[form].count() == readings[best].count() and not readings[form].equals(readings[best])
        for form in others
    ):
        raise UserError(
            f"{first} in column {column.name} may start with its day or its month: set data.day_first to true or false"
        )
    return in_days(readings[best], replace(column, date_format=best))


def in_days(dates: pd.Series, column: Column) -> tuple[np.ndarray, Column]:
    days = (pd.to_datetime(dates, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")) / pd.Timedelta(days=1)
    return days.to_numpy(float), replace(column, unit=column.unit or ("s" if (days % 1).sum() else "D"))


def _fits(cell: str, form: str) -> bool:
    with suppress(ValueError):
        return bool(datetime.strptime(cell, form))
    return False
