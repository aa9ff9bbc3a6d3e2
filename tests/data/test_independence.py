"""The proof of privacy starts at the file: one cell never changes how another row is read."""

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.data import delimited, workbook, workbook_cells
from fedcredal.site.study_table import read_rows

STUDY = fc.Study(score="absolute", private=False)
HEADER = ["note", "prediction", "label", "comment"]
ROWS = 14

spellings = st.one_of(
    st.sampled_from(["", "NA", "1,234", "1.234", "1.234,5", "1,234.5", "5%", '"', '"a', 'a"', "'"]),
    st.sampled_from(["label", "prediction", "Total", " 2 ", "−3", "1e400", "TRUE", "0x1F", "1_0"]),
    st.text('0123456789.,;\t|"\n -e', max_size=6),
    st.floats(-1e9, 1e9).map(repr),
)
places = st.tuples(st.integers(0, ROWS - 1), st.integers(0, len(HEADER) - 1))


def table(seed):
    generator = np.random.default_rng(seed)
    numbers = (generator.normal(size=(ROWS, 2)) * 5).round([3, 17, 0][seed % 3]).tolist()
    return [["seen", prediction, label, "ok"] for prediction, label in numbers]


def scores(path):
    try:
        rows = read_rows(STUDY, path).rows
    except fc.InputError:
        return None
    return rows.sample(STUDY).values.tolist()


def assert_only_its_row_changes(write, path, seed, place, cell):
    cells, row = table(seed), place[0]
    write(path, cells)
    before = scores(path)
    cells[row][place[1]] = cell
    write(path, cells)
    after = scores(path)
    if before is not None and after is not None:
        assert after[:row] + after[row + 1 :] == before[:row] + before[row + 1 :]
    return before is not None


def text_writer(separator, mark, quoting):
    def spelled(cell):
        text = repr(cell).replace(".", mark) if isinstance(cell, float) else cell
        needed = quoting == "all" or set(text) & {separator, "\n"} or ('"' in text and quoting)
        return '"' + text.replace('"', '""') + '"' if needed else text

    def write(path, cells):
        lines = (separator.join(map(spelled, row)) + "\n" for row in [HEADER, *cells])
        path.write_text("".join(lines), encoding="utf-8")

    return write


@pytest.mark.parametrize("quoting", [None, "needed", "all"])
@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", "."), ("\t", ",")])
@settings(max_examples=40)
@given(seed=st.integers(0, 99), place=places, cell=spellings, block=st.sampled_from([60, 10**6]))
@pytest.mark.slow
def test_in_a_text_file(tmp_path, monkeypatch, separator, mark, quoting, seed, place, cell, block):
    monkeypatch.setattr(delimited, "_BLOCK", block)
    write = text_writer(separator, mark, quoting)
    read = assert_only_its_row_changes(write, tmp_path / "t.csv", seed, place, cell)
    assert read or (seed % 3 == 0 and separator != ",")  # 1,234 alone may be refused as unclear.


@settings(max_examples=150)
@given(seed=st.integers(0, 99), place=places, cell=spellings | st.floats(-1e9, 1e9) | st.booleans())
@pytest.mark.slow
def test_in_a_workbook(tmp_path, monkeypatch, seed, place, cell):
    def write(path, cells):
        with xlsxwriter.Workbook(path, {"in_memory": True}) as book:
            sheet = book.add_worksheet()
            for k, row in enumerate([HEADER, *cells]):
                sheet.write_row(k, 0, row)

    # The same code, without a process of its own for each file.
    monkeypatch.setattr(
        workbook, "read_sheets", lambda p, only: workbook_cells.sheets(str(p), only)
    )
    assert assert_only_its_row_changes(write, tmp_path / "t.xlsx", seed, place, cell)


@pytest.mark.parametrize("kind", [pl.Float64, pl.String])
@settings(max_examples=60)
@given(seed=st.integers(0, 99).map(lambda k: 3 * k + 1), place=places, cell=spellings)
@pytest.mark.slow
def test_in_a_parquet_file(tmp_path, kind, seed, place, cell):
    def write(path, cells):
        frame = pl.DataFrame([list(map(str, row)) for row in cells], HEADER, orient="row")
        frame.cast({"prediction": kind, "label": kind}, strict=False).write_parquet(path)

    assert assert_only_its_row_changes(write, tmp_path / "t.parquet", seed, place, cell)


@given(st.lists(st.lists(st.text('ab1.," ', max_size=4), min_size=2, max_size=2), min_size=1))
def test_the_quick_reader_and_the_careful_one_give_the_same_cells(tmp_path, monkeypatch, cells):
    text_writer(",", ".", "needed")(tmp_path / "t.csv", [[a, 1.5, 2.5, b] for a, b in cells])
    source = delimited.Delimited(tmp_path / "t.csv", "utf-8", ",", True, HEADER, 1, (1, 2), False)

    def read():
        [(frame, _)] = source.batches()
        return frame.with_columns(pl.col(pl.String).fill_null("").str.strip_chars()).rows()

    quick = read()
    with monkeypatch.context() as patch:
        patch.setattr(delimited.Delimited, "_by_polars", lambda *_: None)
        assert read() == quick
