from pathlib import Path

import pytest

import fedcredal as fc


@pytest.mark.parametrize(
    ("header", "options", "keys"),
    [
        ("site,label,flu,cold", "", {"score": "lac", "classes": ["flu", "cold"]}),
        (",Label,0,1,person", "", {"score": "lac", "classes": [0, 1], "unit": "person"}),
        ("id,age,label,prediction", "", {"score": "absolute"}),
        ("label,prediction,scale,ward,bed", "", {"score": "normalized"}),
        ("label,lower,upper,prediction", "", {"score": "cqr"}),
        (
            "y,flu,cold",
            "--column label=y --score aps",
            {"score": "aps", "classes": ["flu", "cold"]},
        ),
        ("id,label,a,b", "--classes b,a", {"score": "lac", "classes": ["b", "a"]}),
        (
            "label,prediction",
            "--site n=900 --site 's.1=unknown' --alpha 0.2",
            {"score": "absolute", "sites": {"n": 900, "s.1": None}, "alpha": 0.2},
        ),
    ],
)
def test_the_draft_is_a_valid_study_that_fits_the_header(desk, header, options, keys):
    Path("t.csv").write_text(f"{header}\nsecret\n")
    assert not desk.run(f"init t.csv {options}").err
    assert fc.Study.load("study.toml") == fc.Study(epsilon=1, **keys)
    text = Path("study.toml").read_text()
    assert "# The miss rate" in text
    assert "secret" not in text


@pytest.mark.parametrize(
    "header",
    [
        "patient_id,label,flu,cold",
        "label,p_flu,p_cold",
        "label,ward,0,1",
        "label,risk",
        "diagnosis,flu,cold",
        "label,prediction,flu,cold",
    ],
)
def test_an_ambiguous_header_asks_for_classes(desk, header):
    Path("t.csv").write_text(header)
    assert "--classes" in desk.refused("init t.csv")


def test_classes_without_columns_are_pointed_out(desk):
    Path("t.csv").write_text("label,p_flu,p_cold")
    assert "--column" in desk.run("init t.csv --classes flu,cold").err
    assert not desk.run("init t.csv --classes flu,cold --force --column '*=p_*'").err


def test_an_existing_study_or_the_table_is_not_replaced(desk):
    desk.numbers()
    desk.run("init t.csv")
    assert "--force" in desk.refused("init t.csv --epsilon 2")
    assert "also uses" in desk.refused("init t.csv -o t.csv --force")
