"""Files as programs and people save them are read, or refused with their true cause."""

import datetime
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
import xlsxwriter

import fedcredal as fc
from fedcredal.cli.drafting import sizes_from
from fedcredal.data.table import open_table
from fedcredal.site.study_table import read_rows

STUDY = fc.Study(score="absolute", private=False)
PAIRS = (np.random.default_rng(0).normal(size=(200, 2)) @ [[10, 10], [0, 4]] + 50).round(2)
FRAME = pl.DataFrame(PAIRS, ["prediction", "label"])
HEADER = "prediction,label,ward"
LINES = [f"{p},{y},W{k // 50}" for k, (p, y) in enumerate(PAIRS)]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*lines):
    Path("t.csv").write_text("\n".join([*lines, ""]), encoding="utf-8")
    return "t.csv"


def pairs_in(path, site=None):
    rows = read_rows(STUDY, path, site=site, private=False).rows
    return np.column_stack([rows.outputs, rows.labels]).tolist()


def summary(figure, rows, caption, digits=2):
    return ",".join([*map(str, figure(rows, axis=0).round(digits)), caption])


@pytest.mark.parametrize("figure", [np.sum, np.mean])
@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("cuts", [[50, 100, 150], [1, 50], range(4, 200, 4)])
def test_subtotals_are_refused_in_any_language(figure, above, cuts):
    lines = []
    for k, rows in enumerate(np.split(PAIRS, cuts)):
        group, total = [f"{p},{y},W{k}" for p, y in rows], summary(figure, rows, f"W{k} yhteensä")
        lines += [total, *group] if above else [*group, total]
    with pytest.raises(fc.InputError, match=r"holds the (totals|means) of other rows"):
        pairs_in(write(HEADER, *lines))


@pytest.mark.parametrize(
    ("figure", "caption", "digits"),
    [(np.mean, "Overall", 3), (np.mean, "", 2), (np.mean, "W3", 2)],
)
def test_a_rounded_summary_is_refused(figure, caption, digits):
    with pytest.raises(fc.InputError, match="line 202 holds the"):
        pairs_in(write(HEADER, *LINES, summary(figure, PAIRS, caption, digits)))


@pytest.mark.parametrize("word", ["Max", "SD", "Average", "Total"])
def test_a_word_alone_refuses_nothing(word):
    assert pairs_in(write(HEADER, *LINES[:-1], LINES[-1].replace("W3", word))) == PAIRS.tolist()


def test_small_whole_numbers_that_add_up_by_chance_are_read():
    for seed in range(50):
        rows = np.random.default_rng(seed).integers(0, 4, (30, 2)).tolist()
        lines = [f"{p},{y},{'Total' if k == 29 else 'a'}" for k, (p, y) in enumerate(rows)]
        assert pairs_in(write(HEADER, *lines)) == rows


@pytest.mark.parametrize("other", [0, 1.25])
def test_one_column_that_adds_up_beside_a_constant_one_is_read(other):
    rows = [[p, other] for p in [*PAIRS[:, 0], PAIRS[:, 0].mean()]]
    assert pairs_in(write("prediction,label", *(f"{p},{y}" for p, y in rows))) == rows


@pytest.mark.parametrize("figure", [np.sum, np.mean])
def test_a_summary_below_a_long_table_is_refused(figure, monkeypatch):
    monkeypatch.setattr("fedcredal.data.delimited._BLOCK", 50_000)
    last = summary(figure, np.tile(PAIRS, (150, 1)), "")
    with pytest.raises(fc.InputError, match="line 30002 holds the"):
        pairs_in(write(HEADER, *LINES * 150, last))


@pytest.mark.parametrize("row", ["1,2,{}", "1, 2, {}", '{},1,2,"a, b"', '"1",{},"2"'])
def test_stray_quotes_join_no_rows(row):
    header = row.replace("1", "prediction").replace("2", "label").format("note")
    with pytest.raises(fc.InputError, match="line 3: a quoted cell"):
        pairs_in(write(header, *map(row.format, ["a", '"', "b", '"', "c"])))


def test_a_total_is_no_site_but_round_sizes_may_add_up():
    for lines in (["a,1500", "b,2700", "Total,4200"], ["a,1512", "b,2701", "Yhteensä,4213"]):
        with pytest.raises(fc.InputError, match="total of other rows"):
            sizes_from(Path(write("site,rows", *lines)))
    for lines in (["a,500", "b,1000", "c,1500"], ["a,500", "b,900", "Total Care,700"]):
        assert len(sizes_from(Path(write("site,rows", *lines)))) == 3


def test_sizes_in_one_column_get_the_cause():
    with pytest.raises(fc.InputError, match="one named 'rows'"):
        sizes_from(Path(write("site", "north", "south")))


@pytest.mark.parametrize(
    "note", ["Doses\n10, 20, 40 mg\nfollow up", "Doses\n10, 20, 40", "a\n1,2,3\nb"]
)
def test_a_note_of_several_lines_is_one_cell(note):
    assert (
        pairs_in(write(HEADER, LINES[0].replace("W0", f'"{note}"'), *LINES[1:])) == PAIRS.tolist()
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"prediction" "label" "note"', '"{}" {} {} "a, b"'),
        ("prediction label", "{} {} {}"),
        ("  id  prediction   label ", "{:4} {:10} {:8} "),
    ],
)
def test_spaces_may_separate_cells(header, row):
    lines = [row.format(k, *pair) for k, pair in enumerate(PAIRS)]
    assert pairs_in(write(header, *lines)) == PAIRS.tolist()


