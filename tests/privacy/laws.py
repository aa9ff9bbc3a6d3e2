"""Exact output laws, written from docs/proofs/ladder.md and not from the sampling code."""

from collections import Counter, defaultdict
from functools import cache
from itertools import combinations_with_replacement
from math import ceil, exp

import numpy as np
from scipy.stats import chisquare

FALSE_ALARM = 1e-9
"""The chance that one call of `assert_follows` fails on correct code."""


@cache
def offset_law(offsets):
    """{(i, j): probability}, less tails lighter than 1e-15."""
    reach = ceil(36 / offsets.rise)
    a, b = (reach if bound is None else bound for bound in (offsets.a, offsets.b))
    weights = {
        (i, j): exp(-offsets.rise * max(i, j) - offsets.coupling * j - offsets.fall * max(-i, 0))
        for i in range(-ceil(36 / offsets.fall), a + 1)
        for j in range(b + 1)
    }
    total = sum(weights.values())
    return {pair: weight / total for pair, weight in weights.items()}


@cache
def scan_law(scan, heights, start, bar, narrow):
    """The probability of ending at each position 0..len(heights). Heights are by knot index."""
    whole, part = int(bar // 1), bar % 1
    if part:
        below, above = (scan_law(scan, heights, start, whole + up, narrow) for up in (0, 1))
        return (1 - part) * below + part * above
    law = np.zeros(len(heights) + 1)
    if bar <= scan.floor:
        law[start] = 1
        return law
    low, high = scan.edge(bar - 1) if narrow else 0, scan.edge(bar)
    position, total = start, 0
    while position >= scan.stride:
        after = total + scan.weight(heights[position - scan.stride])
        law[position] = max(min(after, high) - max(total, low), 0) / (high - low)
        position, total = position - scan.stride, after
    law[position] = max(high - max(total, low), 0) / (high - low)
    return law


@cache
def _first_offsets_by_second(offsets):
    grouped = defaultdict(dict)
    for (i, j), chance in offset_law(offsets).items():
        grouped[j][i] = chance
    values = list(grouped[0])
    return values, np.array([[grouped[j][i] for i in values] for j in grouped])


def counts_above(scores, knots):
    return tuple(int((np.asarray(scores) > knot).sum()) for knot in knots)


def ladder_law(ladder, scores):
    """The joint law of the rungs' positions. Position len(knots) is an infinite threshold."""
    heights, top = counts_above(scores, ladder.knots), len(ladder.knots)
    first, *later = ladder.rungs
    values, chances = _first_offsets_by_second(ladder.offsets)
    by_i = np.array([scan_law(first.scan, heights, top, first.target + i, True) for i in values])
    total = 0
    for j, law in enumerate(chances @ by_i):
        for rung in later:
            steps = [
                scan_law(rung.scan, heights, k, rung.target + j, False) for k in range(top + 1)
            ]
            law = law[..., None] * np.array(steps)
        total = total + law
    return total


@cache
def class_law(rung, knots, scores):
    """The law of one class's position."""
    base = rung.share.numerator * (len(scores) + 1)
    heights = tuple(rung.share.denominator * c - base for c in counts_above(scores, knots))
    return sum(
        chance * scan_law(rung.rung.scan, heights, len(knots), rung.rung.target + i, True)
        for (i, _), chance in offset_law(rung.offsets).items()
    )


def bags(values, size):
    return list(combinations_with_replacement(values, size))


def worst_delta(law, values, size, epsilon, padding=()):
    """The least delta for `epsilon`, over all data sets of `size` rows and all replacements."""
    laws = {bag: np.ravel(law(bag + padding)) for bag in bags(values, size)}
    worst = 0.0
    for rest in bags(values, size - 1):
        family = np.array([laws[tuple(sorted((*rest, value)))] for value in values])
        gaps = family[:, None] - exp(epsilon) * family[None]
        worst = max(worst, np.maximum(gaps, 0).sum(axis=2).max())
    return worst


def assert_follows(draws, law):
    """A chi-squared test of `draws` against {outcome: probability}, pooling rare outcomes."""
    seen = Counter(draws)
    assert all(law.get(outcome, 0) > 0 for outcome in seen)
    common = [outcome for outcome, chance in law.items() if chance * len(draws) >= 20]
    assert len(common) > 2
    observed = np.array([seen[outcome] for outcome in common], dtype=float)
    expected = np.array([law[outcome] for outcome in common]) * len(draws)
    observed[-1] += len(draws) - observed.sum()
    expected[-1] += len(draws) - expected.sum()
    assert chisquare(observed, expected).pvalue > FALSE_ALARM
