"""Files that fedcredal 0.3.0 wrote, with a ledger of version 3. They are never regenerated.

`expected.json` holds what 0.3.0 answered. The rows come from the formulas below, and each site of
the ledger has rows of its own:

| Site | What it did |
|---|---|
| `people` | Released in Q1 and Q2 and rechecked in Q3. Half of each cohort returns in the next |
| `patients` | Released `numbers(3000, 300)` by row, from a frame with a `patient_id` of 0 to 299 |
| `pending-rows`, `pending-people` | Answered a survey, and has not released yet |
| `held-rows`, `held-people` | Released with 40% held back |
| `exact` | Answered a study that is not private |
| `a` | Sealed an alert's release, and its rechecks with and without labels |
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.cli.main import main
from tests.site.watching import watched

FOLDER = Path(__file__).parent / "stored" / "3"
KEEPERS = ("north", "south")
pytestmark = pytest.mark.filterwarnings("ignore::fedcredal.FedcredalWarning")


def fractions(start, count, step, prime):
    return (np.arange(start, start + count) * step % prime + 1) / (prime + 1)


def numbers(start, count):
    """Predictions, and labels whose errors grow with them."""
    predictions = 1 + np.arange(start, start + count) % 97 / 10
    error = fractions(start, count, 7919, 1009)
    return predictions, predictions + predictions * error * error


def risks(start, count):
    """The risk of being sick, and who is."""
    risk = fractions(start, count, 389, 997) * fractions(start, count, 211, 983)
    return risk, np.where(fractions(start, count, 7919, 1009) < risk, "sick", "well")


def classes(start, count):
    """The probabilities of a, b and c, and the true class."""
    first, rest = fractions(start, count, 389, 997), fractions(start, count, 211, 983)
    second, draw = (1 - first) * rest, fractions(start, count, 7919, 1009)
    labels = np.where(draw < first, "a", np.where(draw < first + second, "b", "c"))
    return np.column_stack([first, second, 1 - first - second]), labels


def tags(start, count):
    """The probabilities of three tags, and which are true."""
    outputs = risks(3 * start, 3 * count)[0].reshape(count, 3)
    return outputs, fractions(3 * start, 3 * count, 7919, 1009).reshape(count, 3) < outputs


def visits(first, count):
    """The identifiers of `count` people, who have two rows each."""
    return np.array([f"P{first + row // 2:04}" for row in range(2 * count)])


TABLES = {
    ("people", "Q1"): (*numbers(0, 400), visits(0, 200)),
    ("people", "Q2"): (*numbers(1000, 400), visits(100, 200)),
    ("people", "Q3"): (*numbers(2000, 400), visits(200, 200)),
    ("pending-rows", "Q1"): (*numbers(4000, 600), None),
    ("pending-people", "Q1"): (*numbers(5000, 1200), 7000 + np.arange(1200) // 2),
    ("held-rows", "Q1"): (*numbers(7000, 400), None),
    ("held-people", "Q1"): (*numbers(8000, 800), visits(1000, 400)),
    ("exact", "Q1"): (*numbers(9000, 30), None),
}
OUTPUTS = {
    "alert/predictor": risks(0, 12)[0],
    "lone-alert/predictor": risks(0, 12)[0],
    "classes/predictor": classes(0, 12)[0],
    "recall/predictor": tags(0, 12)[0],
}


def load(name):
    return fc.load(FOLDER / f"{name}.json")


def loaded(folder, *names):
    return [load(f"{folder}/{name}") for name in names]


def study_of(name):
    return fc.Study.load(FOLDER / name / "study.toml")


def restored(name, path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((FOLDER / f"{name}.sql").read_text())
    return path


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    assert not stop.value.code


def paid(ledger, site):
    """The epsilon of a row that is in every cohort, and that of each cohort."""
    totals = ledger.totals(site)
    cohorts = {name: float(cost.epsilon) for name, cost in totals.cohorts.items()}
    return {"in_every_cohort": float(totals.in_every_cohort.epsilon), "cohorts": cohorts}


@pytest.fixture(scope="module")
def expected():
    return json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture
def ledger(tmp_path):
    """Its budget is one release's, so no row can pay twice."""
    path = restored("ledger", tmp_path / "ledger.sqlite")
    return fc.Ledger(path, budget=4, allow_non_private=True)


@pytest.fixture
def keepers(tmp_path):
    return [fc.Keeper(restored(f"{name}.keeper", tmp_path / name)) for name in KEEPERS]


