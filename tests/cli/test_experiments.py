import re
from pathlib import Path

import polars as pl
import pytest

import fedcredal as fc
from fedcredal.experiments import runner


@pytest.mark.slow
def test_the_demo_fits_80_columns_and_leaves_files_that_other_commands_take(desk):
    out = desk.run("demo --repeats 12 --out d").out
    assert max(map(len, out.splitlines())) <= 80
    assert len(re.findall(r"^  \w\w +\d\d\.\d ±", out, re.MULTILINE)) == 11
    assert re.search(r"Airlines short +[1-9] +0 +0 +0", out)
    assert "EV" in Path("d/report.html").read_text(encoding="utf-8")
    releases = " ".join(map(str, Path("d/releases").iterdir()))
    desk.run(f"aggregate d/study.toml {releases} -o again.json")
    assert Path("again.json").read_text() == Path("d/predictor.json").read_text()
    assert len(desk.run("predict again.json d/flights.csv").table) == 29_700


def test_the_demo_does_not_replace_a_users_study(desk):
    desk.study(epsilon=2)
    assert "study.toml" in desk.refused("demo --out .")


@pytest.mark.slow
def test_a_sweep_shows_refusals_and_spends_no_budget(desk):
    desk.study(classes=["a", "b", "c"], epsilon=1)
    desk.classes(rows=3000)
    options = "--split label-skew --sites 2 --rows 700 --repeats 3 --out s"
    out = desk.run(f"sweep study.toml t.csv --epsilon 0.1,2 {options}").out
    assert max(map(len, out.splitlines())) <= 80
    assert re.search(r"superset +0\.1 +refused: +needs [\d,]+ rows", out)
    assert "NOT private" in " ".join(out.split())
    assert pl.read_csv("s/summary.csv")["epsilon"].drop_nulls().unique().sort().to_list() == [
        0.1,
        2,
    ]
    assert not fc.Ledger().entries()


def test_an_interrupted_run_says_how_to_go_on(desk, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(runner, "run_cell", interrupt)
    desk.study(epsilon=1)
    desk.numbers(site=["north"] * 1000)
    assert "run again" in desk.run("simulate study.toml t.csv --out s", code=130).err


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ("--epsilon 1,x", 1, "epsilon"),
        ("--rows 1,000", 2, "Commas"),
        ("--concentration 1", 2, "label-skew"),
        ("--split shift", 2, "together"),
        ("--split shift --along age", 1, "'age'"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(desk, options, code, cause):
    desk.study(epsilon=1)
    desk.numbers(site=["north"] * 1000)
    assert cause in desk.run(f"sweep study.toml t.csv --out s {options}", code).err
    assert not Path("s").exists()


@pytest.mark.deployment
def test_flower_gives_the_embedded_draw(desk):
    desk.study(classes=["a", "b", "c"], epsilon=1)
    desk.classes(rows=2000)
    command = "simulate study.toml t.csv --split equal --sites 2 --repeats 2"
    desk.run(f"{command} --out e")
    desk.run(f"{command} --out f --runtime flower")
    assert Path("f/predictor.json").read_text() == Path("e/predictor.json").read_text()
