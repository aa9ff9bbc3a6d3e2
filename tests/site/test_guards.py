"""What a site refuses before it spends, and what it must not refuse."""

import sqlite3
from collections import Counter

import numpy as np
import polars as pl
import pytest

import fedcredal as fc
from fedcredal.data.arrays import are_probabilities
from fedcredal.privacy import noise
from fedcredal.site import ledger_file
from fedcredal.site.frames import checked_rows
from fedcredal.site.rows import Sample
from tests.privacy.laws import assert_follows

STUDY = fc.Study(score="absolute", epsilon=1)
ROWS = np.zeros(1000), np.arange(1000)


@pytest.mark.parametrize("fate", ["renamed", "emptied", "older copy"])
def test_a_ledger_that_was_in_use_is_never_taken_for_a_new_one(tmp_path, fate):
    ledger = fc.Ledger(path := tmp_path / "ledger", budget=9)
    ledger.start()
    older = path.read_bytes()
    fc.release(STUDY, *ROWS, site="a", ledger=ledger)
    path.rename(tmp_path / "moved")
    if fate != "renamed":
        path.write_bytes(older if fate == "older copy" else b"")
    with pytest.raises(fc.InputError, match=r"missing|empty|older copy"):
        fc.release(STUDY.replace(name="again"), *ROWS, site="a", ledger=ledger)


def test_starting_a_ledger_is_announced_once(caplog):
    for name in "ab":
        fc.release(STUDY.replace(name=name), *ROWS, site="a", ledger=fc.Ledger(budget=2))
    assert caplog.text.count("Started a new ledger") == 1


def test_a_study_from_a_file_cannot_switch_privacy_off(tmp_path):
    STUDY.replace(private=False).save(tmp_path / "study.toml")
    received = fc.Study.load(tmp_path / "study.toml")
    for study in (received, received.replace(alpha=0.2)):
        with pytest.raises(fc.BudgetError, match="allow_non_private=True"):
            fc.release(study, *ROWS, site="a")
    assert not fc.release(received, *ROWS, site="a", allow_non_private=True).private


def test_three_rows_do_not_pay_for_a_pool_of_unknown_size():
    study = STUDY.replace(guarantee="pooled")
    with pytest.raises(fc.TooFewRowsError, match="sites"):
        fc.release(study, [0] * 3, [1, 2, 3], site="a", ledger=fc.Ledger())
    assert not fc.Ledger().path.exists()


@pytest.mark.parametrize("guarantee", ["superset", "coverage", "pooled"])
def test_seven_sevenths_of_a_budget_fit_and_an_eighth_does_not(guarantee):
    ledger, rows = fc.Ledger(budget=5), (np.zeros(9000), np.arange(9000))
    studies = [STUDY.replace(epsilon=5 / 7, name=str(k), guarantee=guarantee) for k in range(8)]
    for study in studies[:7]:
        fc.release(study, *rows, site="a", ledger=ledger)
    with pytest.raises(fc.BudgetError):
        fc.release(studies[7], *rows, site="a", ledger=ledger)


def test_the_pick_of_a_persons_row_is_uniform_and_comes_from_opendp_alone(monkeypatch):
    sample, real = Sample(np.arange(5.0), np.array([0, 1, 0, 1, 0])), noise.OpenDPNoise()
    picks = [tuple(sample.one_row_each(real)) for _ in range(1200)]
    assert_follows(picks, {(a, b): 1 / 6 for a in (0, 2, 4) for b in (1, 3)})
    monkeypatch.setattr(noise, "_fair_bits", lambda: lambda zeros: zeros)
    assert len(Counter(tuple(sample.one_row_each(real)) for _ in range(30))) == 1


def test_a_debit_is_flushed_past_the_drives_cache():
    fc.Ledger().start()
    with ledger_file.opened(fc.Ledger().path, write=True) as file:
        settings = [
            file.database.execute(f"PRAGMA {p}").fetchone()[0] for p in ("fullfsync", "synchronous")
        ]
    assert settings == [1, 3]
    assert sqlite3.connect(":memory:").execute("PRAGMA fullfsync").fetchone() == (0,)


def test_outputs_of_another_model_are_refused():
    study, frame = STUDY.replace(model="v2"), {"prediction": ROWS[0], "model": ["v1"] * 1000}
    predictor = fc.aggregate(study, [fc.release(study, *ROWS, site="a", model="v2")])
    for call in (
        lambda: fc.release(study, *ROWS, site="a", model="v1"),
        lambda: fc.release(study, frame, ROWS[1], site="a"),
        lambda: predictor.predict_interval(frame),
    ):
        with pytest.raises(fc.InputError, match="'v1'"):
            call()


def test_a_database_is_opened_as_python_3_15_allows(monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda database, **keys: connect(database, **keys))
    fc.release(STUDY, *ROWS, site="a", ledger=fc.Ledger())
    assert len(fc.Ledger().entries()) == 1


@pytest.mark.parametrize("layout", "CF")
def test_a_sum_at_the_edge_of_the_tolerance_is_judged_by_one_check(layout):
    study = fc.Study(score="lac", classes=list(range(30)), epsilon=1)
    outputs = np.random.default_rng(0).dirichlet([1] * 30, 30_000)
    outputs[:300] *= 1 + 0.15 + 1e-6
    rows = checked_rows(study, np.array(outputs, order=layout), [0] * 30_000, bears_invalid=True)
    assert 0 < rows.invalid.sum() < 300
    assert are_probabilities(rows.outputs).all()


def test_a_frames_column_that_is_given_as_the_labels_is_no_person():
    frame = pl.DataFrame({"prediction": ROWS[0], "patient_no": np.arange(1000) // 10})
    assert fc.release(STUDY, frame, frame["patient_no"], site="a").rows == 1000


def test_a_row_that_adds_up_to_too_little_gets_the_worst_score_and_changes_no_other():
    study = fc.Study(score="lac", classes=[0, 1, 2], epsilon=1)
    proba = np.random.default_rng(0).dirichlet(np.ones(3), 100)
    rows = checked_rows(study, np.vstack([proba, 0.9 * proba[0]]), [0] * 101, bears_invalid=True)
    valid = checked_rows(study, proba, [0] * 100).sample(study).values
    assert rows.sample(study).values.tolist() == [*valid, np.inf]


def test_a_short_row_in_a_list_is_not_taken_for_a_batch():
    study = fc.Study(score="lac", classes=[0, 1], private=False)
    predictor = fc.aggregate(study, [fc.release(study, [0.5] * 20, [0, 1] * 10, site="a")])
    with pytest.raises(fc.InputError, match="row 9 "):
        predictor.predict_set([np.array([0.4, 0.6])] * 9 + [np.array([0.4])])
