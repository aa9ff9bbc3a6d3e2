"""Files written at each released format version. They are never regenerated."""

import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import fedcredal as fc

versions = pytest.mark.parametrize("folder", sorted((Path(__file__).parent / "stored").iterdir()))
ROWS = [[0.7, 0.25, 0.05], [0.3, 0.3, 0.4], [0.98, 0.015, 0.005]]


@versions
@pytest.mark.parametrize("kind", ["steps", "class-steps", "counts", "loss-total", "prototype"])
def test_a_stored_predictor_gives_the_contours_it_gave(folder, kind):
    expected = json.loads((folder / "contours.json").read_text())[kind]
    assert fc.load(folder / f"{kind}.json").contour(ROWS) == pytest.approx(np.array(expected))


@versions
@pytest.mark.filterwarnings("ignore:some releases are not from")
def test_a_stored_release_still_answers_its_stored_study(folder):
    study, release = fc.Study.load(folder / "study.toml"), fc.load(folder / "release.json")
    predictor = fc.aggregate(study, [release], without=["south"])
    assert predictor == fc.load(folder / "steps.json")


@versions
def test_a_stored_ledger_keeps_its_release_and_its_debit(folder, tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.executescript((folder / "ledger.sql").read_text())
    ledger, study = fc.Ledger(tmp_path / "ledger.sqlite"), fc.Study.load(folder / "study.toml")
    assert ledger.stored(study, "north") == fc.load(folder / "release.json")
    before = ledger.entries()
    assert [entry.epsilon for entry in before] == [Decimal(4)]
    rows = np.resize(ROWS, (900, 3)), ["a"] * 900
    with pytest.raises(fc.BudgetError, match="has spent epsilon = 4"):
        fc.release(study.replace(name="next"), *rows, site="north", ledger=ledger)
    fc.release(study, *rows, site="south", ledger=ledger)
    assert fc.Ledger(ledger.path).entries()[:-1] == before


@pytest.mark.parametrize("kind", ["steps", "class-steps", "counts", "loss-total", "prototype"])
@versions
def test_a_stored_predictor_is_the_same_after_saving_it_again(folder, kind, tmp_path):
    predictor = fc.load(folder / f"{kind}.json")
    predictor.save(tmp_path / "again.json")
    assert (fc.load(tmp_path / "again.json").contour(ROWS) == predictor.contour(ROWS)).all()


@versions
@pytest.mark.filterwarnings("ignore:some releases are not from")
def test_stored_counts_still_aggregate(folder):
    stored = fc.load(folder / "counts.json")
    assert (
        fc.aggregate(stored.study, stored.releases, without=stored.missing).threshold()
        == stored.threshold()
    )
