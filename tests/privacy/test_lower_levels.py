"""The default levels: finer as a site grows, and lower than alpha once that is nearly free."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedcredal as fc
from fedcredal.conformal.contour import StepContour, exact_contour
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.tuning import Tuning, TwoLadders, divided, tuned_ladder
from tests.steps import method_for


@pytest.mark.parametrize(("rows", "most"), [(20_000, 0.05), (200_000, 0.02)])
def test_a_large_sites_superset_lies_close_to_its_own_contour(rows, most):
    scores = np.sort(np.random.default_rng(0).exponential(size=rows))
    method = method_for(fc.Study(score="absolute", epsilon=1), rows)
    released = method.draw(scores, SeededNoise(0)).contour()
    gaps = released(scores) - exact_contour(scores)(scores)
    assert gaps.min() >= 0
    assert gaps.mean() <= most
    assert (
        scores[-1] > released.threshold(0.01) > released.threshold(0.05) > released.threshold(0.1)
    )


@settings(max_examples=30)
@given(st.integers(600, 60_000), st.sampled_from([1e-6, None]), st.sampled_from([0.1, 0.3]))
def test_lower_levels_fit_the_budget_and_cost_alpha_under_a_tenth_of_a_point(rows, delta, alpha):
    tuning = Tuning(rows, "positive", alpha, 1.0, delta, 1e-5)
    main, lower = divided(tuning)
    if lower is None:
        assert main == tuning
        assert rows < 7000
        return
    both = TwoLadders(tuned_ladder(main)[0], tuned_ladder(lower)[0])
    assert both.main.epsilon + both.lower.epsilon == both.epsilon <= 1
    assert both.main.delta + both.lower.delta == both.delta <= (delta or 0)
    assert tuned_ladder(main)[1].rows[0] - tuned_ladder(tuning)[1].rows[0] < rows / 1000


def test_the_lower_ladder_never_narrows_the_main_ones_region_nor_its_own():
    def ladder(level, threshold):
        return SimpleNamespace(
            walk=lambda *_: StepContour(np.array([level]), np.array([threshold]))
        )

    for lower, expected in ((3.0, [5, 5]), (7.0, [7, 5])):
        assert (
            TwoLadders(ladder(0.1, 5.0), ladder(0.05, lower))([], None).thresholds.tolist()
            == expected
        )
