"""Tags, logits, several targets, censored times and ratios, from tables."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.site.study_table import read_rows
from tests.combinations.tasks import CLASSES, TASKS

PLAIN = fc.Study(score="absolute", epsilon=1)
DRAFTS = {
    "tags": ("", {"score": "recall", "classes": CLASSES}),
    "logits": ("", {"score": "lac", "classes": CLASSES, "outputs": "logits"}),
    "targets": ("", {"score": "absolute", "targets": {"mon": 1, "tue": 1}}),
    "horizon": ("--horizon 90", {"score": "absolute", "horizon": 90}),
    "ratio": ("--score ratio", {"score": "ratio"}),
}


def written(desk, name, path="t.csv", rows=1500, **more):
    columns = TASKS[name].table("north", rows).columns(PLAIN) | more
    desk.table(path, **columns)
    return columns


@pytest.mark.parametrize(
    ("name", "options", "keys"),
    [
        *((name, *draft) for name, draft in DRAFTS.items()),
        ("tags", "--classes flu,cold", {"score": "recall", "classes": ["flu", "cold"]}),
        ("tags", "--logits", {"score": "recall", "classes": CLASSES, "outputs": "logits"}),
        ("targets", "--target tue=2", {"score": "absolute", "targets": {"tue": 2}}),
    ],
)
def test_init_recognises_the_task(desk, name, options, keys):
    written(desk, name)
    assert desk.run(f"init t.csv {options}").err == ""
    assert fc.Study.load("study.toml") == fc.Study(**keys, epsilon=1)


def test_init_drops_no_target_and_takes_no_missing_code_for_logits(desk):
    written(desk, "targets", label_wed=np.ones(1500))
    assert "'prediction_wed'" in desk.refused("init t.csv")
    written(desk, "tags", flu=np.resize([-1, 0.5], 1500))
    desk.run("init t.csv")
    assert fc.Study.load("study.toml").outputs is None


@pytest.mark.slow
@pytest.mark.parametrize("name", DRAFTS)
def test_a_task_runs_from_its_table_to_its_report(desk, name):
    written(desk, name, rows=3000, site=["north"] * 3000)
    printed = ""
    for command in (
        f"init t.csv --site north=2400 --epsilon 4 {DRAFTS[name][0]}",
        "plan study.toml",
        "release study.toml t.csv --site north -o r.json --hold-back 0.2 --held-out new.csv",
        "aggregate study.toml r.json -o p.json",
        *["predict p.json new.csv -o regions.csv"] * 2,
        "recheck p.json new.csv --site north --epsilon 4 -o c.json",
        "report p.json c.json -o report.html",
        "simulate study.toml t.csv --out results --repeats 2 --jobs 1",
    ):
        printed += desk.run(command).out
    # These rows are far easier, so that the real noise raises no alarm.
    desk.table("easy.csv", **TASKS[name].table("north", 700, 1, drift=0.2).columns(PLAIN))
    printed += desk.run("audit p.json easy.csv").out
    assert pl.read_csv("regions.csv").height == 600
    assert "''" not in printed
    assert "listed class" not in printed
    assert ("mean tags" in printed) == ("lowest recall" in " ".join(printed.split()))
    assert ("<th>Recall</th>" in Path("report.html").read_text("utf-8")) == (name == "tags")
    assert ("mean tags" in printed) == (name == "tags")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(("name", "column"), [("tags", "label_flu"), ("horizon", "censored")])
def test_yes_and_no_are_read_however_they_are_spelled(desk, name, column, suffix):
    study, columns = fc.Study(**TASKS[name].keys, epsilon=1), written(desk, name)
    expected = read_rows(study, "t.csv").rows.labels
    spellings = np.array([["False", "no", "FALSE", " N", "0"], ["True", "yes", "TRUE", "Y ", "1"]])
    cells = spellings[columns[column].astype(int), np.arange(1500) % 5].astype("U9")
    write = getattr(pl.DataFrame, f"write_{suffix}")
    write(pl.DataFrame(columns | {column: cells}), f"u.{suffix}")
    assert np.array_equal(read_rows(study, f"u.{suffix}").rows.labels, expected)
    cells[7] = "Maybe"
    write(pl.DataFrame(columns | {column: cells}), f"u.{suffix}")
    with pytest.raises(fc.InputError, match=f"(line 9|row 8): .{column}. .*'Maybe'"):
        read_rows(study, f"u.{suffix}")


@pytest.mark.parametrize(
    "command",
    [
        "init t.csv -o new.toml",
        "init plain.csv --range-from t.csv -o new.toml",
        "survey study.toml t.csv --site north -o s.json",
        "refine study.toml --public t.csv -o new.toml",
        "release study.toml t.csv --site north -o r.json",
        "simulate study.toml t.csv --out results --split equal",
    ],
)
def test_a_censored_column_is_never_ignored(desk, command):
    desk.study(epsilon=1, prediction_range=(0, 10))
    desk.numbers("plain.csv")
    written(desk, "horizon")
    error = desk.refused(command)
    assert "horizon" in error
    assert "--column censored=-" in error


def test_early_censoring_is_pointed_out_before_anything_is_spent(desk):
    desk.study(epsilon=1, horizon=90)
    written(desk, "horizon", censored=np.arange(1500) % 10 == 0)
    said = "9%"
    assert said in desk.run("release study.toml t.csv --site north --dry-run").err
    assert not fc.Ledger().entries()
    desk.calibrate()
    written(desk, "horizon", "u.csv", 500, censored=np.ones(500), label=np.zeros(500))
    assert "100%" in desk.run("audit p.json u.csv").err
    recheck = "recheck p.json u.csv --site north --epsilon 1 --cohort Q2 --dry-run"
    assert "100%" in desk.run(recheck).err
