from dataclasses import replace
from math import ceil

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedcredal.conformal.contour import rank
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.strata_tuning import tuned_strata
from fedcredal.privacy.tuning import Tuning, tuned_ladder
from tests.privacy.laws import ladder_law

tunings = st.builds(
    Tuning,
    rows=st.integers(1, 60).map(lambda k: int(1.25**k)),
    domain=st.sampled_from(["unit", "positive", "signed", "penalised"]),
    alpha=st.sampled_from([0.001, 0.05, 0.1, 0.123456, 0.4, 0.9]),
    epsilon=st.sampled_from([0.1, 0.5, 1.0, 8.0, 1e6]),
    delta=st.sampled_from([None, 1e-12, 1e-6, 0.3]),
    risk=st.sampled_from([1e-5, 0.1]),
)


@settings(max_examples=60)
@given(tunings, st.sampled_from([None, (0.01, 0.5), (0.11, 0.12, 0.95)]), st.booleans())
@example(Tuning(10**8, "signed", 0.1, 0.01, None, 1e-5), None, False)
@pytest.mark.slow
def test_a_tuned_mechanism_keeps_within_its_budget_and_risk(tuning, levels, per_class):
    if levels:
        tuning = Tuning(**vars(tuning) | {"levels": tuple(sorted({tuning.alpha, *levels}))})
    tuned = tuned_ladder(tuning)
    if per_class:
        tuned = tuned_strata([replace(tuning, rows=tuning.rows // k) for k in (2, 3, 3)])
        tuned = tuned and (tuned[0], tuned[1][1])
    if tuned is None:
        too_fine = per_class and tuning.epsilon < 4 / min(tuning.alpha, 1 / 200) / 1000
        assert too_fine or tuning.rows * tuning.alpha * min(tuning.epsilon, 4) < 2500
        return
    mechanism, forecast = tuned
    assert mechanism.epsilon <= tuning.epsilon
    assert mechanism.delta <= (tuning.delta or 0)
    assert forecast.risk <= tuning.risk
    assert tuning.alpha in forecast.levels
    assert list(forecast.levels) == sorted(set(forecast.levels))


@pytest.mark.parametrize(("rows", "delta"), [(520, 1e-6), (240, None)])
def test_the_stated_risk_bounds_the_chance_of_stopping_above_every_score(rows, delta):
    ladder, forecast = tuned_ladder(Tuning(rows, "positive", 0.1, 1.0, delta, 1e-5))
    law = ladder_law(ladder, np.zeros(rows))
    assert forecast.risk / 20 < law[2:].sum() <= forecast.risk <= 1e-5


@pytest.mark.parametrize("delta", [1e-6, None])
def test_the_stated_risk_allows_for_the_floor_at_a_large_site(delta):
    ladder, forecast = tuned_ladder(Tuning(3000, "unit", 0.1, 1.0, delta, 1e-5, (0.1,)))
    [rung] = ladder.rungs
    # Empty knots weigh as much as the floor, so the scan stops among them below this bar.
    bar = rung.scan.floor + np.log(len(ladder.knots) - 1) / rung.scan.rate
    assert 1e-30 < ladder.offsets.chance_up_to(int(bar - rung.target) - 1) <= forecast.risk


@pytest.mark.parametrize(
    ("rows", "epsilon", "delta", "most"),
    [
        (1000, 1, 1e-6, 24),
        (5000, 1, 1e-6, 25),
        (1000, 4, 1e-6, 6.8),
        (1000, 1, None, 2),
        (5000, 1, None, 2),
        (1000, 4, None, 1.3),
    ],
)
@pytest.mark.slow
def test_the_overshoot_at_alpha_is_small_and_as_forecast(rows, epsilon, delta, most):
    """The bounds are over 5 standard errors above the means: false alarms are below 1e-6."""
    ladder, forecast = tuned_ladder(Tuning(rows, "positive", 0.1, epsilon, delta, 1e-5))
    noise, generator, overshoots = SeededNoise(0), np.random.default_rng(0), []
    for _ in range(1000):
        scores = generator.exponential(size=rows)
        above = (scores[:, None] > ladder(scores, noise).thresholds).sum(axis=0)
        overshoots.append([rank(level, rows) - 1 for level in forecast.levels] - above)
    assert len(forecast.levels) >= 5
    assert np.mean(overshoots, axis=0)[0] <= most
    assert np.mean(overshoots, axis=0) == pytest.approx(forecast.rows, rel=0.25, abs=1)


@pytest.mark.parametrize("delta", [1e-6, None])
@pytest.mark.parametrize("rows", [520, 1000, 2000])
def test_the_stated_risk_bounds_the_exact_chance_of_stopping_above_every_score(rows, delta):
    ladder, forecast = tuned_ladder(Tuning(rows, "positive", 0.1, 1.0, delta, 1e-5))
    rung, offsets = ladder.rungs[0], ladder.offsets
    empty = len(ladder.knots) * rung.scan.weight(0)
    bars = range(rung.scan.floor, int(rung.target) + 1)
    last_that_always_stops = max(bar for bar in bars if rung.scan.edge(bar) <= empty)
    assert 0 < offsets.chance_up_to(last_that_always_stops - ceil(rung.target)) <= forecast.risk
