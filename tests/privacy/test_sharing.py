"""All that the server and the other keepers see, enumerated exactly on a small modulus."""

from collections import Counter
from itertools import product
from math import exp, log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedcredal.privacy.sharing import Sharing

SMALL, EPSILON, SIZE = Sharing(bits=2), 1.0, 4


class Chosen:
    """Gives one value of the noise, and notes the rate that was asked for."""

    def __init__(self, draws):
        self.draws = np.array(draws)

    def laplace(self, rate, size):
        self.rate = rate
        return self.draws


def chance(draw, rate):
    """Of a discrete Laplace variable, modulo SIZE."""
    return np.tanh(rate / 2) * sum(exp(-rate * abs(draw + SIZE * k)) for k in range(-100, 100))


def view(counts, keepers, honest, cells, sums=1):
    """The law of the others' shares, and of the honest keeper's sums with a forged share."""
    counts, law, forged = np.array([counts]), Counter(), np.full((1, cells), 3, dtype=np.uint64)
    probe = Chosen([0] * cells)
    SMALL.noisy_sum([forged], cells, EPSILON, probe)
    chances = [chance(draw, probe.rate) for draw in range(SIZE)]
    for masks in product(range(SIZE), repeat=(keepers - 1) * counts.size):
        shares = SMALL.split(counts, keepers, lambda _, m=masks: np.array(m, "<u8").tobytes())
        others = np.delete(shares, honest, axis=0).tobytes()
        for draws in product(range(SIZE), repeat=cells * sums):
            seen = [
                SMALL.noisy_sum([shares[honest], forged], cells, EPSILON, Chosen(drawn)).tobytes()
                for drawn in np.reshape(draws, (sums, cells))
            ]
            law[others, *seen] += np.prod([chances[draw] for draw in draws])
    return law


def loss(first, second):
    assert first.keys() == second.keys()
    return max(abs(log(first[seen] / second[seen])) for seen in first)


@pytest.mark.parametrize(("keepers", "honest"), [(2, 0), (2, 1), (3, 0), (3, 2)])
def test_one_honest_keeper_is_enough_for_epsilon(keepers, honest):
    laws = [view(counts, keepers, honest, 2) for counts in ([1, 0], [0, 1], [0, 0])]
    assert 0.4 * EPSILON < loss(laws[0], laws[1]) <= EPSILON
    assert loss(laws[0], laws[2]) <= EPSILON


def test_a_forged_share_that_forces_one_cell_gains_nothing():
    assert 0 < loss(view([1, 0], 2, 1, 1), view([0, 0], 2, 1, 1)) <= EPSILON


def test_a_share_in_two_sums_would_cost_more_than_epsilon():
    assert loss(view([1], 2, 0, 1, sums=2), view([0], 2, 0, 1, sums=2)) > EPSILON


@pytest.mark.parametrize(("cells", "moved"), [(1, 1), (2, 2), (16, 2)])
def test_the_keepers_draw_is_a_full_one(cells, moved):
    noise = Chosen([0] * cells)
    Sharing().noisy_sum([np.zeros((1, 16), dtype=np.uint64)], cells, EPSILON, noise)
    assert moved * noise.rate == pytest.approx(EPSILON)
    assert moved * noise.rate <= EPSILON


@given(st.lists(st.integers(0, 10**8), min_size=4, max_size=4), st.integers(2, 5))
def test_the_sums_add_up_to_the_merged_counts_and_every_draw(counts, keepers):
    sharing, table = Sharing(), np.array([counts])
    sums = [sharing.noisy_sum([s], 2, 1.0, Chosen([-7, 3])) for s in sharing.split(table, keepers)]
    expected = table.reshape(2, 2).sum(axis=1) + keepers * np.array([-7, 3])
    assert sharing.signed(sharing.added(sums, 2)).tolist() == [expected.tolist()]
