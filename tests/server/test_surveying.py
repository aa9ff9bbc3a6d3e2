"""A survey and the calibration after it use disjoint rows, and cost one epsilon together."""

from contextlib import nullcontext

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.site.answering import answer
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion
from tests.site.watching import watched

STUDY = fc.Study(score="absolute", epsilon=1, prediction_range=(0, 10))
X = np.random.default_rng(0).uniform(1, 10, 3000)
Y = X * np.random.default_rng(1).lognormal(0, 0.5, 3000)


def survey(study=STUDY, rows=(X, Y), ledger=None, **keys):
    return fc.survey(study, *rows, site="a", ledger=ledger or fc.Ledger(), **keys)


def spent():
    return fc.Ledger().totals("a").most.epsilon


@pytest.fixture
def seen(monkeypatch):
    """For each kind of answer, the rows that its mechanism read, by their places in the table."""
    return watched(monkeypatch)


def release(study, rows=(X, Y), budget=None, **keys):
    return fc.release(study, *rows, site="a", ledger=fc.Ledger(budget=budget), **keys)


SHUFFLED = np.random.default_rng(2).permutation(3000)
NAMES = np.array([f"{k:06d}" for k in range(3000)])
EDITS = {
    "none": lambda x, y: (x, y),
    "a label is fixed": lambda x, y: (x, np.append(y[:-1], 77)),
    "ten labels are fixed": lambda x, y: (x, y + (np.arange(3000) % 300 == 0)),
}


@pytest.mark.filterwarnings("ignore:.*changed since the survey")
@pytest.mark.parametrize("order", [np.arange(3000), SHUFFLED], ids=["kept", "shuffled"])
@pytest.mark.parametrize("edit", EDITS)
def test_no_surveyed_row_calibrates_after_an_edit_and_both_cost_one_epsilon(seen, edit, order):
    shaped = fc.refine(STUDY, [survey()])
    made = release(shaped, [column[order] for column in EDITS[edit](X, Y)])
    assert (made.rows, spent()) == (2100, 1)
    assert len(seen["release"]) >= 2090
    assert not set(seen["survey"]) & set(order[seen["release"]])


def test_no_row_is_matched_by_rounding():
    shaped = fc.refine(STUDY, [survey()])
    with pytest.raises(fc.BudgetError, match="digit"):
        release(shaped, (X.astype("f4"), Y))


@pytest.mark.filterwarnings("ignore:.*changed since the survey")
@pytest.mark.parametrize("unit", ["row", "person"])
@pytest.mark.parametrize(
    "spelled",
    [NAMES.tolist(), np.arange(3000), np.append(NAMES[:-1], "corrected")],
    ids=["a list", "no leading zeros", "one corrected"],
)
def test_people_are_found_again_in_any_order_and_spelling(seen, unit, spelled):
    study = STUDY.replace(unit=unit)
    shaped = fc.refine(study, [survey(study, person=NAMES)])
    release(shaped, (X[::-1], Y[::-1]), person=spelled[::-1])
    assert len(seen["release"]) >= 2099
    assert not set(seen["survey"]) & set(2999 - seen["release"])
    assert spent() == 1


@pytest.mark.filterwarnings("ignore:.*changed since the survey")
@pytest.mark.parametrize("withdrawn", [0, 1500, 2990])
def test_row_numbers_in_a_sorted_table_let_no_surveyed_person_calibrate(seen, withdrawn):
    study, order = STUDY.replace(unit="person"), np.argsort(Y)
    x, y, left = X[order], Y[order].round(), np.delete(np.arange(3000), withdrawn)
    shaped = fc.refine(study, [survey(study, (x, y), person=np.arange(3000))])
    with nullcontext() if withdrawn == 2990 else pytest.raises(fc.BudgetError):
        release(shaped, (x[left], y[left]), person=np.arange(2999))
    assert not set(seen["survey"]) & set(left[seen.get("release", [])])


def test_rows_with_a_blank_identifier_are_found_by_what_they_hold(seen):
    names = np.where(np.arange(3000) % 5 < 2, "", NAMES)
    release(fc.refine(STUDY, [survey(person=names)]), person=names)
    assert sorted([*seen["survey"], *seen["release"]]) == list(range(3000))
    assert spent() == 1