@pytest.mark.parametrize(
    "name", sorted(path.relative_to(FOLDER).as_posix()[:-5] for path in FOLDER.glob("*/*.json"))
)
def test_a_stored_document_opens_and_is_the_same_when_saved_again(name, tmp_path):
    load(name).save(tmp_path / "again.json")
    assert fc.load(tmp_path / "again.json") == load(name)


def test_the_ledger_has_every_entry_and_its_totals(ledger, expected):
    entries = [
        [entry.site, entry.kind, entry.cohort, entry.epsilon and float(entry.epsilon)]
        for entry in ledger.entries()
    ]
    assert entries == expected["entries"]
    for site, totals in expected["totals"].items():
        assert paid(ledger, site) == {key: totals[key] for key in ("in_every_cohort", "cohorts")}


@pytest.mark.parametrize("site", ["people", "patients", "held-rows", "held-people", "exact"])
def test_the_ledger_gives_a_stored_release_without_the_table(ledger, site):
    assert ledger.stored(study_of(site), site, "Q1") == load(f"{site}/release-Q1")


@pytest.mark.parametrize(
    ("site", "kind", "cohort"),
    [
        ("people", "release", "Q1"),
        ("people", "release", "Q2"),
        ("people", "recheck", "Q3"),
        ("pending-rows", "survey", "Q1"),
        ("pending-people", "survey", "Q1"),
        ("exact", "release", "Q1"),
    ],
)
def test_a_stored_answer_is_given_again_at_no_cost(ledger, site, kind, cohort):
    *rows, person = TABLES[site, cohort]
    before = ledger.entries()
    keys = {"site": site, "cohort": cohort, "person": person, "ledger": ledger}
    if kind == "recheck":
        again = fc.recheck(load(f"{site}/predictor"), *rows, **keys, epsilon=2)
    else:
        again = getattr(fc, kind)(study_of(site), *rows, **keys)
    assert again == load(f"{site}/{kind}-{cohort}")
    assert ledger.entries() == before


def test_a_stored_sealed_answer_is_given_again_at_no_cost(ledger):
    before, predictor = ledger.entries(), load("alert/predictor")
    keys, (risk, labels) = {"site": "a", "ledger": ledger}, risks(21000, 600)
    again = [
        fc.release(study_of("alert"), *risks(20000, 600), **keys, cohort="Q1"),
        fc.recheck(predictor, risk, **keys, cohort="Q2", epsilon=2),
        fc.recheck(predictor, risk, labels, **keys, cohort="Q2", epsilon=2),
    ]
    assert again == loaded("alert", "release-a", "flagged-a", "table-a")
    assert ledger.entries() == before


def test_people_who_have_paid_cannot_pay_again_in_a_new_cohort(ledger):
    study, rows = study_of("people"), numbers(10000, 400)
    keys = {"site": "people", "cohort": "Q4", "ledger": ledger}
    ledger.same_identifiers("people", "person")
    with pytest.raises(fc.BudgetError):
        fc.release(study, *rows, **keys, person=visits(0, 200))
    assert fc.release(study, *rows, **keys, person=visits(400, 200)).rows == 200


@pytest.mark.parametrize("site", ["pending-rows", "pending-people"])
def test_a_pending_survey_finishes_on_exactly_the_other_rows(ledger, expected, site, monkeypatch):
    *rows, person = TABLES[site, "Q1"]
    seen, study = watched(monkeypatch), fc.Study.load(FOLDER / site / "refined.toml")
    release = fc.release(study, *rows, site=site, cohort="Q1", person=person, ledger=ledger)
    assert release.rows == 420
    assert sorted([*seen["release"], *expected["surveyed"][site]]) == list(range(len(rows[0])))
    assert paid(ledger, site) == {"in_every_cohort": 4, "cohorts": {"Q1": 4}}


@pytest.mark.parametrize("site", ["held-rows", "held-people"])
def test_held_back_rows_are_rechecked_at_no_further_cost_and_no_others_are(ledger, expected, site):
    *rows, person = TABLES[site, "Q1"]
    held = np.isin(np.arange(len(rows[0])), expected["held_back"][site])

    def recheck(chosen):
        keys = {"site": site, "person": None if person is None else person[chosen]}
        table = (column[chosen] for column in rows)
        return fc.recheck(load(f"{site}/predictor"), *table, **keys, epsilon=4, ledger=ledger)

    with pytest.raises(fc.InputError):
        recheck(~held)
    assert recheck(held).rows == 160
    assert paid(ledger, site) == {"in_every_cohort": 4, "cohorts": {"Q1": 4}}


