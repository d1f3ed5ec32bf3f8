from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from imle.data import table
from imle.data.table_reader import read_values
from imle.errors import UserError

VALUES = {"größe": [1.5, 1234.25, 3], "b": [-2, 0, 40]}
SAVED_AS = {
    "plain": "größe,b\n1.5,-2\n1234.25,0\n3,40\n",
    "tabs and CRLF": "größe\tb\r\n1.5\t-2\r\n1234.25\t0\r\n3\t40",
    "old Mac": "größe,b\r1.5,-2\r1234.25,0\r3,40\r",
    "semicolons and decimal commas": "größe;b\n1,5;-2\n1.234,25;0\n3;40\n",
    "quoted, with thousands": '"größe","b"\n"1.5","−2"\n"1,234.25", "0"\n"3","4e1"\n',
    "title and empty rows": "Results, 2024\n\nmeasured twice,\n,\ngröße, b\n\n1.5, -2\n,\n  \n1234.25, 0\n3, 40\n,\n",
    "Excel's hint": "sep=|\ngröße|b\n1.5|-2\n1234.25|0\n3|40\n",
    "row index and empty columns": ",größe,b,,\n0,1.5,-2,,\n1,1234.25,0\n2,3,40,,\n",
    "spaces": " größe   b\n  1.5  -2\n1234.25 0 \n3  40\n",
    "NumPy's comment": "# größe b\n1.5 -2\n1234.25 0\n3 40\n",
    "NumPy's comments over commas": "# by hand\n# größe b\n1.5,-2\n1234.25,0\n3,40\n",
    "a comment over the names": "# by hand, twice\ngröße,b\n1.5,-2\n1234.25,0\n3,40\n",
    "units": 'größe,b\n$1.50,-2%\n"$1,234.25",0%\n$3,40 %\n',
}


def read(tmp_path, text, encoding="utf-8", **settings):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return table(tmp_path / "t.csv", **settings)


def columns(*arguments, **settings):
    return read(*arguments, **settings).table.frame.to_dict("list")


def beside_numbers(cells):
    return "x,y\n" + "".join(f'"{cell}",{row}.5\n' for row, cell in enumerate(cells * 3))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(tmp_path, form, encoding):
    assert columns(tmp_path, SAVED_AS[form], encoding) == VALUES
    assert columns(tmp_path, SAVED_AS[form], encoding, columns=["GRÖSSE"]) == {"größe": VALUES["größe"]}


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("x\n1,5\n2,25\n3\n", {}, {"x": [1.5, 2.25, 3]}),
        ('My title\n\nx\n"1,5"\n"2,25"\n3\n', {}, {"x": [1.5, 2.25, 3]}),
        ("My title\nx\n1.5\n2\n", {"header": 2}, {"x": [1.5, 2]}),
        ("My title\nx\n1.5\n2\n", {"columns": "x"}, {"x": [1.5, 2]}),
        ("1.5\n2.25\n\n3\n", {}, {"x0": [1.5, 2.25, 3]}),
        ("7.5,2\n1,9\n", {}, {"x0": [7.5, 1], "x1": [2, 9]}),
        ("Prix total\n5 023\n1 200\n", {}, {"Prix total": [5023, 1200]}),
        ("Prix total\n5 123\n987\n", {}, {"Prix total": [5123, 987]}),
        ("Prix total\n5 123,5\n1 200,25\n", {"separator": "tab"}, {"Prix total": [5123.5, 1200.25]}),
        ("a b\n5 123\n1 200\n", {"columns": "b"}, {"b": [123, 200]}),
        ("x\n4.023\n987\n", {"decimal": ","}, {"x": [4023, 987]}),
        ("x\n4.125\n9.875\n", {}, {"x": [4.125, 9.875]}),
        ("x\n" + "7\n" * 999 + "1.234,5\n4.023\n", {}, {"x": [7] * 999 + [1234.5, 4023]}),
        ("x\nn.a.\n3\n5\n", {"missing": "drop"}, {"x": [3, 5]}),
        ("a,b\nn.a.,k.A.\n3,4\n5,-9\n", {"missing": "drop", "missing_marks": -9}, {"a": [3], "b": [4]}),
        ("2023,2024\n5,7\n9,1\n", {"header": True}, {"2023": [5, 9], "2024": [7, 1]}),
        ("2023,2024\n5,7\n9,1\n", {"columns": [2024]}, {"2024": [7, 1]}),
        ("id,2023,2024\n1,5,7\n2,9,1\n", {"exclude": "id"}, {"2023": [5, 9], "2024": [7, 1]}),
        ('a,note\n1,"\n2,x\n4,"\n', {"quotes": False, "exclude": "note"}, {"a": [1, 2, 4]}),
        ('a,note\n1,5" pipe\n2,x\n4,3" pipe\n', {"exclude": "note"}, {"a": [1, 2, 4]}),
        ("a\n" + "1.5\n" * 999 + "k.A.\n", {"missing": "drop"}, {"a": [1.5] * 999}),
        ("zip,a\n" + "10115,1\n" * 999 + "01234,1\n", {"columns": "zip"}, {"zip": ["10115"] * 999 + ["01234"]}),
        ('"two\nlines",b\n1.5,2\n3,4\n', {}, {"two\nlines": [1.5, 3], "b": [2, 4]}),
        ("100m,Jan 2024\n10.5,7\n11.25,8\n", {}, {"100m": [10.5, 11.25], "Jan 2024": [7, 8]}),
        ("3,8\n5,1\n", {}, {"x0": [3, 5], "x1": [8, 1]}),
        ("a,b,c\n1,,2\n3,4,\n", {"columns": "a"}, {"a": [1, 3]}),
        ("zip\n01234\n99999\n", {"kinds": {"zip": "number"}}, {"zip": [1234, 99999]}),
    ],
)
def test_the_right_values(tmp_path, text, settings, expected):
    assert columns(tmp_path, text, **settings) == expected


def test_a_file_from_windows(tmp_path):
    assert columns(tmp_path, "größe\n1\xa0234,5\n2\n", "cp1252") == {"größe": [1234.5, 2]}


def test_lines_are_the_files_own(tmp_path):
    text = 'Title\n\na,b,note\n1,2,"two\nlines"\n\n3,4\n5,7,x\n'
    assert read(tmp_path, text, exclude="note").table.lines.tolist() == [4, 7, 8]


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["AA", "Aa", "aa"], "category", ["AA", "Aa", "aa"]),
        (["Sand", "clay", "sand ", "Sand"], "category", ["Sand", "clay", "Sand", "Sand"]),
        (["NA", "EU", "None"], "category", ["NA", "EU", "None"]),
        (["01234", "10115"], "category", ["01234", "10115"]),
        (["1st", "2nd", "3rd"], "category", ["1st", "2nd", "3rd"]),
        (["5%", "12.5%"], "number", [5, 12.5]),
        (["$10", "-$1,200"], "integer", [10, -1200]),
        (["12 kg", "7.5 kg"], "number", [12, 7.5]),
        (["TRUE", "false"], "boolean", [1, 0]),
        (["1970-01-02", "2024-02-29"], "date", [1, 19782]),
        (["02.01.1970", "29.02.2024"], "date", [1, 19782]),
        (["1/2/70", "2/29/24"], "date", [1, 19782]),
        (["2 Jan 1970", "29 Feb 2024"], "date", [1, 19782]),
        (["1970-01-02T13:00:00+01:00", "2024-02-29 06:00"], "date", [1.5, 19782.25]),
    ],
)
def test_kinds(tmp_path, cells, kind, expected):
    splits = read(tmp_path, beside_numbers(cells), target="y")
    assert (splits.schema.given.columns[0].kind, splits.table.frame["x"].tolist()) == (kind, expected * 3)


@pytest.mark.parametrize("ending", ["parquet", "xlsx"])
def test_typed_files(tmp_path, ending):
    days = pd.to_datetime(["1970-01-02", "2024-02-29"] * 2)
    plain = {"y": [1.5, 4.023, 987, 2], "region": ["NA", "EU"] * 2, "zip": ["01234", "10115"] * 2}
    frame = pd.DataFrame(plain | {"day": days, "ok": [True, False] * 2})
    getattr(frame, {"parquet": "to_parquet", "xlsx": "to_excel"}[ending])(tmp_path / f"t.{ending}")
    found = table(tmp_path / f"t.{ending}", target="y").table.frame.to_dict("list")
    assert found == plain | {"day": [1, 19782] * 2, "ok": [1, 0] * 2}