def test_a_note_between_the_needed_columns_is_one_cell():
    path = write("prediction,note,label,a,b", '1,"x, y', '3",2,0,0')
    assert pairs_in(path) == [[1, 2]]


def test_a_gap_between_spaces_shifts_no_column():
    with pytest.raises(fc.InputError, match="line 7: a cell is missing"):
        pairs_in(write("age prediction label dose", *["1 2 3 4"] * 5, " 2 3 4"))


@pytest.mark.parametrize("row", ["1,2,,9", "1,2,,,,9", '"1",2,,9'])
def test_a_cell_far_beyond_the_header_is_refused(row):
    assert pairs_in(write("prediction,label", "3,4,,,")) == [[3, 4]]
    with pytest.raises(fc.InputError, match="line 3: there are more cells"):
        pairs_in(write("prediction,label", "3,4", row))


def test_a_percentage_is_its_fraction():
    assert pairs_in(write("prediction;label", "32,0%;1,00", "0,7 %;2")) == [[0.32, 1], [0.007, 2]]


def test_a_class_may_have_a_decimal_comma():
    study = fc.Study(score="lac", classes=[0, 1], private=False)
    rows = read_rows(study, write("1;label", "32,0%;1,00", "5,5%;0,00")).rows
    assert rows.labels.tolist() == [1, 0]


def test_numbers_may_be_dictionary_text():
    FRAME.cast(pl.String).cast(pl.Categorical).write_parquet("t.parquet")
    assert pairs_in("t.parquet") == PAIRS.tolist()


def test_a_time_zone_that_is_an_offset_is_no_obstacle(monkeypatch):
    # polars cannot write this zone, so it takes the place of a name of the same length.
    FRAME.with_columns(at=pl.lit(0).cast(pl.Datetime("us", "Israel"))).write_parquet("t.pq")
    schema = pl.read_parquet_metadata("t.pq")["ARROW:schema"].encode()
    offset = b64encode(b64decode(schema).replace(b"Israel", b"+05:30"))
    assert offset != schema
    Path("t.pq").write_bytes(Path("t.pq").read_bytes().replace(schema, offset))
    monkeypatch.delenv("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", raising=False)
    assert pairs_in("t.pq") == PAIRS.tolist()
    assert "1970-01-01T00:00" in next(open_table("t.pq").batches()).write_csv()


@pytest.mark.parametrize("with_key", [False, True])
def test_a_partitioned_folder_is_one_table(with_key):
    for site, part in (("007", FRAME[:120]), ("7", FRAME[120:])):
        Path(f"t/site={site}").mkdir(parents=True)
        part = part.with_columns(site=pl.lit(site)) if with_key else part
        part.write_parquet(f"t/site={site}/0.parquet")
    Path("t/_SUCCESS").touch()
    assert pairs_in("t", site="007") == PAIRS[:120].tolist()
    Path("t/notes.txt").touch()
    with pytest.raises(fc.InputError, match="Parquet files alone"):
        pairs_in("t")


@pytest.mark.parametrize("value", [0, ""])
def test_a_formula_is_refused_only_if_it_is_needed_and_has_no_value(value):
    def save(column, result):
        with xlsxwriter.Workbook("t.xlsx") as book:
            sheet = book.add_worksheet()
            for k, row in enumerate([["prediction", "label", "other"], [1, 2, 3], [4, 5, 6]]):
                sheet.write_row(k + 1, 1, row)
            sheet.write_formula(3, column, "=2+2", None, result)
        return "t.xlsx"

    assert pairs_in(save(3, value)) == pairs_in(save(1, 4)) == [[1, 2], [4, 5]]
    with pytest.raises(fc.InputError, match="row 4: 'prediction' is a formula that was never"):
        pairs_in(save(1, value))


@pytest.mark.parametrize(
    ("row", "cause"),
    [(["=1+1", "=2+2"], "never calculated"), ([datetime.date(2024, 5, 3), 1], "is a date")],
)
def test_a_cell_that_is_no_number_gets_its_true_cause(row, cause):
    book = openpyxl.Workbook()
    for cells in (["prediction", "label"], [1, 2], row):
        book.active.append(cells)
    book.save("t.xlsx")
    with pytest.raises(fc.InputError, match=f"row 3: .*{cause}"):
        pairs_in("t.xlsx")


def test_a_crash_of_the_workbook_reader_is_not_blamed_on_size(monkeypatch):
    Path("t.xlsx").touch()
    crashed = subprocess.CompletedProcess([], 1, b"", b"Traceback\nPanicException: bad index\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: crashed)
    with pytest.raises(fc.InputError, match=r"stopped \(PanicException: bad index\)"):
        pairs_in("t.xlsx")


@pytest.mark.parametrize("number", ["7", "7 ", "−7", "1.234,5"])
def test_a_row_with_a_number_in_any_notation_is_never_taken_for_the_header(number):
    with pytest.raises(fc.InputError):
        pairs_in(write("a;b;c", "1;2;3", f"prediction;label;{number}", "4;5;6"))
