import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import fedcredal as fc
from fedcredal.site.parts import held_count, places
from fedcredal.site.releasing import answer_study
from fedcredal.site.rows import SiteRows

STUDY = fc.Study(score="absolute", private=False)


def rows(labels, person=None):
    return SiteRows(np.zeros((len(labels), 1)), np.array(labels, dtype=float), person)


def held_back(table, share, key):
    return places(STUDY, table, key) < held_count(table.size, share)


@given(st.lists(st.integers(0, 5), min_size=10, max_size=60), st.randoms())
def test_the_count_is_public_and_the_order_of_rows_plays_no_part(labels, random):
    shuffled = random.sample(labels, len(labels))
    one, other = (sorted(np.array(x)[held_back(rows(x), 0.3, b"key")]) for x in (labels, shuffled))
    assert one == other
    assert len(one) == 3 * len(labels) // 10


@pytest.mark.parametrize("person", [None, np.array([0, 1, 2, 3, 4, 4, 4, 4])])
def test_every_choice_is_equally_likely(person):
    """False alarms: 1e-4."""
    table = rows([5, 1, 1, 9, 3, 0, 0, 0][: 5 if person is None else 8], person)
    choices = [held_back(table, 0.4, key.to_bytes(2)).tobytes() for key in range(2000)]
    counts = [choices.count(choice) for choice in set(choices)]
    assert len(counts) == 10
    assert chisquare(counts).pvalue > 1e-4


def test_the_order_is_secret_to_a_ledger_and_new_for_each_release(tmp_path):
    def held(name, study, site):
        ledger = fc.Ledger(tmp_path / name)
        return answer_study(study, rows(range(100)), site, ledger, hold_back=0.5).held.tobytes()

    releases = [(STUDY, "north"), (STUDY, "south"), (STUDY.replace(name="next"), "north")]
    choices = [held(name, *each) for name in "aab" for each in releases]
    assert choices[:3] == choices[3:6]
    assert len(set(choices)) == 6


@pytest.mark.parametrize("share", [0, 0.01, 1, -0.1, 20, float("nan")])
def test_a_share_that_holds_back_none_or_all_is_refused(share):
    with pytest.raises(fc.InputError):
        answer_study(STUDY, rows(range(20)), "north", fc.Ledger(), hold_back=share)
