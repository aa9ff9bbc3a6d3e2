import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import fedcredal as fc
from fedcredal.federation.holdout import held_back
from fedcredal.federation.tabular import Rows


def rows(labels, person=None):
    labels = np.array(labels, dtype=float)
    return Rows(np.zeros((len(labels), 1)), labels, person, None, np.arange(len(labels)))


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


def test_the_key_is_secret_to_a_ledger_and_new_for_each_release(tmp_path):
    one, two = (fc.Study(score="absolute", epsilon=epsilon) for epsilon in (1, 2))
    releases = [(one, "north"), (one, "south"), (two, "north")]
    keys = [fc.Ledger(tmp_path / name).hold_back_key(*each) for name in "aab" for each in releases]
    assert keys[:3] == keys[3:6]
    assert len(set(keys)) == 6


@pytest.mark.parametrize("share", [0, 0.01, 1, -0.1, 20, float("nan")])
def test_a_share_that_holds_back_none_or_all_is_refused(share):
    with pytest.raises(fc.InputError):
        held_back(rows(range(20)), share, b"key")
