"""Overshoot over the whole contour, beside a sparse-vector ladder with fixed shares."""

from math import floor

import numpy as np
from printing import table
from scipy.special import expit

from fedcredal.conformal.contour import StepContour, exact_contour, rank

LEVELS = (0.1, 0.2, 0.3, 0.5, 0.7)


def sparse_vector(scores, generator, guarantee, epsilon, bounded):
    """The reference: fresh geometric noise at every knot, at delta = 1e-6."""

    def geometric(rate, size=None):
        return generator.geometric(-np.expm1(-rate), size) - 1

    rows, refinement = len(scores), len(scores) * epsilon / 1000
    if bounded:
        knots = expit(np.arange(36, -36, -0.04 / refinement))
    else:
        knots = np.exp(np.arange(46, -46, -0.02 / refinement))
    if guarantee == "superset":
        rise, coupling, rates = 0.675 * epsilon, 0.145 * epsilon, [0.325] + [0.045] * 4
        a, b = {1: (21, 24), 4: (6, 6)}[epsilon]
        i, j = 0, np.inf
        while geometric(rise) < j - i:
            i, j = geometric(rise) % (a + 1), geometric(coupling) % (b + 1)
        bars = [rank(level, rows) + (j - b if k else i - a) for k, level in enumerate(LEVELS)]
    else:
        rise, rates = 0.25 * epsilon, [0.4] + [0.0875] * 4
        offset = geometric(rise)
        bars = [
            floor(level * (rows + 1) - 1 / np.expm1(rise) + 1 / np.expm1(rate * epsilon)) + offset
            for level, rate in zip(LEVELS, rates, strict=True)
        ]
    counts, k, thresholds = rows - np.searchsorted(scores, knots, "right"), 0, []
    for bar, rate in zip(bars, rates, strict=True):
        end = min(np.searchsorted(counts, bar) + 1, len(knots))
        stops = counts[k:end] + geometric(rate * epsilon, max(end - k, 0)) >= bar
        k += np.append(stops, True).argmax()
        thresholds.append(knots[k - 1] if k else np.inf)
    return StepContour(np.array(LEVELS), np.array(thresholds))


def overshoots(sets, rows, draws, release_of):
    """In rows: at alpha, the mean at the other four levels, and the mean gap between contours."""
    found, generator = [], np.random.default_rng(0)
    for scores_of in sets:
        release = release_of(scores_of)
        for _ in range(draws):
            scores = scores_of.draw(rows, generator)
            released, exact = release(scores, generator), exact_contour(scores)
            first, *later = (
                scores_of.coverage(released.threshold(x)) - scores_of.coverage(exact.threshold(x))
                for x in LEVELS
            )
            found.append([first, np.mean(later), np.mean(released(scores) - exact(scores))])
    return " / ".join(f"{value:.1f}" for value in np.mean(found, axis=0) * (rows + 1))


def report(sets, draws):
    def row(guarantee, rows, epsilon):
        def ours(levels):
            keys = {"guarantee": guarantee, "epsilon": epsilon, "levels": levels}
            return lambda scores_of: scores_of.releaser(rows, **keys)

        def reference(scores_of):
            bounded = scores_of.class_scores is not None
            return lambda *given: sparse_vector(*given, guarantee, epsilon, bounded)

        methods = (ours(None), ours(LEVELS), reference)
        figures = [overshoots(sets, rows, 2 * draws, method) for method in methods]
        return [f"`{guarantee}`", f"{rows:,}, {epsilon}", *figures]

    settings = ((1000, 1), (5000, 1), (1000, 4), (20_000, 1))
    table(
        "Overshoot in rows: at alpha / at the other four levels / over the whole contour",
        ["guarantee", "rows, epsilon", "default levels", "five levels", "sparse vector"],
        (row(guarantee, *each) for guarantee in ("superset", "coverage") for each in settings),
    )
