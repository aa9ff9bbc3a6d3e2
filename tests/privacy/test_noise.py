from math import exp

import numpy as np
import pytest

from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.noise import OpenDPNoise, geometric
from fedcredal.privacy.scan import Offsets
from tests.privacy.laws import assert_follows, offset_law

sources = pytest.mark.parametrize("noise", [OpenDPNoise(), SeededNoise(0)], ids=["real", "seeded"])


@sources
def test_laplace_draws_have_the_stated_rate(noise):
    q = exp(-0.7)
    law = {k: q ** abs(k) * (1 - q) / (1 + q) for k in range(-99, 100)}
    assert_follows(noise.laplace(0.7, 30_000).tolist(), law)


@sources
def test_folding_laplace_draws_gives_geometric_ones(noise):
    q = exp(-0.3)
    assert_follows(geometric(noise, 0.3, 30_000).tolist(), {k: q**k * (1 - q) for k in range(200)})


@sources
def test_huge_uniform_draws_are_uniform_in_their_first_and_last_digits(noise):
    draws = [noise.below(5 * 3**50) for _ in range(1500)]
    law = {(high, low): 1 / 15 for high in range(5) for low in range(3)}
    assert_follows([(draw // 3**50, draw % 3) for draw in draws], law)


def test_real_noise_ignores_numpy_seeds():
    draws = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        draws.append((OpenDPNoise().below(2**80), OpenDPNoise().laplace(1e-9, 2).tolist()))
    assert draws[0][0] != draws[1][0]
    assert draws[0][1] != draws[1][1]


SHAPES = [
    Offsets(0.6, 1.0, a=3),
    Offsets(0.6, 0.8, 0.2, a=2, b=4),
    Offsets(0.6, 0.8, 0.2, a=4, b=2),
    Offsets(0.5, 0.7, 0.3, b=None),
]


@pytest.mark.parametrize("offsets", SHAPES)
@pytest.mark.slow
def test_offsets_are_drawn_from_their_joint_law(offsets):
    noise = SeededNoise(1)
    assert_follows([offsets.draw(noise) for _ in range(10_000)], offset_law(offsets))


@pytest.mark.parametrize("offsets", SHAPES)
def test_marginals_are_sums_of_the_joint_law(offsets):
    pairs, chances = map(np.array, zip(*offset_law(offsets).items(), strict=True))
    for axis, marginal in enumerate([offsets.first, offsets.later]):
        summed = [chances[pairs[:, axis] == value].sum() for value in range(len(marginal))]
        assert marginal == pytest.approx(summed, abs=1e-13)
    i = pairs[:, 0]
    assert offsets.mean == pytest.approx(i @ chances)
    assert offsets.chance_up_to(-2) == pytest.approx(chances[i <= -2].sum())
    for value in (-5, -1, 0, 1, 9):
        assert offsets.excess(value) == pytest.approx(np.maximum(i - value, 0) @ chances)


def test_one_sided_offsets_match_the_closed_form_for_a_truncated_geometric():
    q = exp(-0.6)
    assert Offsets(0.6, 50, a=22).delta() == pytest.approx(q**22 * (1 - q) / (1 - q**23))
    assert Offsets(0.6, 50, a=22).delta() <= 1e-6 < Offsets(0.6, 50, a=21).delta()
