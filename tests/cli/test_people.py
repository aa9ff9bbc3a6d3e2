import shlex
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.data.names import Columns
from fedcredal.site.frames import checked_rows
from fedcredal.site.rows import PersonColumn
from fedcredal.site.study_table import read_rows

RELEASE = "release study.toml t.csv --site north -o r.json"
ROWS = np.arange(100)
FIVES = ROWS // 5
NAMES = [f"K{k}" for k in FIVES]
BY_ROW = fc.Study(score="absolute", epsilon=4)
BY_PERSON = BY_ROW.replace(unit="person")
HEADERS = [
    *("hospital_number", "URN", "CHI", "UHID", "driver_id", "patient_id", "PAT_MRN_ID", "USUBJID"),
    *("NHS No", "Patient #", "hadm_id", "id", "Kundennummer", "N° patient", "hasta_no", "환자번호"),
    *("رقم المريض", "номер карты", "病历号", "x7", "group"),
]


@pytest.fixture(params=["csv", "parquet", "xlsx", "polars", "pandas"])
def read(request, desk):
    def rows(study, columns, person=None, **keys):
        prediction, label = np.random.default_rng(0).normal(size=(2, len(ROWS)))
        frame = pl.DataFrame({"prediction": prediction, "label": label, **columns})
        if request.param == "pandas":
            frame = pd.DataFrame(frame.to_dict(as_series=False))
        if request.param in ("polars", "pandas"):
            return checked_rows(study, frame, frame["label"], person=person, **keys)
        path = f"t.{request.param}"
        if request.param == "xlsx":
            book = openpyxl.Workbook()
            for row in (frame.columns, *frame.rows()):
                book.active.append(row)
            book.save(path)
        else:
            getattr(frame, f"write_{request.param}")(path)
        return read_rows(study, path, Columns(person=person or "person"), **keys).rows

    return rows


@pytest.mark.slow
def test_a_column_that_could_name_people_is_asked_about_whatever_its_header(read):
    for header in HEADERS:
        with pytest.raises(fc.InputError, match="person=-") as error:
            read(BY_ROW, {header: FIVES})
        assert f"--column {shlex.quote(f'person={header}')}" in str(error.value)
        assert f'person="{header}"' in str(error.value)
        rows = read(BY_PERSON, {header: FIVES}, header)
        assert (rows.size, rows.person_column) == (20, PersonColumn(header))


@pytest.mark.parametrize(
    "values",
    [
        ROWS,
        NAMES,
        ROWS % 10,
        FIVES.astype(float),
        [f"{k}.0" for k in FIVES],
        pl.Series(NAMES, dtype=pl.Categorical),
        [None] * 80 + [*range(20)],
        np.maximum(ROWS, 90),
    ],
)
def test_ten_different_names_or_whole_numbers_raise_the_question(read, values):
    with pytest.raises(fc.InputError, match="'extra'"):
        read(BY_ROW, {"extra": values})


@pytest.mark.parametrize(
    "values",
    [
        ROWS % 9,
        [*map(str, ROWS[:97] % 9), "NA", "", None],
        ROWS % 2 == 0,
        ROWS / 4,
        [f"{k}.5" for k in ROWS],
        [f"{k},5" for k in ROWS],
        [f"{k + 1}e-07" for k in ROWS],
    ],
)
def test_categories_and_decimals_raise_no_question_whatever_their_header(read, values):
    rows = read(BY_ROW, {"patient_id": values})
    assert (rows.identifiers, rows.person_column) == (None, None)


@pytest.mark.parametrize("kind", ["category", "string", "Int64", "Float64", "float32", object])
def test_every_pandas_type_of_identifier_raises_the_question(kind):
    frame = pd.DataFrame({"prediction": 0.5, "URN": pd.Series(FIVES).astype(kind)})
    with pytest.raises(fc.InputError, match="'URN'"):
        fc.release(BY_ROW, frame, ROWS, site="north")
    assert fc.Ledger().entries() == []


