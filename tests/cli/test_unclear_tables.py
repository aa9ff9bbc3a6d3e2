"""Files that could be read in two ways are refused, with a way to say which is meant."""

import datetime
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import fedcredal as fc

RELEASE = "release study.toml t.csv --site north -o north.json --allow-non-private"
PAIRS = np.random.default_rng(0).uniform(1000, 9999, (200, 2)).round()


def write(header, lines):
    Path("t.csv").write_text("\n".join([header, *lines, ""]))


def released(desk, options="", table="t.csv"):
    desk.run(f"{RELEASE.replace('t.csv', table)} {options}")
    return fc.load("north.json")


def assert_is_of(release, pairs):
    clean = fc.release(
        fc.Study(score="absolute", private=False), *np.transpose(pairs), site="north"
    )
    assert (release.rows, release.body) == (clean.rows, clean.body)


def workbook(rows, more=lambda book, sheet: None):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for k, row in enumerate([["prediction", "label"], *rows]):
            sheet.write_row(k, 0, row)
        more(book, sheet)


def test_one_number_typed_as_text_rounds_no_other_cell(desk):
    desk.study()
    rows = (PAIRS / 7e6).round(15).tolist()
    workbook([[str(rows[0][0]), rows[0][1]], *rows[1:]])
    assert_is_of(released(desk, table="t.xlsx"), rows)


@pytest.mark.slow
def test_a_column_of_durations_is_no_obstacle(desk):
    def durations(book, sheet):
        sheet.write(0, 2, "stay")
        for k in range(200):
            sheet.write(
                k + 1, 2, datetime.timedelta(hours=k), book.add_format({"num_format": "[h]:mm"})
            )

    desk.study()
    workbook(PAIRS.tolist(), durations)
    assert_is_of(released(desk, table="t.xlsx"), PAIRS)
    desk.run("aggregate study.toml north.json -o p.json")
    assert len(desk.run("predict p.json t.xlsx").table) == 200


@pytest.mark.parametrize("half", ["", ",5"])
def test_points_that_may_group_thousands_are_refused_until_the_mark_is_stated(desk, half):
    desk.study()
    write(
        "prediction;label",
        (
            f"{p:_.0f}{half};{y:_.0f}".replace("_", "" if half else ".", 1).replace("_", ".")
            for p, y in PAIRS
        ),
    )
    assert "--decimal" in desk.refused(RELEASE)
    assert_is_of(released(desk, "--decimal comma"), PAIRS + np.array([0.5 * bool(half), 0]))


def test_a_row_is_never_taken_for_the_header(desk):
    desk.study(classes=[0, 1])
    desk.table(**{"0": [0.4] * 20, "1": [0.6] * 20}, label=[1] * 20)
    desk.calibrate()
    write("id,male,female,p_0,p_1", (f"{900 + k},{k % 2},{1 - k % 2},0.3,0.7" for k in range(20)))
    error = desk.refused("predict p.json t.csv")
    assert "'id', 'male', 'female', 'p_0', 'p_1'" in error
    assert "900" not in error
    assert set(desk.run("predict p.json t.csv --column '*=p_*'").table["set"]) == {"1"}


def test_ditto_marks_swallow_no_rows(desk):
    desk.study()
    notes = ['"' if k in (50, 90) else "seen" for k in range(200)]
    write(
        "prediction,label,note",
        (f"{p},{y},{note}" for (p, y), note in zip(PAIRS, notes, strict=True)),
    )
    assert "line 52" in desk.refused(RELEASE)
    assert_is_of(released(desk, "--no-quotes"), PAIRS)


def test_rs_row_names_shift_no_column(desk):
    desk.study()
    write('"prediction","label"', (f'"{k}",{p},{y}' for k, (p, y) in enumerate(PAIRS)))
    assert_is_of(released(desk), PAIRS)


@pytest.mark.parametrize("missing", ["NA", ".", "", "#N/A", "NULL"])
def test_a_missing_person_is_not_a_person(desk, missing):
    study, people = desk.study(unit="person"), [missing, *map(str, range(199))]
    desk.numbers(rows=200, person=people)
    assert "line 2:" in desk.refused(RELEASE)
    with pytest.raises(fc.InputError, match="missing"):
        fc.release(study, *PAIRS.T, site="north", person=people)


def test_a_missing_site_is_refused_and_other_sites_are_shown(desk):
    desk.study()
    desk.numbers(rows=200, site=["nort"] * 3 + ["north"] * 196 + ["NA"])
    assert "line 201" in desk.refused(RELEASE)
    desk.numbers(rows=200, site=["nort"] * 3 + ["north"] * 197)
    assert "nort (3)" in desk.run(RELEASE).err


@pytest.mark.parametrize("summaries", [[np.sum, np.mean], [np.mean, np.sum]])
def test_rows_of_totals_or_means_are_refused(desk, summaries):
    desk.study()
    write("prediction,label", (f"{p},{y}" for p, y in PAIRS))
    desk.run(RELEASE)
    write("prediction,label", (f"{p},{y}" for p, y in [*PAIRS, *(f(PAIRS, 0) for f in summaries)]))
    assert "line 202" in desk.refused(RELEASE.replace("north.json", "new.json"))


def test_a_row_near_the_mean_is_no_summary_if_its_columns_move_together(desk):
    """One row in a few thousand is this near the mean of one column."""
    desk.study(score="normalized")
    x = np.random.default_rng(0).uniform(1, 10, 200)
    write("prediction,scale,label", (f"{p},{p / 2},{3 * p}" for p in [*x, x.mean() + 0.001]))
    desk.run(RELEASE)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("t.dta", "Stata"),
        ("t.sav", "SPSS"),
        ("t.xpt", "SAS"),
        ("t.zip", "archive"),
        ("t.parquet", "no columns"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_true_cause(desk, name, cause):
    desk.study()
    pl.DataFrame().write_parquet(name)
    assert cause in desk.refused(RELEASE.replace("t.csv", name))


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory is Linux's")
@pytest.mark.parametrize(
    ("name", "cause"), [("t.xlsx", "used range"), ("t.parquet", "100,000,000")]
)
@pytest.mark.slow
def test_a_small_file_that_stands_for_a_huge_table_is_refused_within_2_gb(desk, name, cause):
    desk.study()
    if name == "t.xlsx":
        workbook(PAIRS.tolist(), lambda _, sheet: sheet.write(1_048_575, 16_383, "x"))
    else:
        zeros = pl.repeat(False, 100_000_001, eager=True)
        pl.DataFrame({"prediction": zeros, "label": zeros}).write_parquet(name, statistics=False)
    done = subprocess.run(
        [sys.executable, "-m", "fedcredal", *RELEASE.replace("t.csv", name).split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
        env=os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr
