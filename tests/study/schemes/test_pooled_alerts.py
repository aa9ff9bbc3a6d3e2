"""A pool's cut-off for a class, with two keepers' draws of noise."""

import numpy as np
import pytest
from scipy.special import expit, logit, ndtr, ndtri
from scipy.stats import poisson

import fedcredal as fc
from fedcredal.conformal.grid import Span
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.privacy.pool_noise import PoolNoise
from fedcredal.privacy.pool_rule import PoolRule
from fedcredal.study.schemes.scheme import Size

STUDY = fc.Study(
    score="lac",
    classes=["well", "ill"],
    epsilon=1,
    per_class={"ill": 0.1},
    class_shares={"ill": 0.06},
    guarantee="pooled",
)
WITH_230_CASES = Size.of_draws(3840, [1.0, 1.0])


def counted(study, scores, size):
    method = study.scheme.method(Size(size.rows, 1.0), size)
    return method.draw(np.stack([scores, 0 * scores], axis=1), SeededNoise(0))


@pytest.mark.parametrize("auc", [0.7, 0.9, 0.975, 0.995])
def test_230_cases_are_admitted_and_their_exact_risk_is_within_the_studys(auc):
    [cells] = counted(STUDY, np.zeros(0), WITH_230_CASES).strata
    count, gap = len(cells.counts), 2**0.5 * ndtri(auc)
    beyond = ndtr((logit(1 - cells.span.knots(count)[0]) - logit(0.06)) / gap - gap / 2)
    rule = PoolRule(PoolNoise(count, ((0.5, 2),), 0.1))

    def law(cases, cells):
        values, masses = rule.noise.sum_over(cells)
        masses = np.convolve(masses, poisson.pmf(np.arange(400), cases))
        return values[0] + np.arange(len(masses)), masses

    (above, first), (below, second) = law(230 * beyond, 1), law(230 * (1 - beyond), count - 1)
    counts = np.zeros((len(above), len(below), count), dtype=np.int64)
    counts[..., 0], counts[..., -1] = above[:, None], below
    assert STUDY.risk / 10 < first @ ~rule.passed(counts)[..., 0] @ second <= STUDY.risk


def test_fewer_cases_are_refused_unless_the_risk_is_raised():
    size = Size.of_draws(3200, [1.0, 1.0])
    assert not STUDY.scheme.forecast(size)
    assert STUDY.replace(risk=1e-3).scheme.forecast(size)


def test_a_range_does_not_get_such_a_study_refused():
    assert STUDY.replace(cutoff_range=(0.01, 0.08)).scheme.forecast(WITH_230_CASES)


@pytest.mark.parametrize("score", ["lac", "nll"])
@pytest.mark.parametrize(("share", "gap"), [(0.06, 0.5), (0.06, 1.8), (0.06, 3.3), (0.4, 3.0)])
def test_the_knots_suit_weak_and_strong_models_even_if_the_cutoff_is_above_a_half(
    score, share, gap
):
    study, size = (
        STUDY.replace(score=score, class_shares={"ill": share}),
        Size.of_pool([Size(round(5000 / share), 1.0)]),
    )
    risks = expit(logit(share) + gap * (ndtri(np.linspace(0, 1, 5002)[1:-1]) + gap / 2))
    scores = study.scheme.score.every(np.stack([risks, 1 - risks], axis=1))[:, 0]
    [contour] = study.scheme.combine([(counted(study, scores, size), size)])
    assert 0.895 < (scores <= contour.threshold(0.1)).mean() < 0.915


@pytest.mark.parametrize(
    ("scale", "expected"),
    [("logit", expit([1.75, 1, 0.25])), ("lac", expit([1.95, 1, 0.15]))],
)
def test_the_knots_of_a_stored_span_never_change(scale, expected):
    span = Span(scale, 1.0, 1.0)
    assert span.knots(4) == pytest.approx(expected)
    assert span.knots(64)[15::16] == pytest.approx(expected)
