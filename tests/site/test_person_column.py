"""The ledger remembers which column names a site's people, and holds later tables to it."""

import json
import shlex
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.cli.main import app
from fedcredal.site.answering import answer
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion
from tests.test_stored_formats import STORED, ledger_from

STUDY = fc.Study(score="absolute", epsilon=1, guarantee="coverage", prediction_range=(0, 1))


def visits(seed, **identifiers):
    count = len(next(iter(identifiers.values())))
    prediction, label = np.random.default_rng(seed).random((2, count))
    return pl.DataFrame({"prediction": prediction, "label": label, **identifiers})


def release(table, cohort, budget=None, **keys):
    ledger = fc.Ledger(budget=budget)
    return fc.release(STUDY, table, table["label"], site="a", cohort=cohort, ledger=ledger, **keys)


PEOPLE = np.arange(1000)
FIRST = visits(0, mrn=PEOPLE, patient_id=PEOPLE + 5000)


def test_the_site_is_asked_once_and_returning_people_are_then_charged():
    with pytest.raises(fc.InputError, match="'mrn', 'patient_id'"):
        release(FIRST, "Q1")
    release(FIRST, "Q1", person="mrn")
    with pytest.raises(fc.BudgetError, match="at least 2"):
        release(visits(1, mrn=PEOPLE, patient_id=PEOPLE + 5000), "Q2")


@pytest.mark.parametrize("person", [None, "patient_id"])
def test_a_table_that_drops_the_column_never_switches_to_another(person):
    release(FIRST, "Q1", person="mrn")
    with pytest.raises(fc.BudgetError, match="'mrn'"):
        release(visits(1, patient_id=PEOPLE + 5000), "Q2", 9, person=person)
    assert len(fc.Ledger().entries()) == 1


def test_rows_that_are_said_to_have_no_identifiers_count_against_everyone():
    release(FIRST, "Q1", person="mrn")
    release(visits(1, age=PEOPLE % 80), "Q2", person="-")
    assert fc.Ledger().totals("a").most.epsilon == 2
    with pytest.raises(fc.BudgetError, match="'mrn'"):
        release(visits(2, patient_id=PEOPLE + 5000), "Q3", 9, person="patient_id")


def test_an_answer_of_none_holds_only_for_the_columns_that_it_was_given_for():
    release(visits(0, age=PEOPLE % 80), "Q1", person="-")
    release(visits(1, age=PEOPLE % 80), "Q2")
    with pytest.raises(fc.InputError, match="'urn'"):
        release(visits(2, age=PEOPLE % 80, urn=PEOPLE), "Q3")


def run(command, capsys):
    app(shlex.split(command), standalone_mode=False)
    return capsys.readouterr().out


def test_the_command_that_the_refusal_shows_lets_a_renamed_column_through(capsys):
    release(FIRST, "Q1", person="mrn")
    later = visits(1, **{"MRN no": PEOPLE})
    with pytest.raises(fc.BudgetError) as refusal:
        release(later, "Q2", 2, person="MRN no")
    run(str(refusal.value).partition(": fedcredal ")[2], capsys)
    release(later, "Q2", 2)
    spent = json.loads(run("ledger --json", capsys))["spent"]["a"]
    assert (spent["epsilon"], spent["person_column"]) == ("2", "MRN no")
    assert [(paid["people"], paid["epsilon"]) for paid in spent["people"]] == [(1000, "2")]


def test_identifiers_that_an_older_version_guessed_count_only_once_they_are_confirmed(tmp_path):
    ledger = ledger_from(STORED / "3" / "ledger.sql", tmp_path)
    totals = ledger.totals("people")
    assert totals.most == totals.in_every_cohort != totals.on_operators_word
    study, table = STUDY.replace(unit="person"), visits(0, member=PEOPLE + 10**6)
    keys = {"site": "people", "cohort": "new", "person": "member"}
    keys["ledger"] = fc.Ledger(ledger.path, totals.most)
    with pytest.raises(fc.BudgetError, match="--same-identifiers member"):
        fc.release(study, table, table["label"], **keys)
    ledger.same_identifiers("people", "member")
    fc.release(study, table, table["label"], **keys)
    assert ledger.totals("people").most == totals.on_operators_word


def test_free_questions_cannot_count_the_people_who_return():
    """A split that each question drew again would have the one person in 30% of them."""
    release(FIRST, "Q1", person="mrn")
    table = visits(1, mrn=PEOPLE + 999)
    rows = checked_rows(STUDY, table, table["label"], person="mrn")
    for _ in range(30):
        with pytest.raises(fc.BudgetError):
            fc.survey(STUDY, table, table["label"], site="a", cohort="Q2", ledger=fc.Ledger())
        with pytest.raises(fc.BudgetError):
            answer(
                ReleaseQuestion(study=STUDY).at("a", "Q2", hold_back=0.5),
                rows,
                fc.Ledger(),
                dry_run=True,
            )


def test_an_answer_of_none_cannot_switch_off_a_column_that_named_people():
    release(FIRST, "Q1", person="mrn")
    with pytest.raises(fc.InputError, match="'mrn'"):
        release(visits(1, mrn=PEOPLE), "Q2", person="-")
    release(visits(1, age=PEOPLE % 80), "Q2", person="-")
    with pytest.raises(fc.InputError, match="several rows"):
        release(visits(2, mrn=PEOPLE // 5), "Q3", 9)


def test_a_column_that_was_empty_is_asked_about_once_it_is_filled():
    release(visits(0, age=PEOPLE % 80, mrn=[""] * 1000), "Q1", person="-")
    with pytest.raises(fc.InputError, match="'mrn'"):
        release(visits(1, age=PEOPLE % 80, mrn=PEOPLE // 5), "Q2")


@pytest.mark.parametrize("drop", [False, True])
def test_uuids_and_a_named_index_raise_the_question(drop):
    frame = pd.DataFrame({"prediction": 0.0, "label": 0.5, "key": [UUID(int=k) for k in range(99)]})
    with pytest.raises(fc.InputError, match="'key'"):
        release(frame.set_index("key", drop=drop), "Q1")


def test_a_cohort_with_one_unidentified_answer_is_charged_to_everyone():
    release(FIRST, "Q1", person="mrn")
    release(visits(1, mrn=PEOPLE + 2000), "Q2")
    keys = {"site": "a", "cohort": "Q2", "person": "-", "ledger": fc.Ledger(budget=2)}
    fc.release(STUDY.replace(name="more"), *np.random.default_rng(2).random((2, 1000)), **keys)
    assert fc.Ledger().totals("a").most.epsilon == 3


def test_people_of_the_cohort_must_be_able_to_pay_though_they_were_renumbered():
    release(FIRST, "Q1", person="mrn")
    release(visits(1, mrn=PEOPLE), "Q2", 2)
    table = visits(2, mrn=PEOPLE + 2000)
    keys = {"site": "a", "cohort": "Q2", "ledger": fc.Ledger(budget=2)}
    with pytest.raises(fc.BudgetError, match="at least 3"):
        fc.release(STUDY.replace(name="more"), table, table["label"], **keys)
