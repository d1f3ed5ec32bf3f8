import numpy as np
import pandas as pd
import pytest

from imle.data import table
from imle.errors import UserError

VALUES = [[1.5, -2], [1234.25, 0], [3, 40]]
SAVED_AS = {
    "plain": "größe,b\n1.5,-2\n1234.25,0\n3,40\n",
    "tabs and CRLF": "größe\tb\r\n1.5\t-2\r\n1234.25\t0\r\n3\t40",
    "semicolons and decimal commas": "größe;b\n1,5;-2\n1.234,25;0\n3;40\n",
    "quoted, with thousands": '"größe","b"\n"1.5","−2"\n"1,234.25","0"\n"3","4e1"\n',
    "title and empty rows": "Results, 2024\n\nmeasured twice,\n,\ngröße, b\n\n1.5, -2\n,\n1234.25, 0\n3, 40\n,\n",
    "Excel's hint": "sep=|\ngröße|b\n1.5|-2\n1234.25|0\n3|40\n",
    "row index and empty columns": ",größe,b,,\n0,1.5,-2,,\n1,1234.25,0,,\n2,3,40,,\n",
    "spaces": "größe   b\n1.5  -2\n1234.25 0 \n3  40\n",
}


def read(tmp_path, text, encoding="utf-8", **settings):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return table(tmp_path / "t.csv", **settings).table


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(tmp_path, form, encoding):
    names, values, *_ = read(tmp_path, SAVED_AS[form], encoding)
    assert (names, values.tolist()) == (["größe", "b"], VALUES)


@pytest.mark.parametrize("text", ["x\n1,5\n2,25\n3\n", 'My title\nx\n"1,5"\n"2,25"\n3\n', "1.5\n2.25\n\n3\n"])
def test_one_column(tmp_path, text):
    assert read(tmp_path, text).values.tolist() == [[1.5], [2.25], [3]]


def test_a_file_from_windows(tmp_path):
    assert read(tmp_path, "größe\n1\xa0234,5\n2\n", "cp1252")[:2] == (
        ["größe"],
        pytest.approx(np.array([[1234.5], [2]])),
    )


def test_columns_are_chosen_by_name_in_any_case(tmp_path):
    names, values, *_ = read(tmp_path, "Name,A,B\nx,1,2\ny,3,4\n", columns=["b", "A"])
    assert (names, values.tolist()) == (["B", "A"], [[2, 1], [4, 3]])


def test_parquet_and_npy(tmp_path):
    pd.DataFrame(VALUES, columns=["a", "b"]).assign(note="text").to_parquet(tmp_path / "t.parquet")
    np.save(tmp_path / "t.npy", VALUES)
    assert table(tmp_path / "t.parquet", ["a", "b"]).table.values.tolist() == VALUES
    assert table(tmp_path / "t.npy", "x1").table.values.tolist() == [[-2], [0], [40]]
    with pytest.raises(UserError, match="column note holds"):
        table(tmp_path / "t.parquet")
    np.save(tmp_path / "t.npy", np.array([{}, {}]))
    with pytest.raises(UserError, match="allow_pickle"):
        table(tmp_path / "t.npy")


def test_missing_values_are_dropped_only_on_request_and_aloud(tmp_path, caplog):
    assert read(tmp_path, "a,b,c\nNA,1,1\n2,3,\n4,,1\n", columns=["a", "b"], missing="drop").values.tolist() == [[2, 3]]
    assert "Left out 2 of 3 rows" in caplog.text
    read(tmp_path, "a\n1\n\n2\n")
    assert "skipped 1 empty lines" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,\n5,6\n", "first line 3 in column b"),
        ("a,b\nNA,NA\n3,4\n5,6\n", "first line 2 in column a"),
        ("a\nNA\n3\n5\n", "first line 2 in column a"),
        ('a\n1\n""\n5\n', "first line 3 in column a"),
        ("a\n1.2x\n3\n5\n", "line 2: '1.2x' in column a is not a number"),
        ("a\nabout 2\n3\n5\n", "line 2: 'about 2'"),
        ("a\n#DIV/0!\n3\n5\n", "line 2: '#DIV/0!'"),
        ("a,b\nkg,m\n3,4\n5,6\n", "line 2: 'kg'"),
        ("a,b\n1,2\n3,1_0\n", "'1_0' in column b is not a number"),
        ("a;b\n1,234;2\n3,500;4\n", "set data.decimal"),
        ("a;b\n1,5;2.5\n3,5;4.5\n", "'2.5' in column b is not a number"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells"),
        ("a,a\n1,2\n3,4\n", "2 columns named 'a'"),
        ("0,1\n5,2\n3,4\n", "set data.header"),
        ("name,a\nx,1\ny,2\nTotal,3\n", "line 4 is marked 'Total'"),
        ("a,b\n", "no column of numbers"),
        ("", "no rows"),
    ],
)
def test_doubt_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
