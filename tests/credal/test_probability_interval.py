from itertools import combinations
from math import log

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.special import entr

from fedcredal.credal.polytope import ProbabilityInterval


@pytest.mark.parametrize("outcomes", [2, 3, 4])
@pytest.mark.parametrize("bounds", [(0, 1), (0.02, 0.08), (0.3, 0.6), (0.93, 0.97), (0.5, 0.5)])
def test_closed_forms_agree_with_linear_programs(outcomes, bounds):
    credal, generator = ProbabilityInterval(outcomes, 1, *bounds), np.random.default_rng(0)
    limits = [bounds if k == 1 else (0, 1) for k in range(outcomes)]

    def least(gamble):
        return linprog(gamble, A_eq=np.ones((1, outcomes)), b_eq=[1], bounds=limits).fun

    for gamble in generator.normal(size=(5, outcomes)):
        assert credal.lower_expectation(gamble) == pytest.approx(least(gamble))
        assert (credal.vertices() @ gamble).min() == pytest.approx(least(gamble))
    events = [e for size in range(1, outcomes + 1) for e in combinations(range(outcomes), size)]
    masks = {e: np.isin(range(outcomes), e) * 1.0 for e in events}
    lower = {e: least(mask) for e, mask in masks.items()}
    upper = {e: -least(-mask) for e, mask in masks.items()}
    assert {e: credal.lower(e) for e in events} == pytest.approx(lower)
    assert {e: credal.upper(e) for e in events} == pytest.approx(upper)
    for alpha in (0.1, 0.75):
        region = tuple(np.flatnonzero(credal.ihdr(alpha)))
        assert lower[region] >= 1 - alpha
        assert len(region) == min(len(e) for e in events if lower[e] >= 1 - alpha)

    measures = credal.uncertainty()
    hartley = sum(
        (-1) ** (len(a) - len(b)) * lower[b] * log(len(a))
        for a in events
        for b in events
        if set(b) <= set(a)
    )
    assert measures.epistemic == pytest.approx(hartley, abs=1e-9)
    assert measures.imprecision == pytest.approx(max(upper[e] - lower[e] for e in events))
    members = generator.dirichlet(np.ones(len(credal.vertices())), 200) @ credal.vertices()
    assert all(map(credal.contains, [*members, credal.max_entropy()]))
    assert entr(members).sum(axis=1).max() <= measures.total + 1e-9
    assert credal.contains(np.eye(outcomes)[1]) == (bounds[1] == 1)
