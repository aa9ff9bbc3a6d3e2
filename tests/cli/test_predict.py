from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.data import delimited


@pytest.fixture
def proba(desk):
    desk.study(classes=["a", "b", "c"], levels=[0.1, 0.3])
    desk.classes("s.csv", 300, seed=1)
    proba = desk.classes(rows=200)
    desk.calibrate(north="t.csv", south="s.csv")
    return proba


@pytest.mark.parametrize(("alpha", "site"), [(0.1, "north"), (0.3, "south"), (0.3, None)])
def test_sets_contours_and_uncertainty_are_those_of_python(desk, proba, alpha, site):
    options = f"--alpha {alpha} --contours --uncertainty" + f" --site {site}" * bool(site)
    table, predictor = desk.run(f"predict p.json t.csv {options}").table, fc.load("p.json")
    sets = predictor.predict_set(proba, alpha=alpha, site=site)
    assert table["set"].to_list() == ["|".join(np.array(list("abc"))[row]) for row in sets]
    numbers = table.drop("label", "set").cast(pl.Float64)
    assert np.array_equal(numbers["set_size"], sets.sum(axis=1))
    assert np.array_equal(numbers.select("^contour_.*$"), predictor.contour(proba, site=site))
    for name, values in vars(predictor.uncertainty(proba, site=site)).items():
        np.testing.assert_allclose(numbers[f"uncertainty_{name}"], values, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "tsv", "parquet", "xlsx"])
def test_other_columns_keep_their_text_in_every_format(desk, proba, kind, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 1000)
    kept = {"id": ["007", "12345678901234567890"] * 100, "line": ['é, "b"\nc', "-1.50"] * 100}
    desk.classes(rows=200, **kept)
    desk.run(f"predict p.json t.csv -o out.{kind}")
    if kind in ("csv", "tsv"):
        table = pl.read_csv(f"out.{kind}", separator=",\t"[kind == "tsv"], infer_schema=False)
    elif kind == "parquet":
        table = pl.read_parquet("out.parquet")
    else:
        table = pl.read_excel("out.xlsx", engine="openpyxl")
        assert table["a"].dtype == pl.Float64
    assert table.select(*kept).to_dict(as_series=False) == kept
    assert table["set"].equals(desk.run("predict p.json t.csv").table["set"])
    assert not list(Path().glob(".*"))