def test_a_workbook_of_several_sheets_asks_which(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for name, value in ("Old", 1.5), ("New", 2.5):
            pd.DataFrame({"a": [value, 9]}).to_excel(book, sheet_name=name, index=False, startrow=2)
    with pytest.raises(UserError, match=r"data\.sheet: Old, New"):
        table(tmp_path / "t.xlsx")
    assert table(tmp_path / "t.xlsx", sheet="new").table.frame["a"].tolist() == [2.5, 9]


def test_npy(tmp_path):
    np.save(tmp_path / "t.npy", [[1.5, -2], [3, 40]])
    assert table(tmp_path / "t.npy", "x1").table.frame["x1"].tolist() == [-2, 40]
    np.save(tmp_path / "t.npy", np.array([{}, {}]))
    with pytest.raises(UserError, match="allow_pickle"):
        table(tmp_path / "t.npy")


def test_missing_values_are_dropped_only_on_request_and_aloud(tmp_path, caplog):
    assert columns(tmp_path, "a,b,c\nNA,1,1\n2,3,\n4,,1\n", columns=["a", "b"], missing="drop") == {"a": [2], "b": [3]}
    assert "Left out 2 of 3 rows" in caplog.text
    read(tmp_path, "a\n1\n\n2\n")
    assert "Skipped 1 empty lines" in caplog.text


@pytest.mark.parametrize("place", [0, 17, 30])
@pytest.mark.parametrize("label", ["", "Итого", "b"])
def test_a_total_is_the_sum_of_the_others_whatever_its_label(tmp_path, label, place):
    values = np.random.default_rng(0).gamma(3, 800, (30, 2))
    rows = [f"{'ab'[row % 2]},{x:.1f},{y:.0f}" for row, (x, y) in enumerate(values)]
    rows.insert(place, f"{label},{values[:, 0].sum():.1f},{values[:, 1].sum():.0f}")
    text = "\n".join(["grade,x,y", *rows])
    with pytest.raises(UserError, match=f"line {place + 2} is the sum of other rows"):
        read(tmp_path, text, target="y")
    assert columns(tmp_path, text, target="y", totals="drop")["x"] == values[:, 0].round(1).tolist()
    assert len(columns(tmp_path, text, exclude="grade", totals="keep")["x"]) == 31


def test_ordinary_rows_are_no_totals(tmp_path):
    assert len(columns(tmp_path, beside_numbers(["Good", "Total", "Average"]), target="y")["x"]) == 9
    rng = np.random.default_rng(0)
    for rows, width in np.ndindex(10, 3):
        shape = 12 * (1 + rows) ** 2, 1 + width
        for values in rng.poisson(1, shape), rng.normal(size=shape).round(2), rng.lognormal(size=shape):
            assert len(table(pd.DataFrame(values)).table.frame) == len(values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,\n5,6\n", "first line 3 in column b"),
        ("a,b\nNA,NA\n3,4\n5,6\n", "first line 2 in column a"),
        ("a,b\nn.a.,n.a.\n3,4\n5,6\n", "first line 2 in column a"),
        ("a,b\nkg,m\n3,4\n5,6\n", "first line 2 in column a"),
        ("a\nn.a.\n3\n5\n", "first line 2 in column a"),
        ("a\nk.A.\n3\n5\n", "may be 'a' or 'k.A.': set data.header to its line"),
        ('a\n1\n""\n5\n', "first line 3 in column a"),
        ("a\n1.2x\n3\n5\n", "may be 'a' or '1.2x'"),
        ("a\n3\nabout 2\n5\n", "line 3: 'about 2'"),
        ("a,b\n#DIV/0!,1\n3,1\n5,2\n", "line 2: '#DIV/0!'"),
        ("a,b\n1,2\n3,1_0\n", "'1_0' in column b is not a number"),
        ("a,b\n$1,2\n$3,1\n€4,1\n", r"'€4' in column a is not a number in \$"),
        ("a;b\n1,234;2\n3,500;4\n", "set data.decimal"),
        ("a\n4.023\n987\n", "4.023 may have a decimal mark or a thousands mark"),
        ("a\tb\n4.023\t1\n987\t2\n", "set data.decimal"),
        ("a b\n5 123\n1 200\n", "'5 123' may be one value or 2"),
        ("a;b\n1,5;2.5\n3,5;4.5\n", "'2.5' in column b is not a number"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has more cells than the header's 2"),
        ("body weight count\n1.5 2\n3.5 4\n", "line 2 has fewer cells than the header's 3"),
        ('a,note\n1,"\n2,x\n3,"\n4,y\n', 'a " on line 2 opens a cell'),
        ('a,note\n1,x\n2,"\n3,x\n4,y\n', "EOF inside string.*data.quotes=false"),
        ("a,a\n1,2\n3,4\n", "2 columns named 'a'"),
        ("0,1\n5,2\n3,4\n", "set data.header"),
        ("2023,2024\n2030,2010\n2015,2021\n", "line 1 may hold the columns' names or values"),
        ("400.5,410.5\n0.1,0.2\n0.3,0.1\n0.2,0.5\n", "set data.header"),
        ("NA,1.5\n2,3\n4,5\n", "set data.header"),
        (beside_numbers(["M", "m", "F"]), "has M and m: set data.match_case"),
        (beside_numbers(["01/02/2024", "03/04/2024"]), "set data.day_first"),
        (beside_numbers(["2024-02-28", "2024-02-30"]), "line 3: '2024-02-30' in column x is not a date"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_doubt_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("above", [1, 9999])
def test_a_shifted_row_is_refused_whichever_columns_are_chosen(tmp_path, above):
    with pytest.raises(UserError, match=f"line {above + 2}"):
        read(tmp_path, "n,a,b\n" + "x,1.5,2\n" * above + "x,7,1.5,2\n" + "x,1.5,2\n" * 3, columns="a")


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'\n\n\n,,;\t "#.-%', "1", "20", "007", "1.5", "a", "NA", "true", "2024-01-02"])))
def test_any_text_is_a_table_or_a_message(tmp_path_factory, pieces):
    with suppress(UserError):
        splits = read(tmp_path_factory.getbasetemp(), "".join(pieces))
        assert np.isfinite(splits.schema.values(splits.table.frame)).all()