def test_a_stored_predictor_keeps_its_thresholds_and_its_regions(expected):
    for name, answers in expected["predictors"].items():
        predictor = load(name)
        assert predictor.threshold() == pytest.approx(np.array(answers["threshold"])), name
        if name in OUTPUTS:
            assert predictor.predict_set(OUTPUTS[name]).tolist() == answers["regions"], name
        else:
            intervals = predictor.predict_interval([0, 2.5, 7])
            assert intervals == pytest.approx(np.array(answers["regions"])), name


def test_stored_sealed_releases_and_their_tallies_give_the_stored_cut_off():
    names = ["release-a", "release-b", "release-north", "release-south"]
    again = fc.aggregate(study_of("alert"), loaded("alert", *names))
    assert again.cutoffs() == pytest.approx(load("alert/predictor").cutoffs(), rel=0.05)


def test_stored_surveys_give_the_shape_that_they_gave(expected):
    for name, answers in expected["shapes"].items():
        shape = fc.refine(study_of(name), loaded(name, *answers["from"])).shape
        for key, values in answers["shape"].items():
            assert getattr(shape, key) == pytest.approx(values, rel=0.01), (name, key)


def test_stored_rechecks_give_the_estimates_that_they_gave(expected):
    for case in expected["monitoring"]:
        predictor, *rechecks = loaded(case["folder"], "predictor", *case["from"])
        verdicts = fc.monitor(predictor, rechecks).verdicts
        for verdict, then in zip(verdicts, case["verdicts"], strict=True):
            now = [verdict.coverage, verdict.flagged and verdict.flagged.value]
            assert now == pytest.approx([then["coverage"], then["flagged"]], abs=0.005), case


@pytest.mark.parametrize(
    "name", ["alert/release", "alert/table", "alert/flagged", "sealed-survey/survey"]
)
def test_a_stored_keeper_gives_its_stored_tally_again(keepers, name):
    documents = [load(f"{name}-{site}") for site in "ab"]
    tallies = [keeper.tally(documents) for keeper in keepers]
    assert tallies == [load(f"{name}-{keeper}") for keeper in KEEPERS]


def test_sealed_rechecks_that_were_never_tallied_still_can_be(keepers, expected):
    """There are 300 cases, so the limit allows for noise of 30 rows: a chance below 1e-9."""
    rechecks = loaded("alert", "untallied-a", "untallied-b")
    tallies = [keeper.tally(rechecks) for keeper in keepers]
    [verdict] = fc.monitor(load("alert/predictor"), rechecks + tallies).verdicts
    assert verdict.coverage == pytest.approx(expected["untallied_sensitivity"], abs=0.1)


def test_a_sealed_survey_that_was_never_tallied_still_can_be(keepers):
    surveys = loaded("sealed-survey", "survey-a", "survey-b", "survey-late")
    tallies = [keeper.tally(surveys, anyway=True) for keeper in keepers]
    study = fc.refine(study_of("sealed-survey"), surveys + tallies)
    assert set(study.surveyed) == {"a", "b", "late"}


def test_a_stored_site_file_still_opens_with_its_ledger(ledger, tmp_path, capsys):
    """The paths in it were made relative. The certificate and the key are new."""
    pytest.importorskip("flwr")
    for name in ("site.toml", "study.toml"):
        shutil.copy(FOLDER / "people" / name, tmp_path)
    rows = zip(*TABLES["people", "Q2"], strict=True)
    lines = ["prediction,label,member", *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    run("server", "init", "localhost:9092", "--dir", tmp_path / "server")
    shutil.copy(tmp_path / "server" / "ca.crt", tmp_path)
    run("site", "rekey", tmp_path)
    capsys.readouterr()
    before = ledger.entries()
    run("site", "check", tmp_path)
    assert "people" in capsys.readouterr().out
    assert ledger.entries() == before


def test_kept_weights_still_open():
    pytest.importorskip("flwr")
    from fedcredal.flower import kept_weights

    arrays = kept_weights(FOLDER / "weights").to_numpy_ndarrays()
    assert [array.tolist() for array in arrays] == [[[0, 0.25, 0.5], [0.75, 1, 1.25]], [1, 2]]
