from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fedcredal.inputs.person_headers import hint_of

import fedcredal as fc
from fedcredal.site.rows import checked_rows
from fedcredal.tables.reading import read_rows

RELEASE = "release study.toml t.csv --site north -o r.json"
ROWS = np.arange(1000)
TENS, ANSWERS = ROWS // 10, np.resize(["Yes", "No"], 1000)
COURSES = np.resize(["Maths", "History", "Art"], 1000)
BY_ROW = fc.Study(score="absolute", epsilon=4)
BY_PERSON = BY_ROW.replace(unit="person")


@pytest.fixture(params=["file", "polars", "pandas"])
def read(request, desk):
    def rows(study, **columns):
        desk.numbers(**columns)
        if request.param == "file":
            return read_rows(study, "t.csv").rows
        frame = (pl if request.param == "polars" else pd).read_csv("t.csv")
        return checked_rows(study, frame, frame["label"])

    return rows


@pytest.mark.parametrize(
    "header",
    [
        *("record_id", "patient_mrn", "PAT_MRN_ID", "patient_nbr", "id", "USUBJID", "subject"),
        *("person_source_value", "customerNumber", "Patient #", "id_paciente", "Kundennummer"),
        *("hashed_patient_id", "visits.patient_id", "Medical Record Number", "N° patient"),
        "patient_id_x",
    ],
)
def test_repeated_people_are_refused_as_rows_and_counted_as_people(read, header):
    with pytest.raises(fc.InputError, match='needs unit = "person"'):
        read(BY_ROW, **{header: TENS})
    assert read(BY_PERSON, **{header: TENS}).size == 100


def test_ordinary_headers_do_not_suggest_people():
    headers = (
        "age zip diagnosis_code ward_id hospital_id school_id product_id date n_patients row_id "
        "patient_age patient_count patient_zip_code customer_type visit_no provider_id paid valid "
        "n_child num_student pid7 site_id trial_id id_hospital patient_site_id source_id"
    )
    assert [header for header in headers.split() if hint_of(header)] == []


@pytest.mark.parametrize(
    "columns",
    [
        {"student": ANSWERS},
        {"student": ROWS % 2},
        {"subject": COURSES},
        {"client_id": ROWS % 3},
        {"childNum": ROWS % 15, "persnum": ROWS % 20},
        {"child": 60 + ROWS % 70 / 4},
        {"STUDYID": ["A-1"] * 1000},
        {"id": ROWS, "record_id": ROWS, "encounter_id": ROWS, "row_id": ROWS},
    ],
)
def test_categories_and_row_numbers_are_neither_refused_nor_identifiers(read, columns):
    assert read(BY_ROW, **columns).identifiers is None


def test_identifiers_do_not_depend_on_the_order_of_the_columns(read):
    columns = [("patient_id", ROWS), ("mrn", ROWS + 5000), ("student", ANSWERS)]
    for order in (columns, columns[::-1]):
        assert read(BY_ROW, **dict(order)).identifiers[0] == "5000"


@pytest.mark.parametrize(
    "columns",
    [
        {"student": ANSWERS, "patient_id": TENS},
        {"hadm_id": ROWS // 2, "subject_id": TENS},
        {"patient_mrn": ROWS // 2, "patient_id": TENS, "id": ROWS},
        {"patient": TENS, "subscriber_id": ROWS // 20},
        {"SUBJID": TENS % 7, "USUBJID": TENS},
    ],
)
def test_the_strongest_header_groups_the_rows(read, columns):
    assert read(BY_PERSON, **columns).size == 100


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"student": ANSWERS}, "too few different values"),
        ({"subject": COURSES}, "too few different values"),
        ({"record_id": ROWS}, "may only number the rows"),
        ({"hadm_id": TENS}, "may have several values"),
        ({"patient_id": TENS, "user_id": TENS}, "any of"),
        ({"patient": TENS, "user_id": ROWS % 7}, "any of"),
    ],
)
def test_an_unclear_person_is_refused_with_a_way_on(read, columns, problem):
    with pytest.raises(fc.InputError, match=f"{problem}.*person="):
        read(BY_PERSON, **columns)


def test_leading_zeros_do_not_make_another_person(read):
    with pytest.raises(fc.InputError, match="names a person"):
        read(BY_ROW, mrn=["007", "7", *(f"p{k}" for k in range(998))])
    people = ["007", "7", 7, 7.0, "0", "000", "0a", "a"]
    rows = checked_rows(BY_PERSON, [0] * 8, [0] * 8, person=people)
    assert rows.people.tolist() == [2, 2, 2, 2, 0, 0, 1, 3]
    assert list(rows.identifiers) == ["007", "7", "7", "7", "0", "000", "0a", "a"]


def test_a_missing_identifier_does_not_round_the_others():
    ids = pd.array([2**60, 2**60 + 1, None], dtype="Int64")
    rows = checked_rows(BY_ROW, pd.DataFrame({"prediction": 0, "mrn": ids}), [0] * 3)
    assert list(rows.identifiers) == [str(2**60), str(2**60 + 1), ""]


def test_a_column_of_lists_is_not_read_as_people(desk):
    frame = pl.DataFrame({"prediction": [0, 1], "label": [0, 1], "record": [[1], [1]]})
    frame.write_parquet("t.pq")
    desk.run("init t.pq")
    assert read_rows(BY_ROW, "t.pq").rows.identifiers is None
    assert checked_rows(BY_ROW, frame, frame["label"]).identifiers is None


def test_a_column_with_another_role_is_not_a_person(desk):
    desk.numbers(client_id=np.resize(["north", *(f"s{k}" for k in range(19))], 1000))
    desk.run("init t.csv --column site=client_id")
    assert fc.Study.load("study.toml").unit == "row"
    desk.study()
    desk.run(f"{RELEASE} --column site=client_id --allow-non-private")


def test_the_refusal_names_an_option_that_works(desk):
    desk.study(epsilon=4)
    desk.numbers(**{"Account No": ROWS // 2})
    assert "--column 'person=Account No'" in desk.refused(RELEASE)
    desk.study(epsilon=4, unit="person")
    assert "people used (500)" in desk.run(f"{RELEASE} --column 'person=Account No'").out


@pytest.mark.parametrize(
    ("header", "values", "unit"),
    [("student", ANSWERS, "row"), ("record_id", ROWS, "row"), ("record_id", TENS, "person")],
)
def test_init_drafts_people_only_on_evidence_and_names_the_column(desk, header, values, unit):
    desk.numbers(**{header: values})
    said = desk.run("init t.csv").out
    assert fc.Study.load(Path("study.toml")).unit == unit
    assert (f"because {header!r}" in said) == (unit == "person")
