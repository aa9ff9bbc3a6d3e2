from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedcredal.privacy.scan import LEAST_RATE, Scan
from tests.privacy.laws import counts_above


@pytest.mark.slow
@settings(max_examples=300)
@given(
    scores=st.lists(st.integers(-1, 13), max_size=12),
    rate=st.sampled_from([0.01, 0.3, 2.0, 25.0]),
    floor=st.integers(-6, 6),
    stride=st.integers(1, 3),
    unit=st.integers(1, 3),
    base=st.integers(0, 5),
    start=st.integers(0, 12),
)
def test_descend_passes_exactly_the_knots_that_the_allowance_pays_for(
    scores, rate, floor, stride, unit, base, start
):
    scan, knots = Scan(rate, floor, 50, stride, unit), np.arange(12.0)
    counts = counts_above(scores, knots)
    visited = range(start - stride, -1, -stride)
    totals = list(accumulate(scan.weight(unit * counts[k] - base) for k in visited))
    for allowance in [0, 2**2000, *totals, *(total - 1 for total in totals)]:
        passed = sum(total <= allowance for total in totals)
        found = scan.descend(np.sort(scores).astype(float), knots, start, allowance, base)
        assert found == start - stride * passed


@pytest.mark.parametrize("rate", [LEAST_RATE, 1e-3, 0.04, 0.3, 5.0, 30.0])
def test_the_rounded_integers_keep_the_inequalities_that_the_proof_uses(rate):
    ceiling = int(700 / rate)
    scan = Scan(rate, floor=0, ceiling=ceiling)
    heights = np.unique(np.linspace(0, ceiling, 400).astype(int)).tolist()
    weights = [Fraction(scan.weight(h + 1), scan.weight(h)) for h in heights]
    edges = [Fraction(scan.edge(h + 1), scan.edge(h)) for h in heights]
    assert 1 < min(weights) <= max(weights) <= min(edges)
    assert np.log(np.array(edges, dtype=float)) == pytest.approx(rate, rel=1e-7)
    assert all(scan.edge(h) <= scan.weight(h) for h in heights)
