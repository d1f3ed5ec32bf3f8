import io

import numpy as np
import pandas as pd

from imle.report.csv_text import csv_text


def test_usual_values_are_spelt_as_pandas_spells_them():
    rows = pd.DataFrame(
        {
            "plain": [0.1, -2.0, np.nan, 9_999_999_999.5],
            "large": [12_345_678_901.25, 1, np.inf, 0],
            "single": np.float32([0.1, 3, 2.5, -0.0]),
            "count": pd.array([1, None, 3, 4], "Int64"),
            "is it": [True, False, True, True],
            "kind, or not": pd.Categorical(["a,b", 'say "c"', None, "é"]),
        },
        index=[7, 5, 3, 1],
    )
    assert csv_text(rows, with_header=True).decode() == rows.to_csv(index=False, lineterminator="\n")


def test_floats_of_any_size_are_read_back_exactly_and_formulas_stay_text():
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000) * 10.0 ** rng.integers(-300, 9, 2000)
    rows = pd.DataFrame({"=x": values, "kind": pd.Categorical(["=1+1"] * 2000)})
    found = pd.read_csv(io.BytesIO(csv_text(rows, with_header=True)))
    np.testing.assert_array_equal(found["'=x"], values)
    assert set(found["kind"]) == {"'=1+1"}
