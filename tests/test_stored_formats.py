"""Files written at each released format version. They are never regenerated."""

import hashlib
import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.site.answering import looked_up
from fedcredal.site.frames import checked_rows
from fedcredal.site.table_keys import TableKeys
from tests.site.watching import watched

STORED = Path(__file__).parent / "stored"
ROWS = [[0.7, 0.25, 0.05], [0.3, 0.3, 0.4], [0.98, 0.015, 0.005]]
versions = pytest.mark.parametrize("folder", [STORED / "1", STORED / "2"], ids=["1", "2"])


def ledger_from(dump, folder):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as database:
        database.executescript(dump.read_text())
    return fc.Ledger(folder / "ledger.sqlite")


@versions
def test_a_stored_predictor_gives_the_contours_it_gave_also_when_saved_again(folder, tmp_path):
    for kind, expected in json.loads((folder / "contours.json").read_text()).items():
        predictor = fc.load(folder / f"{kind}.json")
        predictor.save(tmp_path / "again.json")
        for each in (predictor, fc.load(tmp_path / "again.json")):
            assert each.contour(ROWS) == pytest.approx(np.array(expected)), kind


@pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")
@pytest.mark.parametrize(
    "path",
    sorted(path for path in STORED.glob("*/regions/*.json") if path.stem != "expected"),
    ids=lambda path: f"{path.parents[1].name}/{path.stem}",
)
def test_a_stored_predictor_gives_the_regions_it_gave_also_when_saved_again(path, tmp_path):
    """`expected.json` holds what the version that wrote each predictor answered."""
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    predictor = fc.load(path)
    predictor.save(tmp_path / "again.json")
    for each in (predictor, fc.load(tmp_path / "again.json")):
        for call in expected["calls"]:
            result = getattr(each, call["method"])(**expected["rows"], **call["options"])
            np.testing.assert_allclose(result, call["result"], rtol=1e-12, err_msg=str(call))


@pytest.mark.filterwarnings("ignore:some releases are not from")
def test_only_a_version_1_predictor_always_keeps_the_likeliest_class():
    """The same releases give both rules, so the stored rows do tell them apart."""
    folder = STORED / "1" / "regions"
    rows = json.loads((folder / "expected.json").read_text())["every-class"]["rows"]["outputs"]
    likeliest = np.equal(rows, np.max(rows, axis=1, keepdims=True))
    stored = fc.load(folder / "every-class.json")
    today = fc.aggregate(stored.study, stored.releases)
    assert not today.predict_set(rows)[likeliest].all()
    assert np.array_equal(stored.predict_set(rows), today.predict_set(rows) | likeliest)


@versions
@pytest.mark.filterwarnings("ignore:some releases are not from")
def test_a_stored_release_still_answers_its_stored_study(folder):
    study, release = fc.Study.load(folder / "study.toml"), fc.load(folder / "release.json")
    predictor = fc.aggregate(study, [release], without=["south"])
    assert predictor == fc.load(folder / "steps.json")


def test_a_version_1_ledger_keeps_its_release_and_its_debit(tmp_path):
    folder = STORED / "1"
    ledger = ledger_from(folder / "ledger.sql", tmp_path)
    study = fc.Study.load(folder / "study.toml")
    assert ledger.stored(study, "north") == fc.load(folder / "release.json")
    before = ledger.entries()
    assert [entry.epsilon for entry in before] == [Decimal(4)]
    rows = np.resize(ROWS, (900, 3)), ["a"] * 900
    with pytest.raises(fc.BudgetError, match="has spent epsilon = 4"):
        fc.release(study.replace(name="next"), *rows, site="north", ledger=ledger)
    fc.release(study, *rows, site="south", ledger=ledger)
    assert fc.Ledger(ledger.path).entries()[:-1] == before


def errors(count, start):
    """The rows from which the files of a shaped study were made."""
    k = np.arange(start, start + count)
    predictions = 1 + k % 97 / 10
    return predictions, predictions + predictions * ((k * 7919 % 1009) / 1009) ** 4


@pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")
def test_a_version_2_ledger_knows_its_rows_again_and_replays_each_kind_at_no_cost(tmp_path):
    folder = STORED / "2" / "shaped"
    ledger, study = (
        ledger_from(folder / "ledger.sql", tmp_path),
        fc.Study.load(folder / "study.toml"),
    )
    before, predictor = ledger.entries(), fc.load(folder / "predictor.json")
    keys = {"site": "north", "ledger": ledger}
    plain = study.replace(shape=None, surveyed=None, threshold_range=None)
    survey = fc.survey(plain, *errors(1000, 0), **keys, cohort="Q1")
    release = fc.release(study, *errors(1000, 0), **keys, cohort="Q1")
    recheck = fc.recheck(predictor, *errors(300, 1000), **keys, cohort="Q2", epsilon=2)
    assert (survey, recheck) == (fc.load(folder / "survey.json"), fc.load(folder / "recheck.json"))
    assert fc.aggregate(study, [release]) == predictor
    with pytest.raises(fc.BudgetError):
        fc.release(plain, *errors(1000, 0), **keys, cohort="Q3")
    assert ledger.entries() == before
    expected = json.loads((folder / "intervals.json").read_text())
    assert predictor.predict_interval([0, 2.5, 7, 40]) == pytest.approx(np.array(expected))


def changed(ledger, statement):
    with closing(sqlite3.connect(ledger.path)) as database, database:
        database.execute(statement)


def test_a_version_2_survey_with_no_release_yet_can_finish_on_the_other_rows(tmp_path, monkeypatch):
    folder, seen = STORED / "2" / "shaped", watched(monkeypatch)
    ledger = ledger_from(folder / "ledger.sql", tmp_path)
    changed(ledger, "DELETE FROM entries WHERE kind != 'survey'")
    study, rows = fc.Study.load(folder / "study.toml"), errors(1000, 0)
    assert fc.release(study, *rows, site="north", ledger=ledger, cohort="Q1").rows == 700
    with ledger.opened(write=False) as file:
        keys = TableKeys(file.secret, study, checked_rows(study, *rows)).row_keys
        surveyed = file.arrays(1)["rows"]
    assert sorted([*surveyed, *keys[seen["release"]]]) == sorted(keys)
    assert ledger.totals("north").most.epsilon == 4


def test_a_version_2_ledger_shows_the_people_who_were_in_both_parts(tmp_path):
    ledger = ledger_from(STORED / "2" / "shaped" / "ledger.sql", tmp_path)
    assert ledger.totals("north").cohorts["Q1"].epsilon == 4
    changed(ledger, "UPDATE entries SET person_keys = x'0100000000000000' WHERE cohort = 'Q1'")
    assert ledger.totals("north").cohorts["Q1"].epsilon == 8


def test_a_person_whom_version_2_knew_with_leading_zeros_is_known_again(tmp_path):
    folder = STORED / "2" / "shaped"
    ledger = ledger_from(folder / "ledger.sql", tmp_path)
    study = fc.Study.load(folder / "study.toml")
    with ledger.opened(write=False) as file:
        known = hashlib.blake2b(file.secret + b"007", digest_size=8).digest()
    changed(ledger, f"UPDATE entries SET person_keys = x'{known.hex()}' WHERE cohort = 'Q2'")
    rows = checked_rows(study, *errors(2, 0), person=["007", "008"])
    with ledger.opened(write=False) as file:
        assert looked_up(file, study, "north", rows)[1].people[:1].tobytes() == known


def test_rows_that_version_1_held_back_can_be_rechecked_on_the_operators_word(tmp_path):
    ledger = ledger_from(STORED / "1" / "ledger.sql", tmp_path)
    changed(ledger, "UPDATE releases SET rows_digest = 'fewer rows than the table'")
    keys = {"site": "north", "ledger": ledger, "epsilon": 1}
    predictor = fc.load(STORED / "1" / "steps.json")
    with pytest.raises(fc.BudgetError, match="never runs on calibration rows"):
        fc.recheck(predictor, np.resize(ROWS, (3900, 3)), ["a"] * 3900, **keys)
    assert fc.recheck(predictor, np.resize(ROWS, (900, 3)), ["a"] * 900, **keys).rows == 900
    totals = ledger.totals("north")
    assert (totals.on_operators_word.epsilon, totals.most.epsilon) == (4, 5)


@pytest.mark.filterwarnings("ignore:some releases are not from")
@pytest.mark.parametrize("name", ["1/counts.json", "2/cells.json"])
def test_a_pools_stored_releases_still_aggregate(name):
    stored = fc.load(STORED / name)
    again = fc.aggregate(stored.study, stored.releases, without=stored.missing)
    assert again.contour(ROWS) == pytest.approx(stored.contour(ROWS))
