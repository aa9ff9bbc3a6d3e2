"""The chance that one calibration is short, from the exact law of the ladder and of the rows."""

import numpy as np
import pytest
from scipy.stats import beta, binom

import fedcredal as fc
from fedcredal.privacy.allotment import first_target
from fedcredal.privacy.confidence import chance_short, confident_rank
from fedcredal.privacy.ladder import Ladder, Rung
from fedcredal.privacy.scan import Offsets, Scan
from tests.privacy.laws import ladder_law
from tests.steps import seeded_release

ROWS, ALPHA = 60, 0.3


@pytest.mark.parametrize(("rows", "alpha"), [(29, 0.1), (200, 0.1), (2000, 0.05)])
def test_without_noise_the_rank_is_the_highest_whose_beta_law_is_seldom_above_alpha(rows, alpha):
    k = confident_rank(alpha, rows, 0.95)
    assert chance_short(alpha, rows, k) == pytest.approx(beta.sf(alpha, k, rows + 1 - k))
    assert beta.sf(alpha, k, rows + 1 - k) <= 0.05 < beta.sf(alpha, k + 1, rows - k)


def exact_chance_short(offsets, target):
    """At the worst population: one knot, with just over alpha of the scores above it."""
    ladder = Ladder(np.array([0.0]), offsets, (Rung(ALPHA, target, Scan(3.0, -40, 99)),))
    passed = [ladder_law(ladder, [1.0] * k + [-1.0] * (ROWS - k))[0] for k in range(ROWS + 1)]
    return binom.pmf(np.arange(ROWS + 1), ROWS, ALPHA + 1e-9) @ passed


@pytest.mark.parametrize("offsets", [Offsets(0.5, 1.0), Offsets(0.7, 1.0, a=4)])
def test_a_ladder_is_short_at_most_as_often_as_stated_and_one_row_more_would_break_that(offsets):
    target = first_target(ALPHA, ROWS, offsets, confidence=0.95)
    assert exact_chance_short(offsets, target) <= 0.05 < exact_chance_short(offsets, target + 1)


@pytest.mark.parametrize("guarantee", ["superset", "coverage"])
@pytest.mark.slow
def test_all_members_are_covered_at_once(guarantee):
    """Seeded. At a true rate of 10%, more than 36 of 200 have a chance of 2e-4."""
    keys = {
        "sites": dict.fromkeys("abcd", 900),
        "pools": {"p": ["c", "d"]},
        "threshold_range": (0.5, 2),
    }
    study = fc.Study(score="absolute", epsilon=2, guarantee=guarantee, confidence=0.9, **keys)
    scales, generator, short = (
        {"a": 1.0, "b": 0.99, "c": 1.0, "d": 1.0},
        np.random.default_rng(0),
        0,
    )
    for _ in range(200):
        labels = {site: generator.uniform(0, scale, 900) for site, scale in scales.items()}
        releases = [
            seeded_release(study, np.zeros(900), y, s, generator) for s, y in labels.items()
        ]
        predictor = fc.aggregate(study, releases)
        short += predictor.threshold(site="a") < 0.9
        assert predictor.threshold() >= predictor.threshold(site="a")
    assert short <= 36
    assert fc.plan(study).chance_short <= 0.1


@pytest.mark.parametrize(
    "keys",
    [
        {"groups": ["f", "m"], "levels": [0.05]},
        {"contour": "evalue", "cap": 9},
        {"levels": [0.05]},
    ],
)
def test_what_it_is_not_proved_for_is_refused_by_name(keys):
    with pytest.raises(fc.InputError, match="`confidence`"):
        fc.Study(score="absolute", epsilon=1, confidence=0.95, **keys)
