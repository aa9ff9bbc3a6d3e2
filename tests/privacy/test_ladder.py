"""Exact checks of the ladder, by enumeration. Each is shown to fail on a broken ladder."""

from dataclasses import astuple, replace
from functools import partial
from math import exp

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedcredal.conformal.contour import exact_contour, rank
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.allotment import first_target, later_target
from fedcredal.privacy.ladder import Ladder, Rung
from fedcredal.privacy.measurement import as_measurement
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.privacy.scan import Offsets, Scan
from fedcredal.privacy.tuning import Tuning, tuned_ladder
from tests.privacy.laws import assert_follows, bags, ladder_law, worst_delta

KNOTS = np.arange(4.0)
CELLS = (-0.5, 0.5, 1.5, 2.5, 3.5)
ROUNDING = 1e-12


def ladder(offsets, rates, targets, knots=KNOTS, floor=-3, stride=1):
    scans = [Scan(rate, floor, 99, stride if k else 1) for k, rate in enumerate(rates)]
    return Ladder(knots, offsets, tuple(map(Rung, (0.3, 0.6, 0.8), targets, scans)))


def delta_at(epsilon, mechanism, rows=6):
    return worst_delta(partial(ladder_law, mechanism), CELLS, rows, epsilon)


LADDERS = {
    "one level": ladder(Offsets(1.2, 2.0), [0.8], [2]),
    "one level, bounded": ladder(Offsets(1.2, 2.0, a=3), [0.8], [2]),
    "coupled": ladder(Offsets(1.2, 1.4, 0.2, b=None), [0.8, 0.3, 0.3], [2, 4, 5]),
    "coupled, bounded": ladder(Offsets(1.2, 1.4, 0.2, 3, 4), [0.8, 0.3, 0.3], [1.25, 2, 3.5]),
    "high floor": ladder(Offsets(1.2, 1.4, 0.2, b=None), [0.8, 0.6], [3, 4], floor=2),
    "strided": ladder(Offsets(1.2, 1.4, 0.2, b=None), [0.8, 0.6], [2, 4], stride=2),
    "later levels cost most": ladder(Offsets(1.2, 1.0, 0.9, b=None), [0.3, 0.8], [3, 2]),
    "falling costs most": ladder(Offsets(0.8, 2.0, 0.1, b=None), [0.3, 0.8], [5, 7]),
}


@pytest.mark.parametrize("name", LADDERS)
@pytest.mark.slow
def test_every_pair_of_neighbours_is_within_epsilon_and_delta(name):
    mechanism = LADDERS[name]
    assert delta_at(mechanism.epsilon, mechanism) <= mechanism.delta + ROUNDING


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in LADDERS if "bounded" not in name])
def test_the_stated_epsilon_is_nearly_attained(name):
    mechanism = LADDERS[name]
    assert delta_at(0.9 * mechanism.epsilon, mechanism) > 1e-7


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("one level", ladder(Offsets(1.3, 2.0), [0.8], [2])),
        ("one level", ladder(Offsets(1.2, 2.1), [0.8], [2])),
        ("one level", ladder(Offsets(1.2, 2.0), [0.9], [2])),
        ("one level, bounded", ladder(Offsets(1.2, 2.0, a=2), [0.8], [2])),
        ("coupled", ladder(Offsets(1.2, 1.4, 0.5, b=None), [0.8, 0.3, 0.3], [2, 4, 5])),
        ("coupled", ladder(Offsets(1.2, 1.4, 0.2, b=None), [0.8, 0.6, 0.3], [2, 4, 5])),
        ("coupled, bounded", ladder(Offsets(1.2, 1.4, 0.2, 3, 1), [0.8, 0.3, 0.3], [1, 2, 3])),
    ],
)
def test_the_enumeration_catches_too_little_noise(name, broken):
    assert delta_at(LADDERS[name].epsilon, broken) > LADDERS[name].delta + 1e-6


@pytest.mark.parametrize("delta", [1e-6, None])
def test_a_tuned_ladder_is_private_on_scores_packed_around_its_target(delta):
    tuned, _ = tuned_ladder(Tuning(1000, "positive", 0.1, 2.0, delta, 1e-5, (0.1, 0.2)))
    small = replace(tuned, knots=KNOTS)
    worst = 0.0
    for above in range(84, 102, 2):
        padding = (3.5,) * above + (-0.5,) * (998 - above)
        worst = max(worst, worst_delta(partial(ladder_law, small), CELLS, 2, 2.0, padding))
    assert worst <= (delta or 0) + ROUNDING


@pytest.mark.parametrize("delta", [1e-6, None])
@pytest.mark.slow
def test_a_tuned_ladder_is_private_across_a_gap_on_its_whole_grid(delta):
    tuned, _ = tuned_ladder(Tuning(600, "unit", 0.1, 1.0, delta, 1e-5, (0.1,)))
    for above in (15, 25, 40, 58):
        rest = [0.9] * above + [0.2] * (599 - above)
        low, high = (ladder_law(tuned, [*rest, score]) for score in (0.3, 0.95))
        for p, q in ((low, high), (high, low)):
            assert np.maximum(p - exp(1.0) * q, 0).sum() <= (delta or 0) + ROUNDING