def test_later_files_are_read_as_the_first_was(tmp_path):
    text = "y;size;zip;day\n" + "1;4.023;01234;31/01/2024\n2;987;10115;02/03/2024\n" * 2
    schema = read(tmp_path, text, target="y", decimal=",").schema

    def later(text):
        (tmp_path / "new.csv").write_text(text)
        return read_values(tmp_path / "new.csv", schema.given, schema.dialect).tolist()

    assert later("Day;zip;size\n01/02/1970;10115;7.500\n") == [[7500, 1, 31]]
    assert later("day,zip,size\n1970-02-01,01234,7.5\n") == [[7.5, 0, 31]]
    with pytest.raises(UserError, match="line 2: '1234' in column zip is not one of 01234, 10115"):
        later("day,zip,size\n1970-02-01,1234,7.5\n")


def test_times_far_from_0_keep_their_digits():
    times = 1_700_000_000_000 + np.arange(500)
    splits = table(pd.DataFrame({"ms": times}))
    encoded = torch.cat([splits.train[:], splits.validation[:], splits.test[:]])
    assert (encoded.mean().item(), encoded.std().item()) == pytest.approx((0, 1), abs=0.01)
    assert sorted(splits.schema.decode(encoded)[:, 0].tolist()) == times.tolist()


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(1, 300))
def test_a_rows_split_does_not_depend_on_the_others(seed, added):
    frame = pd.DataFrame(np.random.default_rng(seed).integers(10**6, size=(300 + added, 2)), columns=["a", "b"])

    def rows(frame):
        splits = table(frame, ["a", "b"])
        parts = splits.train, splits.validation, splits.test
        return [set(map(tuple, splits.schema.decode(part[:]).tolist())) for part in parts]

    before, after = rows(frame[:300]), rows(frame[["b", "a"]].sample(frac=1, random_state=0))
    assert all(old <= new for old, new in zip(before, after, strict=True))
    assert len(before[0]) == pytest.approx(240, abs=30)


def test_rows_that_repeat_reach_every_split():
    splits = table(pd.DataFrame({"heads": [0, 1] * 2000}))
    assert [(part[:] > 0).float().mean() for part in (splits.validation, splits.test)] == pytest.approx(
        [0.5] * 2, abs=0.1
    )


def test_units_and_footnotes_are_not_rows_with_missing_values(tmp_path):
    rows = "".join(f"{'ab'[row % 2]},{row / 4},{row % 3 or ''}\n" for row in range(30))
    (tmp_path / "clean.csv").write_text(f"kind,mass,count\n{rows}")
    (tmp_path / "noted.csv").write_text(f"kind,mass,count\n-,kg,pieces\n{rows}Source: ours,,\n")
    clean, noted = (table(tmp_path / f"{name}.csv", synthetic=True) for name in ("clean", "noted"))
    assert noted.schema.columns == clean.schema.columns
    assert (len(noted.table.frame), noted.schema.may_lack) == (30, ["count"])
