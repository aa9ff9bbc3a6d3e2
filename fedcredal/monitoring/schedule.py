"""How a predictor's whole life shares one chance of a false alarm."""

from fedcredal.server.miss_law import FALSE_ALARM
from fedcredal.study.study import Study

# Each of the first so many cohorts gets this part of it.
_EARLY, _FOR_EARLY = 4, 0.15
# A run gets a part that grows with its length, up to this one.
_LONG = 4
# Apart from the run of all the cohorts, none is longer than this.
_LONGEST = 16
# An alert sets this part aside for the share flagged, half with labels and half without.
_FOR_FLAGGED = 0.02


def runs(cohorts: int) -> list[int]:
    """The lengths of the runs that are judged after so many cohorts. Each ends with the last."""
    return sorted({*(2**k for k in range(min(cohorts, _LONGEST).bit_length())), cohorts})


def level(study: Study, members: int, cohort: int, length: int | None) -> float:
    """The significance of the test of a run that ends with a member's `cohort`-th cohort, from 1.

    With no `length`, it is that of the cohort's share flagged.
    """
    share = _left(cohort - 1) - _left(cohort)
    if length is None:
        share *= _FOR_FLAGGED / 2
    else:
        share *= min(length, _LONG) / sum(min(own, _LONG) for own in runs(cohort))
        share *= 1 - _FOR_FLAGGED if study.is_alert else 1
    return FALSE_ALARM * share / (members * len(study.strata))


def _left(cohorts: int) -> float:
    """The part that is unspent after so many cohorts. It falls from 1 towards 0."""
    if cohorts <= _EARLY:
        return 1 - _FOR_EARLY * cohorts
    return _left(_EARLY) * 2 * _EARLY / (cohorts + _EARLY)
