import datetime
import gzip
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import fedcredal as fc
from fedcredal.data import delimited
from fedcredal.data.names import Columns
from fedcredal.site.study_table import read_rows

STUDY = fc.Study(score="absolute", private=False)
CLEAN = "site,label,prediction\nNé,-1.5,0.25\nS,2,3\nNé,1200.5,1e-12\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", study=STUDY, site="Né", **layout):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        found = read_rows(study, path, Columns(**layout), site)
        return SimpleNamespace(**vars(found.rows), lines=found.lines)

    return read


def is_clean(rows):
    return (rows.labels.tolist(), rows.outputs.tolist()) == ([-1.5, 1200.5], [[0.25], [1e-12]])


@pytest.mark.parametrize("block", [5, 10_000])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Export, 3 May\n\n" + CLEAN,
        CLEAN.replace("label,prediction", '"Label",PREDICTION '),
        CLEAN.replace("é,1", "e\u0301,1").replace("-1.5", "−1.5"),
        CLEAN.replace("\n", ',"two\nlines"\n'),
        CLEAN.replace("\n", ',5" tall\n'),
        "".join(f"x^,{line}\n" for line in CLEAN.splitlines()),  # Starts as zlib data does.
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, text, block, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", block)
    assert is_clean(read(text))


def test_other_encodings_are_named_and_not_guessed(read):
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        with pytest.raises(fc.InputError, match="--encoding"):
            read(CLEAN.encode(encoding))
        assert is_clean(read(CLEAN.encode(encoding), encoding=encoding))
    assert is_clean(read(gzip.compress(CLEAN.encode()), "t [1].CSV.GZ"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (CLEAN + "Né,1", "line 5: .* is missing"),
        (CLEAN + "Né,1,2,5", "line 5: there are more cells"),
        (CLEAN + 'Né,1,"2\nS,1,2\n', "line 5: a quoted cell is not closed"),
        (CLEAN + 'Né,1,"1,234"', "line 5: .* decimal mark is unclear"),
        ("label;prediction\n1;0,5\n1;1.234", "line [23]: .* decimal mark is unclear"),
        (CLEAN + "n é,1,2", "line 5: .* nearly 'Né'"),
        (CLEAN + ",1,2", "line 5: 'site' is missing"),
        ('note,label,prediction\n"a\nb",1,1\n\nc,x,1', "line 5: 'label' is 'x'"),
        ("label,prediction,label\n1,2,3", "more than one column"),
        ("label,prediction\n" + "1,2\n" * 20 + "20,40", "line 22 holds the totals"),
    ],
)
def test_what_is_unclear_is_refused_with_its_line(read, text, cause):
    with pytest.raises(fc.InputError, match=cause):
        read(text)


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz"])
def test_a_damaged_file_is_refused(read, name):
    with pytest.raises(fc.InputError, match="cannot read"):
        read(CLEAN, name)


def test_a_blank_line_in_a_single_column_is_a_missing_value(read):
    study = fc.Study(score="prototype", features=["x"], radius=9, private=False)
    assert len(read("x\n1\n2\n\n", study=study).outputs) == 2
    with pytest.raises(fc.InputError, match="line 3: 'x' is missing"):
        read("x\n1\n\n2\n", study=study)


def test_case_tells_classes_apart_only_if_it_must(read):
    study = fc.Study(score="lac", classes=["a", "A", "Site"], private=False)
    assert read("A,a,SITE,label\n0.1,0.7,0.2,A", study=study).outputs.tolist() == [[0.7, 0.1, 0.2]]
    with pytest.raises(fc.InputError, match="no column named 'A'"):
        read("a,Site,label\n0.5,0.5,A", study=study)


def test_people_are_told_apart_by_their_whole_identifier(read):
    people = ["007", "7", " 7", "90071992547409921", "90071992547409922"]
    text = "label,prediction,person\n" + "".join(f"1,2,{name}\n" for name in people)
    assert np.array_equal(read(text, study=STUDY.replace(unit="person")).people, [0, 0, 0, 1, 2])


def test_parquets_types_are_read_as_names_or_refused(read, tmp_path):
    study = fc.Study(score="lac", classes=[False, True], private=False, unit="person")
    table = pl.DataFrame({"False": [0.5] * 2, "True": [0.5] * 2, "label": [True, False]})
    table.with_columns(person=pl.Series([b"\xff", b"\xfe"])).write_parquet(tmp_path / "t.pq")
    rows = read(None, "t.pq", study)
    assert (rows.labels.tolist(), rows.people.tolist()) == ([1, 0], [1, 0])
    for column in ("label", "True"):
        study = study.replace(unit="row")
        table.with_columns(pl.concat_list(column)).write_parquet(tmp_path / "t.pq")
        with pytest.raises(fc.InputError, match="must hold"):
            read(None, "t.pq", study)


def test_a_workbooks_table_is_found_under_a_title_and_keeps_every_digit(read, tmp_path):
    def save(*names):
        with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
            book.add_worksheet("notes").write(0, 0, "Read me")
            for sheet in map(book.add_worksheet, names):
                sheet.write(1, 1, "A title")
                sheet.write_row(3, 1, ["label", "prediction", "day"])
                sheet.write_row(4, 1, [-1.5, 0.25, datetime.date(2024, 5, 3)])
                sheet.write_row(6, 1, ["1200.5", 1e-12])

    save("May")
    assert is_clean(read(None, "t.xlsx"))
    assert read(None, "t.xlsx").lines.tolist() == [5, 7]
    save("May", "June")
    with pytest.raises(fc.InputError, match="--sheet"):
        read(None, "t.xlsx")
    assert is_clean(read(None, "t.xlsx", sheet="June"))
