"""A user's y as named columns."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imle.errors import UserError


class Responses(NamedTuple):
    frame: pd.DataFrame
    shape: tuple[int, ...]  # of one row, as it was given

    @classmethod
    def of(cls, y: Any, taken: Collection[str]) -> Responses:
        """Those without a name, or with one that an input has `taken`, are called y, or y0, y1, …"""
        if y is None:
            raise UserError("Predictor requires y to be passed, but the target y is None")
        given = y if isinstance(y, pd.Series | pd.DataFrame) else np.asarray(y)
        if not given.ndim or not given.size:
            raise UserError("y is empty")
        frame = pd.DataFrame(given.reshape(len(given), -1) if isinstance(given, np.ndarray) else given).infer_objects()
        if not all(isinstance(name, str) and name.strip() and name not in taken for name in frame):
            names = ["y"] if frame.shape[1] == 1 else [f"y{at}" for at in range(frame.shape[1])]
            while {*names} & {*taken}:
                names = [f"{name}_" for name in names]
            frame = frame.set_axis(names, axis=1)
        if frame.isna().any(axis=None) or np.isinf(frame.select_dtypes("floating").to_numpy(float)).any():
            raise UserError("Input y contains NaN or infinity: leave out those rows")
        return cls(frame.reset_index(drop=True), given.shape[1:])
