import csv
import datetime
import io

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.data.table import open_table
from fedcredal.data.writing import write_delimited, write_table


def as_csv(header, frame):
    file = io.BytesIO()
    write_delimited(file, header, [frame])
    return list(csv.reader(io.StringIO(file.getvalue().decode(), newline="")))


@pytest.mark.slow
@given(st.text('=+-@ \t\r\n,"A1(', min_size=1, max_size=6))
def test_text_survives_and_never_starts_a_formula(text):
    header, row = as_csv([text, "n"], pl.DataFrame({"a": [text], "b": [1]}))
    assert header[0] == row[0]
    assert row[0] in (text, f"'{text}")
    if row[0].lstrip().startswith(tuple("=+-@")):
        assert set(row[0].strip()[1:]) <= set("1,")
        assert row[0].strip()[0] in "+-"


@pytest.mark.parametrize("text", ["-1", "-0.5", "+3", "-1e-05", "-1,5", "-.5", "-inf", "-"])
def test_negative_numbers_are_left_alone(text):
    assert as_csv(["a"], pl.DataFrame({"a": [text]}))[1] == [text]


def test_parquets_own_types_can_be_written_in_every_format(tmp_path):
    frame = pl.DataFrame(
        {
            "kind": pl.Series(["=A1"], dtype=pl.Categorical),
            "list": [[1, 2]],
            "id": [2**60 + 1],
            "end": [-float("inf")],
            "time": [datetime.datetime(2024, 5, 3, 12, tzinfo=datetime.UTC)],
        }
    )
    assert as_csv(frame.columns, frame)[1][:4] == ["'=A1", "[1, 2]", str(2**60 + 1), "-inf"]
    write_table(tmp_path / "t.xlsx", frame.columns, [frame])
    cells = list(openpyxl.load_workbook(tmp_path / "t.xlsx").active.values)[1]
    assert cells == ("=A1", "[1, 2]", str(2**60 + 1), "-inf", datetime.datetime(2024, 5, 3, 12))
    write_table(tmp_path / "t.parquet", frame.columns, [frame, frame])
    assert pl.read_parquet(tmp_path / "t.parquet").rows() == frame.rows() * 2


def test_blank_and_repeated_headers_lose_no_column(tmp_path):
    frame = pl.DataFrame({"a": ["1"], "b": ["2"], "c": ["3"]})
    for name in ("t.csv", "t.parquet", "t.xlsx"):
        write_table(tmp_path / name, ["", "x", "x"], [frame])
        (batch,) = open_table(tmp_path / name).batches()
        assert batch.drop("line").rows() == frame.rows()


@pytest.mark.parametrize("cells", [range(1_048_576), ["x" * 40_000]])
def test_what_a_sheet_cannot_hold_is_refused_and_not_cut_short(tmp_path, cells):
    with pytest.raises(fc.InputError, match="at most"):
        write_table(tmp_path / "t.xlsx", ["a"], [pl.DataFrame({"a": cells})])
