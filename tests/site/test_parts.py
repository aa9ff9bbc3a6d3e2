import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import fedcredal as fc
from fedcredal.site.answering import answer
from fedcredal.site.parts import Part, Split
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.rows import SiteRows
from fedcredal.site.table_keys import TableKeys

STUDY = fc.Study(score="absolute", private=False)


def rows(labels, person=None):
    return SiteRows(np.zeros((len(labels), 1)), np.array(labels, dtype=float), person)


def held_back(table, share, ledger=None):
    return answer(ReleaseQuestion(study=STUDY).at("north", hold_back=share), table, ledger).held


@given(st.lists(st.integers(0, 5), min_size=10, max_size=60), st.randoms())
def test_a_part_has_the_same_rows_in_any_order_of_the_table(labels, random):
    shuffled, part = random.sample(labels, len(labels)), Part("name", 0, 3)
    split = Split.draw(TableKeys(b"", STUDY, rows(labels)))
    used = split.select(TableKeys(b"", STUDY, rows(shuffled)), part).used
    assert sorted(np.array(shuffled)[used]) == sorted(np.array(labels)[part.holds(split.places)])


@given(st.lists(st.integers(0, 40), min_size=30, max_size=30), st.sets(st.integers(0, 29)))
def test_after_withdrawals_a_part_has_exactly_its_rows_that_are_left_or_is_not_found(labels, gone):
    labels, left, part = np.array(labels), ~np.isin(range(30), list(gone)), Part("name", 0, 20)
    split = Split.draw(TableKeys(b"", STUDY, rows(labels)))
    selection = split.select(TableKeys(b"", STUDY, rows(labels[left])), part)
    within = part.holds(split.places)
    if selection:
        assert selection.size == 20
        assert sorted(labels[left][selection.used]) == sorted(labels[left & within])
    else:
        assert set(labels[~left]) & set(labels[within]) & set(labels[~within])


@pytest.mark.parametrize("person", [None, np.array([0, 1, 2, 3, 4, 4, 4, 4])])
@pytest.mark.slow
def test_every_choice_is_equally_likely(person):
    """False alarms: 1e-4."""
    table = rows([5, 1, 1, 9, 3, 0, 0, 0][: 5 if person is None else 8], person)
    choices = [held_back(table, 0.4).tobytes() for _ in range(600)]
    counts = [choices.count(choice) for choice in set(choices)]
    assert len(counts) == 10
    assert chisquare(counts).pvalue > 1e-4


def test_held_back_rows_are_remembered_and_not_drawn_again():
    first, again = (held_back(rows(range(100)), 0.5, fc.Ledger()) for _ in range(2))
    assert first.tolist() == again.tolist()


@pytest.mark.parametrize("share", [0, 0.01, 1, -0.1, 20, float("nan")])
def test_a_share_that_holds_back_none_or_all_is_refused(share):
    with pytest.raises(fc.InputError):
        held_back(rows(range(20)), share)
