import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedcredal import InputError
from fedcredal.experiments.consortium import SimulatedSite
from fedcredal.experiments.population import Split

LABELS = np.arange(5000) % 10
ORDER = np.random.default_rng(0).normal(size=5000)
SPLITS = [Split("equal"), Split("unequal"), Split("label-skew", 0.001), Split("shift", along="x")]


def dealt(split, sites=5, labels=LABELS):
    return split(sites, labels, ORDER[: len(labels)], np.random.default_rng(1))


@settings(max_examples=60)
@given(st.sampled_from(SPLITS), st.integers(1, 30), st.integers(0, 200))
def test_every_site_gets_at_least_two_rows(split, sites, spare):
    counts = np.bincount(dealt(split, sites, LABELS[: 2 * sites + spare]))
    assert len(counts) == sites
    assert counts.min() >= 2


def test_sizes_are_equal_or_tenfold():
    assert np.bincount(dealt(Split("equal"))).tolist() == [1000] * 5
    counts = np.bincount(dealt(Split("unequal")))
    assert counts[0] / counts[-1] == pytest.approx(10, rel=0.02)


def test_a_shift_gives_each_site_its_own_range():
    site = dealt(Split("shift", along="x"))
    assert all(ORDER[site == k].max() < ORDER[site == k + 1].min() for k in range(4))


@pytest.mark.parametrize("labels", [LABELS, LABELS + ORDER / 1000])
def test_less_concentration_gives_more_skew(labels):
    def largest_share(concentration):
        site = dealt(Split("label-skew", concentration), labels=labels)
        return np.mean([np.bincount(site[k == LABELS]).max() / 500 for k in range(10)])

    assert largest_share(0.01) > 0.8
    assert largest_share(1e4) < 0.22


@pytest.mark.parametrize(
    "keys", [{"kind": "odd"}, {"concentration": np.nan}, {"kind": "shift"}, {"along": "x"}]
)
def test_a_split_that_makes_no_sense_is_refused(keys):
    with pytest.raises(InputError):
        Split(**keys)


def test_no_person_is_in_both_calibration_and_test():
    counts = np.arange(1, 21)
    person = np.repeat(np.arange(20), counts)
    site = SimulatedSite("a", np.arange(len(person)), np.cumsum(counts) - counts, counts, rows=15)
    seen = set()
    for seed in range(300):
        calibration, test = site.draw(np.random.default_rng(seed))
        assert len(calibration) == 15
        assert sorted(person[np.append(calibration, test)]) == list(range(20))
        seen.update(calibration)
    assert len(seen) == len(person)
