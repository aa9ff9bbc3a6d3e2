"""How an alert does on a pool's calibration rows, from the counts that the pool released."""

import numpy as np

from fedcredal.privacy.histogram import noise_variance, rate_of
from fedcredal.schemes.cell_counts import CellCounts
from fedcredal.server.members import Member
from fedcredal.server.scorecard import Scorecard


def released(member: Member, stratum: int, threshold: float) -> Scorecard | None:
    """None unless every one of its releases counted the rows of the other classes.

    A threshold that another member set may lie within a cell, whose rows are then undetermined.
    """
    cards = []
    for body, size in member.parts:
        if not (isinstance(body, CellCounts) and body.others):
            return None
        cases = body.strata[stratum]
        edges = np.concatenate([[np.inf], cases.span.knots(len(cases.counts)), [-np.inf]])
        surely, maybe = edges[:-1] <= threshold, edges[1:] < threshold
        sides = np.column_stack([~maybe, surely, maybe & ~surely])
        counts = np.array([cases.counts, body.others[stratum]], dtype=float) @ sides
        epsilons = size.epsilons or [size.epsilon]
        variances = sum(map(noise_variance, epsilons)) * np.tile(sides.sum(axis=0), 2)
        scale = max((1 / rate_of(epsilon) for epsilon in epsilons if epsilon), default=0.0)
        cards.append(Scorecard(counts.ravel(), variances, scale))
    return Scorecard.added(cards)
