"""False alarms from end to end. The benchmark `monitoring` has more settings, and longer lives."""

import numpy as np
import pytest

import fedcredal as fc
from simulations.benchmarks.lives import Unchanged
from tests.assess.alerts import ALERT, risks

POOL = fc.Study(score="absolute", epsilon=1, guarantee="pooled", threshold_range=(0.6, 1))
LONE = ALERT.replace(guarantee="coverage", class_shares={1: 0.5})


def errors(generator, site, rows):
    """All the misses are at the first site."""
    labels = generator.uniform(*((0, 0.7) if site else (0.7, 1)), rows)
    return {"outputs": np.zeros(rows), "labels": labels}


def uneven(generator, site, rows):
    return risks(generator, rows, shift=3 if site else -1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "kept", "sizes", "later", "table"),
    [
        (POOL, False, [2000] * 3, [15, 800, 800], errors),
        (POOL, False, [2000, 2000, 900], [2000, 2000, 0], errors),
        (POOL, True, [2000] * 3, [1300, 1000, 1000], errors),
        (ALERT, True, [5000] * 3, [4000, 2000, 2000], uneven),
        (LONE, False, [10_000], [20_000], uneven),
    ],
    ids=["few rows", "absent", "grown", "grown, strata", "wrong shares"],
)
def test_a_life_seldom_has_a_false_alarm(study, kept, sizes, later, table, tmp_path):
    """Seeded. At a true rate of 1%, more than 6 alarms in 150 have a chance of 0.001."""
    if kept:
        study = study.replace(keepers={k: fc.Keeper.create(tmp_path / k).public_key for k in "xy"})
    generator, setting = np.random.default_rng(0), Unchanged(study, sizes, later, table)
    assert sum(setting.first_alarm(generator, quarters=4) <= 4 for _ in range(150)) <= 6