@pytest.mark.parametrize(
    ("noise", "draws"), [(OpenDPNoise(), 1000), (SeededNoise(0), 20_000)], ids=["real", "seeded"]
)
@pytest.mark.slow
def test_the_real_code_follows_the_enumerated_law(noise, draws):
    mechanism, scores = LADDERS["coupled, bounded"], np.array([0.5, 3.5, -0.5, 1.5, 0.0, -1.0])
    thresholds = np.append(KNOTS, np.inf)
    law = {
        tuple(thresholds[list(at)]): p for at, p in np.ndenumerate(ladder_law(mechanism, scores))
    }
    assert_follows([tuple(mechanism(scores, noise).thresholds) for _ in range(draws)], law)


def targeted(offsets, rows, knots, raised=(0, 0)):
    """Levels 0.3 and 0.6 with the product's own targets, each raised as given."""
    first = first_target(0.3, rows, offsets)
    second = later_target(0.6, rows, offsets, 2.0, [first])
    return ladder(offsets, [3.0, 2.0], np.add([first, second], raised).tolist(), knots)


def miss_rates(mechanism, bag):
    """Each level's chance of missing the new row, when it is any one of the bag's rows."""
    thresholds, rates = np.append(mechanism.knots, np.inf), np.zeros(2)
    for score in set(bag):
        rest = list(bag)
        rest.remove(score)
        law, missed = ladder_law(mechanism, rest), score > thresholds
        rates += bag.count(score) * np.array([law[missed].sum(), law[:, missed].sum()])
    return rates / len(bag)


UNBOUNDED = Offsets(2.0, 2.5, 0.5, b=None)


@pytest.mark.slow
def test_coverage_holds_for_every_bag_of_scores():
    mechanism = targeted(UNBOUNDED, 11, KNOTS[:3])
    worst = np.max([miss_rates(mechanism, bag) for bag in bags(CELLS[:4], 12)], axis=0)
    assert (worst <= [0.3, 0.6]).all()


@pytest.mark.parametrize("rows", [17, 20, 24])
@pytest.mark.slow
def test_coverage_holds_for_distinct_scores_and_fails_with_a_higher_target(rows):
    bag, knots = tuple(np.arange(rows + 1) + 0.5), np.arange(rows + 2.0)
    assert (miss_rates(targeted(UNBOUNDED, rows, knots), bag) <= [0.3, 0.6]).all()
    assert miss_rates(targeted(UNBOUNDED, rows, knots, (1, 0)), bag)[0] > 0.3
    assert miss_rates(targeted(UNBOUNDED, rows, knots, (0, 2)), bag)[1] > 0.6


def chance_below_exact(mechanism, scores):
    law, thresholds = ladder_law(mechanism, scores), np.append(mechanism.knots, np.inf)
    exact = exact_contour(scores)
    return [
        law[thresholds < exact.threshold(0.3)].sum(),
        law[:, thresholds < exact.threshold(0.6)].sum(),
    ]


def test_no_output_of_a_superset_ladder_is_below_the_exact_contour_unless_a_target_is_raised():
    def worst(raised):
        mechanism = targeted(Offsets(2.0, 2.5, 0.5, 2, 3), 11, KNOTS[:3], raised)
        return np.max([chance_below_exact(mechanism, bag) for bag in bags(CELLS[:4], 11)], axis=0)

    assert worst((0, 0)).tolist() == [0, 0]
    assert worst((1, 0))[0] > 0
    assert worst((0, 1))[1] > 0


class WorstNoise(SeededNoise):
    def below(self, bound):
        return bound - 1


class WorstOffsets(Offsets):
    def draw(self, noise):
        return self.highest


@given(
    rows=st.integers(600, 5000),
    epsilon=st.sampled_from([1.0, 3.0, 8.0, 100.0]),
    digits=st.integers(0, 6),
    seed=st.integers(0, 99),
)
def test_a_tuned_superset_holds_under_the_worst_noise(rows, epsilon, digits, seed):
    tuned, _ = tuned_ladder(Tuning(rows, "positive", 0.1, epsilon, 1e-6, 1e-5))
    worst = replace(tuned, offsets=WorstOffsets(*astuple(tuned.offsets)))
    scores = np.random.default_rng(seed).exponential(size=rows).round(digits)
    released = worst(scores, WorstNoise(0))
    for level, threshold in zip(released.levels, released.thresholds, strict=True):
        assert (scores > threshold).sum() < rank(level, rows)


def test_the_opendp_measurement_runs_the_ladder_and_maps_to_its_cost():
    tuned, _ = tuned_ladder(Tuning(1000, "unit", 0.1, 1.0, 1e-6, 1e-5))
    measurement, scores = as_measurement(tuned, 1000), np.linspace(0, 1, 1000)
    assert measurement.map(1) == (tuned.epsilon, tuned.delta)
    assert measurement.map(2) == pytest.approx((2, 2 * exp(1) * tuned.delta), rel=1e-4)
    assert measurement(scores.tolist()).threshold(0.1) >= 0.9