def test_lists_and_dates_raise_no_question(desk):
    days = [date(2020, 1, 1) + timedelta(k) for k in range(100)]
    frame = pl.DataFrame({"prediction": ROWS, "label": ROWS % 7, "day": days})
    frame = frame.with_columns(tokens=pl.concat_list("prediction"))
    frame.write_parquet("t.pq")
    desk.run("init t.pq")
    assert read_rows(BY_ROW, "t.pq").rows.person_column is None
    for form in (frame, frame.to_dict(as_series=False), pd.DataFrame(frame.to_dicts())):
        assert checked_rows(BY_ROW, form, form["label"]).person_column is None


def test_columns_with_another_part_raise_no_question():
    frame = pd.DataFrame({"prediction": ROWS, "days": ROWS, "site": ROWS})
    assert checked_rows(BY_ROW, frame, frame["days"]).person_column is None
    assert checked_rows(BY_ROW, pd.DataFrame(ROWS), ROWS).person_column is None


def test_only_the_site_s_own_rows_count(desk):
    desk.numbers(rows=100, site=np.where(ROWS < 50, "north", "south"), ward=np.maximum(ROWS, 50))
    assert len(read_rows(BY_ROW, "t.csv", site="north").rows) == 50
    with pytest.raises(fc.InputError, match="'ward'"):
        read_rows(BY_ROW, "t.csv", site="south")


def test_values_are_counted_across_batches(desk, monkeypatch):
    monkeypatch.setattr("fedcredal.data.table._BATCH_CELLS", 30)
    pl.DataFrame({"prediction": 0.5, "label": ROWS % 7, "URN": FIVES}).write_parquet("t.pq")
    with pytest.raises(fc.InputError, match="'URN'"):
        read_rows(BY_ROW, "t.pq")
    assert read_rows(BY_PERSON, "t.pq", Columns(person="URN")).rows.size == 20


def test_nothing_is_asked_if_nothing_private_is_made(read):
    assert len(read(BY_ROW, {"URN": FIVES, "person": FIVES}, private=False)) == 100
    exact = fc.Study(score="absolute", private=False)
    assert read(exact, {"URN": FIVES}, remembered=PersonColumn("-")).person_column.others == set()