def test_output_is_safe_in_a_spreadsheet_and_can_be_read_back(desk):
    desk.study(classes=["+ve", "-ve"])
    columns = {"+ve": [0.9] * 20, "-ve": [0.1] * 20, "label": ["+ve"] * 20}
    desk.table(**columns, **{"=A1": ["=1+1", "@SUM(A1)", "-2+3", "-2.5"] * 5})
    desk.calibrate()
    desk.run("predict p.json t.csv -o out.csv")
    table = pl.read_csv("out.csv")
    assert table["'=A1"][:4].to_list() == ["'=1+1", "'@SUM(A1)", "'-2+3", "-2.5"]
    assert table["set"][0] == "'+ve"
    assert desk.run("audit p.json out.csv --json").json["overall"]["coverage"] == 1
    desk.run("predict p.json t.csv -o out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}
    assert sheet["D2"].value == "=1+1"


@pytest.mark.slow
@pytest.mark.parametrize("odd", ["plain", "-2+3", " =A1", "-1e5x", "\tx", "a,b"])
def test_copied_rows_keep_their_spelling_and_hold_no_formula(desk, monkeypatch, odd):
    monkeypatch.setattr(delimited, "_BLOCK", 100)
    desk.study(classes=["a, b", "=c"])
    columns = {"a, b": ["0.90"] * 40, "=c": ["1e-1"] * 40}
    desk.table(**columns, label=["a, b"] * 40)
    desk.calibrate()
    desk.table(**columns, note=["-007"] * 39 + [odd])
    *rows, last = desk.run("predict p.json t.csv").table.rows()
    assert set(rows) == {("0.90", "1e-1", "-007", "a, b", "1")}
    assert last == ("0.90", "1e-1", odd if odd[0].isalpha() else f"'{odd}", "a, b", "1")


def test_blank_and_short_lines_shift_no_copied_row(desk):
    desk.study()
    desk.numbers()
    desk.calibrate()
    for middle, note in (("\n\n,\n2.0,b", "b"), ("2.0", None)):
        Path("t.csv").write_text(f"prediction,note\n1.0,a\n{middle}\n3.0,c\n\n")
        table = desk.run("predict p.json t.csv").table.select("prediction", "note")
        assert table.rows() == [("1.0", "a"), ("2.0", note), ("3.0", "c")]


def test_a_late_bad_row_leaves_the_earlier_output_alone(desk, proba, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 1000)
    for kind in ("csv", "parquet", "xlsx"):
        desk.run(f"predict p.json t.csv -o out.{kind}")
    Path("t.csv").write_text(Path("t.csv").read_text() + "a,0.5,0.1,0.1\n")
    for kind in ("csv", "parquet", "xlsx"):
        assert "line 202" in desk.refused(f"predict p.json t.csv -o out.{kind}")


def test_no_input_or_column_is_overwritten(desk, proba):
    for output in ("t.csv", "p.json", "north.json", "ledger.sqlite"):
        desk.refused(f"predict p.json t.csv -o {output}")
    desk.run("predict p.json t.csv -o once.csv")
    assert "--prefix" in desk.refused("predict p.json once.csv")
    assert "new_set" in desk.run("predict p.json once.csv --prefix new_").table


def test_a_warning_is_one_line_however_many_batches_there_are(desk, proba, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 1000)
    (line,) = desk.run("predict p.json t.csv --alpha 0.2").err.splitlines()
    assert line.startswith("Warning: alpha = 0.2")


def test_rows_of_sites_that_the_rule_does_not_cover_are_refused(desk, proba):
    desk.classes(rows=2, site=["north", "south"])
    assert not desk.run("predict p.json t.csv").err
    assert "'south'" in desk.refused("predict p.json t.csv --site north")
    with pytest.raises(fc.InputError, match="'south'"):
        fc.load("p.json").predict_set(pl.read_csv("t.csv"), site="north")
    desk.classes(rows=2, site=["north", "west"])
    assert "'west'" in desk.refused("predict p.json t.csv")
    assert len(desk.run("predict p.json t.csv --column site=-").table) == 2


@pytest.mark.parametrize("options", ["--alpha 90", "--site west", "--at 1", "-o out.xls"])
def test_options_that_make_no_sense_are_refused(desk, proba, options):
    desk.refused(f"predict p.json t.csv {options}")


def test_a_regressions_contour_is_given_at_the_labels_asked_for(desk):
    desk.study()
    desk.table(prediction=[0] * 9, label=range(1, 10))
    desk.calibrate()
    first = desk.run("predict p.json t.csv --at 9 --at -9.5").table.row(0, named=True)
    assert (first["contour_9"], first["contour_-9.5"]) == ("0.2", "0.1")
    assert "--at" in desk.refused("predict p.json t.csv --contours")
    assert "classes" in desk.refused("predict p.json t.csv --uncertainty")


def test_one_risk_column_gets_a_flag_and_groups_their_own_thresholds(desk):
    desk.study(classes=["well", "ill"], per_class={"ill": 0.1})
    desk.table(ill=np.arange(1, 20) / 100, label=["ill"] * 19)
    desk.calibrate()
    desk.table(ill=[0.019, 0.02, 0.9])
    table = desk.run("predict p.json t.csv").table
    assert table.select("set", "flagged").rows() == [("well", "false"), *[("ill", "true")] * 2]
    desk.study(groups=["f", "m"])
    desk.table(prediction=[0] * 20, label=[1, 5] * 10, sex=["f", "m"] * 10)
    desk.calibrate("--column group=sex")
    assert desk.run("predict p.json t.csv --column group=sex").table["interval_upper"][
        :2
    ].to_list() == ["1.0", "5.0"]


@pytest.mark.slow
def test_a_precision_study_adds_each_rows_risk(desk):
    desk.study(score="precision", classes=list("abc"), alpha=0.3, epsilon=2)
    proba = desk.classes(rows=5000)
    desk.calibrate(north="t.csv")
    for _ in range(2):  # Its own table of predictions may be replaced.
        desk.run("predict p.json t.csv -o out.csv")
    found = pl.read_csv("out.csv").select("risk_low", "risk_high")
    np.testing.assert_allclose(found, fc.load("p.json").risk(proba))
    desk.refused("predict p.json t.csv --uncertainty")
