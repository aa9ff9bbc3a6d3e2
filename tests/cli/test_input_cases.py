"""What files and commands add to the cases in tests/study/test_input_cases.py."""

import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest

RELEASE = "release study.toml t.csv --site north -o north.json --allow-non-private"


def sets(desk, table="t.csv"):
    return desk.run(f"predict p.json {table}").table["set"].to_list()


@pytest.mark.parametrize("names", [[2, 0, 1], ["flu", "cold", "covid"]])
def test_names_and_order_of_classes_do_not_change_the_sets(desk, names):
    proba = np.random.default_rng(0).dirichlet([1] * 3, 200)
    labels = np.argsort(-proba, axis=1)[np.arange(200), np.arange(200) % 5 // 4]
    threshold = np.sort(1 - proba[np.arange(200), labels])[180]
    desk.study(classes=names)
    desk.table(**{str(names[k]): proba[:, k] for k in (2, 0, 1)}, label=np.array(names)[labels])
    desk.calibrate()
    assert sets(desk) == ["|".join(np.array(names, str)[1 - row <= threshold]) for row in proba]


def test_an_unknown_label_is_named_with_its_line(desk):
    desk.study(classes=["a", "b"])
    desk.table(a=[1] * 4, b=[0] * 4, label=["a", "a", "b", "z"])
    error = desk.refused(RELEASE)
    assert all(part in error for part in ("t.csv", "line 5", "'z'"))


@pytest.mark.parametrize("rounded", [False, True])
def test_float32_and_rounded_probabilities_match_their_float64_cast(desk, rounded):
    proba = np.random.default_rng(0).dirichlet([1] * 10, 9).round(2) if rounded else [[0.1] * 10]
    table = pl.DataFrame(np.resize(proba, (9, 10)).astype(np.float32), list("abcdefghij"))
    found = []
    for kind in (pl.Float32, pl.Float64):
        desk.study(classes=table.columns, name=str(kind))
        table.cast(kind).with_columns(label=pl.lit("a")).write_parquet("t.parquet")
        desk.calibrate(north="t.parquet")
        found.append(sets(desk, "t.parquet"))
    assert found[0] == found[1]


@pytest.mark.parametrize("column", ["prediction", "label"])
@pytest.mark.parametrize("cell", ["NaN", "inf", "-inf", None, "NA", "1e999"])
def test_a_value_that_is_not_finite_is_refused_with_its_line(desk, column, cell):
    desk.study(epsilon=1)
    columns = {"prediction": ["0"] * 1000, "label": ["1"] * 1000}
    columns[column][700] = cell
    desk.table(**columns)
    assert "line 702" in desk.refused(RELEASE)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [("epsilon = nan", "epsilon"), ("epsilon = 1\nalpha = 90", "alpha")],
)
def test_senseless_settings_are_refused_with_the_reason(desk, setting, reason):
    Path("study.toml").write_text(f'score = "absolute"\n{setting}')
    desk.numbers()
    assert reason in desk.refused(RELEASE)
    assert reason in desk.refused("plan study.toml")


def test_no_sites_no_rows_and_a_repeated_site_are_refused(desk):
    desk.study()
    assert "RELEASE" in desk.run("aggregate study.toml", code=2).err
    desk.table(prediction=[], label=[])
    assert "no rows" in desk.refused(RELEASE)
    desk.numbers(rows=20, site=["south"] * 20)
    assert "'north'" in desk.refused(RELEASE)
    desk.calibrate(south="t.csv")
    assert "'south'" in desk.refused("aggregate study.toml south.json south.json")


def test_a_budget_adds_up_in_decimals(desk):
    desk.numbers(rows=30_000)
    for epsilon in (0.1, 0.2):
        desk.study(epsilon=epsilon, guarantee="pooled", threshold_range=(1, 5))
        desk.run(f"{RELEASE} --budget 0.3")
    desk.study(epsilon=0.05, guarantee="pooled", threshold_range=(1, 5))
    assert "0.35" in desk.refused(f"{RELEASE} --budget 0.3", code=4)


@pytest.mark.parametrize(("rows", "code"), [(1000, 0), (100, 3)])
def test_what_a_release_says_depends_on_public_values_only(desk, rows, code):
    desk.study(epsilon=1)
    said = []
    for last in (0.0, 1e300):
        desk.table(prediction=[0.0] * rows, label=[*np.linspace(0, 1, rows - 1), last])
        said.append(desk.run(RELEASE, code))
        Path("ledger.sqlite").unlink(missing_ok=True)
    assert said[0] == said[1]


@pytest.mark.slow
def test_no_array_has_rows_times_rows_cells(desk):
    desk.study(classes=["a", "b", "c"])
    desk.classes(rows=20)
    desk.calibrate(small="t.csv")  # Imports are slow to trace.
    desk.classes(rows=50_000)
    tracemalloc.start()
    desk.calibrate()
    assert len(desk.run("predict p.json t.csv --contours").table) == 50_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000**2 / 8