def test_the_stated_column_comes_before_one_named_person_and_that_before_the_remembered(read):
    columns, earlier = {"URN": FIVES, "Person": ROWS // 2, "mrn": ROWS // 4}, PersonColumn("MRN")
    assert read(BY_PERSON, columns, "urn", remembered=earlier).size == 20
    assert read(BY_PERSON, columns, remembered=earlier).size == 50
    del columns["Person"]
    rows = read(BY_PERSON, columns, remembered=earlier)
    assert (rows.size, rows.person_column) == (25, PersonColumn("mrn"))


def test_a_dash_says_that_no_column_names_people(read):
    rows = read(BY_ROW, {"person": FIVES, "sex": ROWS % 2}, "-")
    assert rows.identifiers is None
    assert rows.person_column == PersonColumn("-", frozenset({"person"}))


def test_a_remembered_dash_answers_only_for_the_columns_that_it_was_said_of(read):
    earlier = PersonColumn("-", frozenset({"age"}))
    assert read(BY_ROW, {"Age": ROWS}, remembered=earlier).person_column.header == "-"
    with pytest.raises(fc.InputError, match="'URN'") as error:
        read(BY_ROW, {"age": ROWS, "URN": ROWS}, remembered=earlier)
    assert "'age'" not in str(error.value)


def test_no_other_column_stands_in_for_the_remembered_one(read):
    rows = read(BY_ROW, {"patient_id": ROWS}, remembered=PersonColumn("mrn"))
    assert (rows.identifiers, rows.person_column) == (None, None)


@pytest.mark.parametrize("keys", [{}, {"person": "-"}, {"remembered": PersonColumn("mrn")}])
def test_a_study_of_people_needs_their_column_and_lists_those_that_could_be_it(read, keys):
    with pytest.raises(fc.InputError, match=r"'patient_id', 'URN'\..*--column person="):
        read(BY_PERSON, {"patient_id": FIVES, "sex": ROWS % 2, "URN": NAMES}, **keys)


@pytest.mark.parametrize("header", ["URN", "person"])
def test_a_stated_column_must_be_there(header):
    for outputs in (ROWS, {"prediction": ROWS}):
        with pytest.raises(fc.InputError, match=header):
            checked_rows(BY_ROW, outputs, ROWS, person=header)


def test_identifiers_may_be_missing_only_if_the_unit_is_a_row(read):
    columns = {"person": [None, "NA", *(f"K{k}" for k in range(98))]}
    rows = read(BY_ROW, columns)
    assert (rows.people, list(rows.identifiers[:3])) == (None, ["", "", "K0"])
    with pytest.raises(fc.InputError, match="missing"):
        read(BY_PERSON, columns)


@pytest.mark.parametrize("first", [["a", "a"], ["007", "7"]])
def test_one_repeated_person_is_refused_if_the_unit_is_a_row(read, first):
    with pytest.raises(fc.InputError, match='unit = "person"'):
        read(BY_ROW, {"person": [*first, *(f"K{k}" for k in range(98))]})


@pytest.mark.parametrize("study", [BY_ROW, BY_PERSON])
def test_identifiers_in_python_go_by_their_own_name_or_else_by_person(study):
    given = [ROWS, list(ROWS), pd.Series(ROWS, name=0), pl.Series(ROWS), pl.Series("URN", ROWS)]
    found = [checked_rows(study, ROWS, ROWS, person=ids).person_column.header for ids in given]
    assert found == ["person"] * 4 + ["URN"]
    with pytest.raises(fc.InputError, match="99 persons"):
        checked_rows(study, ROWS, ROWS, person=ROWS[1:])


def test_leading_zeros_do_not_make_another_person():
    people = ["007", "7", 7, 7.0, "0", "000", "0a", "a"]
    rows = checked_rows(BY_PERSON, [0] * 8, [0] * 8, person=people)
    assert rows.people.tolist() == [2, 2, 2, 2, 0, 0, 1, 3]
    assert list(rows.identifiers) == ["007", "7", "7", "7", "0", "000", "0a", "a"]


def test_a_missing_identifier_does_not_round_the_others():
    ids = pd.array([2**60, 2**60 + 1, None], dtype="Int64")
    rows = checked_rows(BY_ROW, pd.DataFrame({"prediction": 0, "person": ids}), [0] * 3)
    assert list(rows.identifiers) == [str(2**60), str(2**60 + 1), ""]


def test_each_refusal_names_a_step_that_works(desk):
    desk.study(epsilon=4)
    desk.numbers(**{"Account No": np.arange(1000) // 2})
    option = "--column 'person=Account No'"
    assert option in desk.refused(RELEASE)
    assert 'unit = "person"' in desk.refused(f"{RELEASE} {option}")
    desk.study(epsilon=4, unit="person")
    assert option in desk.refused(RELEASE)
    assert desk.run(f"{RELEASE} {option} --json").json["rows"] == 500


def test_audit_finds_people_in_the_column_that_the_ledger_remembers(desk):
    desk.study(epsilon=4, unit="person")
    desk.numbers(URN=np.arange(1000) // 2)
    desk.run(f"{RELEASE} --column person=URN")
    desk.run("aggregate study.toml r.json -o p.json")
    desk.numbers("new.csv", seed=1, spread=0.5, URN=1000 + np.arange(1000) // 2)
    assert "--column person=URN" in desk.refused("audit p.json new.csv")
    assert "people weigh equally" in desk.run("audit p.json new.csv --site north").out


@pytest.mark.parametrize(
    ("header", "values", "option", "unit"),
    [
        ("person", FIVES, "", "person"),
        ("URN", FIVES, "--column person=URN", "person"),
        ("person", ROWS, "", "row"),
        ("person", FIVES, "--column person=-", "row"),
        ("patient_id", FIVES, "", "row"),
    ],
)
def test_init_drafts_people_if_the_person_column_repeats(desk, header, values, option, unit):
    desk.numbers(rows=100, **{header: values})
    desk.run(f"init t.csv {option}")
    assert fc.Study.load("study.toml").unit == unit


def test_init_says_what_release_will_ask_about_and_takes_none_of_it_for_a_class(desk):
    desk.classes(rows=100, URN=FIVES, visit=ROWS)
    for text in (desk.run("init t.csv").out, Path("study.toml").read_text()):
        assert (text.count("'URN'"), text.count("'visit'")) == (2, 1)
    assert list(fc.Study.load("study.toml").classes) == ["a", "b", "c"]