def test_a_server_cannot_count_the_edited_rows_by_varying_alpha():
    survey()

    def replies(edits):
        rows = checked_rows(STUDY, X, Y + (np.arange(3000) < edits))
        for alpha in (0.002, 0.02, 0.04, 0.1):
            query = ReleaseQuestion(study=STUDY.replace(alpha=alpha)).at("a", from_operator=False)
            try:
                yield answer(query, rows, fc.Ledger(budget=2), dry_run=True).size
            except fc.InputError as error:
                yield type(error)

    assert list(replies(0)) == list(replies(30))


def test_newcomers_are_left_out_and_a_lost_row_takes_the_worst_score(seen):
    study = STUDY.replace(private=False, epsilon=None, levels=[0.1])
    ledger = fc.Ledger(allow_non_private=True)
    shaped = fc.refine(study, [survey(study, (X[:2400], Y[:2400]), ledger)])
    lost = np.setdiff1d(np.arange(2400), seen["survey"])[:20]
    left = np.delete(np.arange(3000), lost)
    with pytest.warns(fc.FedcredalWarning, match="600 rows"):
        made = fc.release(shaped, X[left], Y[left], site="a", ledger=ledger)
    used = left[seen["release"]]
    assert sorted([*seen["survey"], *used, *lost]) == list(range(2400))
    padded = np.append(X[used], X[lost]), np.append(Y[used], np.full(20, 1e9))
    assert made.body == fc.release(shaped.replace(surveyed=None), *padded, site="a").body


def test_a_table_that_is_lost_can_still_answer_as_the_refusal_says(seen):
    shaped, other = fc.refine(STUDY, [survey()]), (X[::-1], Y + 1)
    with pytest.raises(fc.BudgetError, match="without this site's survey"):
        release(shaped, other, budget=9)
    elsewhere = fc.survey(STUDY, X + 1e-3, Y, site="b", ledger=fc.Ledger())
    assert release(fc.refine(STUDY, [elsewhere]), other, budget=2).rows == 3000
    assert spent() == 2


def test_two_cohorts_share_no_order(seen):
    """A shared order would survey the same places. By chance 270 of 900 are, give or take 12."""
    places = []
    for k in range(2):
        survey(rows=(np.sort(X), np.sort(Y) + k), cohort=f"Q{k}")
        places.append(set(seen["survey"]))
    assert len(places[0] & places[1]) < 360


@pytest.mark.parametrize("other_ledger", [False, True])
def test_a_surveyed_site_cannot_release_without_the_ledger_of_its_survey(tmp_path, other_ledger):
    shaped, ledger = (
        fc.refine(STUDY, [survey()]),
        fc.Ledger(tmp_path / "new") if other_ledger else None,
    )
    with pytest.raises(fc.BudgetError, match="not calibrate"):
        fc.release(shaped, X, Y, site="a", ledger=ledger)


def test_asking_again_gives_the_same_survey_and_another_one_is_paid_by_the_same_rows(seen):
    first, rows = survey(), seen.pop("survey")
    assert survey() == first
    assert not seen
    other = STUDY.replace(prediction_range=(0, 20))
    with pytest.raises(fc.BudgetError):
        survey(other)
    survey(other, ledger=fc.Ledger(budget=2))
    assert (list(seen["survey"]), spent()) == (list(rows), 2)


def test_rows_that_have_calibrated_pay_again_for_a_survey():
    fc.release(STUDY, X, Y, site="a", ledger=fc.Ledger())
    with pytest.raises(fc.BudgetError, match="at least 2"):
        survey()


def test_a_small_site_skips_the_survey_at_no_cost_and_calibrates_on_all_its_rows():
    small = survey(rows=(X[:600], Y[:600]))
    assert (small.counts, fc.Ledger().path.exists()) == (None, False)
    shaped = fc.refine(STUDY, [small])
    assert fc.release(shaped, X[:600], Y[:600], site="a", ledger=fc.Ledger()).rows == 600


def test_a_survey_is_the_private_histogram_of_its_cells(monkeypatch):
    asked = []

    def laplace(_, rate, size):
        asked.append(rate)
        return np.full(size, 1000)

    monkeypatch.setattr(OpenDPNoise, "laplace", laplace)
    counts = np.array(survey().counts) - 1000
    assert (counts.min(), counts.sum()) == (0, 900)
    assert asked == [pytest.approx(0.5)]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"prediction_range": None}, "prediction_range"),
        ({"score": "cqr", "prediction_range": None}, "only the score"),
    ],
)
def test_a_study_with_no_shape_to_learn_is_refused(keys, cause):
    study = STUDY.replace(**keys)
    with pytest.raises(fc.InputError, match=cause):
        survey(study, (np.tile(X[:, None], len(study.scoring.columns)), Y))
