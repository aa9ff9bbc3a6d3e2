"""Keepers' files of the first version that had them. They are never regenerated."""

import pytest

import fedcredal as fc
from tests.site.stored import FOLDER, KEEPERS, STUDY, restored


def stored(*names):
    return [fc.load(FOLDER / f"{name}.json") for name in names]


def test_a_stored_predictor_keeps_its_threshold_and_its_tallies_give_the_same_sums():
    [predictor] = stored("predictor")
    assert predictor.threshold() == 89.95316102775266
    again = fc.aggregate(STUDY, stored("a", "b", "tally-north", "tally-south"), without=["late"])
    assert again.batches[0].counts.tolist() == predictor.batches[0].counts.tolist()
    assert again.threshold() == pytest.approx(predictor.threshold(), rel=0.05)


def test_a_stored_keeper_gives_its_sum_again_and_never_splits_it(tmp_path):
    keeper = restored("north", tmp_path)
    assert [keeper.tally(stored("a", "b"))] == stored("tally-north")
    with pytest.raises(fc.InputError, match="'b'"):
        keeper.tally(stored("a", "late"))


def test_a_stored_release_that_was_never_tallied_still_opens(tmp_path):
    """Each site's scores are 0 to 100. The noise is a few rows, and the limits allow for 100."""
    releases = stored("a", "b", "late")
    tallies = [restored(name, tmp_path).tally(releases, anyway=True) for name in KEEPERS]
    assert 86 < fc.aggregate(STUDY, releases + tallies).threshold() < 110
