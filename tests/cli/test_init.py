from pathlib import Path

import numpy as np
import pytest

import fedcredal as fc

ROWS = 30
RISKS = np.linspace(0.05, 0.95, ROWS).round(3)
CELLS = {"flu": RISKS, "0": RISKS, "positive": RISKS, "p_flu": RISKS, "risk": RISKS}
CELLS |= {
    "cold": 1 - RISKS,
    "1": 1 - RISKS,
    "person": np.arange(ROWS) // 2,
    "negative": 1 - RISKS,
    "p_cold": 1 - RISKS,
}


def write(desk, header, *labels):
    """Other columns hold numbers that start with 4711."""
    columns = {name: CELLS.get(name, 471100 + np.arange(ROWS) ** 2) for name in header.split(",")}
    if labels:
        columns[next(n for n in columns if n.lower() in ("label", "y"))] = np.resize(labels, ROWS)
    desk.table(**columns)


@pytest.mark.parametrize(
    ("header", "labels", "options", "keys"),
    [
        ("site,label,flu,cold", ["flu", "cold"], "", {"score": "lac", "classes": ["flu", "cold"]}),
        ("Label,0,1,person", [0, 1], "", {"score": "lac", "classes": [0, 1], "unit": "person"}),
        ("id,age,label,prediction", [], "", {"score": "absolute"}),
        (
            "visit,day,label,negative,positive",
            ["negative", "positive"],
            "",
            {"score": "lac", "classes": ["negative", "positive"]},
        ),
        ("label,prediction,scale,ward,bed", [], "", {"score": "normalized"}),
        ("label,lower,upper,prediction", [], "--model 'v 2'", {"score": "cqr", "model": "v 2"}),
        (
            "y,flu,cold",
            ["flu"],
            "--column label=y --score aps",
            {"score": "aps", "classes": ["flu", "cold"]},
        ),
        (
            "id,label,flu,cold",
            ["flu"],
            "--classes cold,flu",
            {"score": "lac", "classes": ["cold", "flu"]},
        ),
        (
            "label,prediction",
            [],
            "--site n=900 --site 's.1=unknown' --alpha 0.2",
            {"score": "absolute", "sites": {"n": 900, "s.1": None}, "alpha": 0.2},
        ),
        (
            "age,label,positive",
            ["negative", "positive"],
            "--share positive=0.06",
            {
                "score": "lac",
                "classes": ["negative", "positive"],
                "per_class": {"positive": 0.1},
                "class_shares": {"positive": 0.06},
            },
        ),
    ],
)
def test_the_draft_is_a_valid_study_that_fits_the_table(desk, header, labels, options, keys):
    write(desk, header, *labels)
    assert not desk.run(f"init t.csv {options}").err
    assert fc.Study.load("study.toml") == fc.Study(epsilon=1, **keys)
    text = Path("study.toml").read_text()
    assert "\n# " in text
    assert "4711" not in text


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("label,p_flu,p_cold", ["flu", "cold"]),
        ("risk,label,negative,positive", ["negative", "positive"]),
        ("label,risk", [0, 1]),
        ("diagnosis,flu,cold", []),
        ("label,prediction,flu,cold", ["flu", "cold"]),
    ],
)
def test_a_table_that_does_not_settle_the_classes_asks_for_them(desk, header, labels):
    write(desk, header, *labels)
    assert "--classes" in desk.refused("init t.csv")


def test_a_prediction_of_a_zero_or_one_is_asked_about_and_the_advice_works(desk):
    desk.table(prediction=RISKS, label=np.arange(ROWS) % 2)
    advice = "--classes 0,1 --column 1=prediction"
    assert advice in desk.refused("init t.csv")
    assert "class_shares" in desk.run(f"init t.csv {advice}").out
    assert fc.Study.load("study.toml").per_class == {"1": 0.1}


def test_classes_without_columns_are_pointed_out(desk):
    write(desk, "label,p_flu,p_cold", "flu")
    assert "--column" in desk.run("init t.csv --classes flu,cold").err
    assert not desk.run("init t.csv --classes flu,cold --force --column '*=p_*'").err


def test_it_asks_for_the_models_name(desk, monkeypatch):
    desk.numbers()
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.prompt", lambda *_, **__: "stay 2.1")
    desk.run("init t.csv")
    assert fc.Study.load("study.toml").model == "stay 2.1"


def test_sizes_and_a_range_come_from_public_files(desk):
    desk.numbers(spread=10)
    desk.table("sizes.csv", site=["a", "b"], rows=[1200, None])
    desk.run("init t.csv --sites-from sizes.csv --range-from t.csv")
    study = fc.Study.load("study.toml")
    assert study.sites == {"a": 1200, "b": None}
    assert 8 < study.threshold_range[0] < 16.4 < study.threshold_range[1] < 32
    desk.study()
    desk.calibrate()
    desk.run("init t.csv --range-from p.json -o next.toml")
    assert fc.Study.load("next.toml").threshold_range == pytest.approx(
        study.threshold_range, rel=0.1
    )


def test_an_existing_study_or_the_table_is_not_replaced(desk):
    desk.numbers()
    desk.run("init t.csv")
    assert "--force" in desk.refused("init t.csv --epsilon 2")
    assert "t.csv" in desk.refused("init t.csv -o t.csv --force")
