"""What is foreseen is what `monitor` then does."""

import numpy as np
import pytest

import fedcredal as fc
from fedcredal.assess.foresight import Foresight
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.site.rows import Sample
from tests.steps import seeded_release

PLAIN = fc.Study(score="absolute", epsilon=1, guarantee="coverage")
ALERT = PLAIN.replace(score="lac", classes=[0, 1], per_class={1: 0.1}, class_shares={1: 0.1})
POOLED = ALERT.replace(guarantee="pooled")


def calibrated(study, sites, generator):
    study, releases = study.replace(sites=dict.fromkeys(sites, 3000)), []
    for site in sites:
        risk = generator.beta(0.3, 2.7, 3000)
        labels = (generator.random(3000) < risk).astype(int)
        rows = (np.c_[1 - risk, risk], labels) if study.is_alert else (0 * risk, risk)
        releases.append(seeded_release(study, *rows, site, generator))
    return fc.aggregate(study, releases)


def drawn(predictor, site, cohort, cells, rows, generator, labelled=True):
    """A recheck of rows that fall in its cells with these chances."""
    query = RecheckQuestion.of(predictor, 0.5, labelled).at(site, str(cohort))
    values = generator.choice(list(cells), rows, p=list(cells.values()))
    return query.draw(Sample(values), SeededNoise(generator))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "sites", "rows", "cohorts"),
    [(PLAIN, "ab", 800, 1), (PLAIN, "a", 60, 4), (ALERT, "a", 1000, 1), (POOLED, "abcd", 200, 2)],
)
def test_the_fall_that_is_foreseen_is_seen_about_four_times_in_five(study, sites, rows, cohorts):
    """Seeded. At a true 80% to 85%, under 70% or over 94% of 200 has a chance below 0.001."""
    generator, seen = np.random.default_rng(0), []
    predictor = calibrated(study, sites, generator)
    coverage = Foresight.of(predictor, {"a": rows}, 0.5, {}).falls()[cohorts]
    cells = {0: 1 - coverage, -1: coverage}
    if study.is_alert:
        others = (predictor.performance() or {None: None})[None]
        flagged = 1 - others.specificity.value if others else 0.4
        cells = {0: (1 - coverage) / 10, 1: coverage / 10, 2: 0.9 * (1 - flagged), 3: 0.9 * flagged}
    for _ in range(200):
        rechecks = [
            drawn(predictor, site, cohort, cells, rows, generator)
            for site in predictor.member_of("a").sites
            for cohort in range(cohorts)
        ]
        seen.append(bool(fc.monitor(predictor, rechecks).short))
    assert 0.7 <= np.mean(seen) <= 0.94


@pytest.mark.slow
def test_the_chance_of_seeing_a_dead_alert_with_no_labels_is_as_foreseen():
    """Seeded. 0.12 is over three standard errors."""
    generator = np.random.default_rng(0)
    predictor = calibrated(POOLED, "abcd", generator)
    chances = {
        rows: Foresight.of(predictor, {"a": rows}, 0.5, {}).alarm_if_none_is_flagged()
        for rows in range(10, 200, 5)
    }
    rows = min(chances, key=lambda own: abs(chances[own] - 0.6))
    trials = (
        [drawn(predictor, s, 1, {0: 1}, rows, generator, False) for s in "abcd"] for _ in range(200)
    )
    seen = np.mean([bool(fc.monitor(predictor, rechecks).short) for rechecks in trials])
    assert 0.4 < chances[rows] < 0.8
    assert seen == pytest.approx(chances[rows], abs=0.12)


def test_two_keepers_save_a_recheck_that_every_sites_own_noise_would_drown():
    Foresight(POOLED, "a", 200, [0.5] * 2).check()
    with pytest.raises(fc.TooFewRowsError, match="sensitivity"):
        Foresight(POOLED, "a", 200, [0.5] * 100).check()


def test_a_huge_cohort_is_limited_by_the_luck_of_the_calibration():
    predictor = calibrated(PLAIN, "a", np.random.default_rng(0))
    assert 0.86 < Foresight.of(predictor, {"a": 10**8}, 1, {}).falls()[1] < 0.89
