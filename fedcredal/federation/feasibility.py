"""What it would take for a site that is too small to make an informative release."""

from bisect import bisect_left
from contextlib import suppress
from decimal import Decimal
from math import ceil

from fedcredal.conformal.contour import decimal
from fedcredal.errors import InputError, TooFewRowsError
from fedcredal.federation.methods import Method, method_for
from fedcredal.federation.study import Study
from fedcredal.inputs.arrays import MOST_ROWS

_EPSILONS = [float(Decimal(k) / 100) for k in (1, 2, 5, 10, 15, 20, 25, 30, 40, 50, 60, 75)]
_EPSILONS += [1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 8.0, 10.0, 12.0, 16.0]


def least_rows(study: Study) -> int | None:
    """The fewest rows (or people) with which a site can answer the study."""
    if not study.private:
        return ceil(1 / decimal(study.alpha)) - 1
    rows = 1
    while method_for(study, rows) is None:
        if (rows := 2 * rows) > 2 * MOST_ROWS:
            return None
    start = rows // 2 + 1
    return start + bisect_left(range(start, rows), True, key=lambda n: bool(method_for(study, n)))


def least_epsilon(study: Study, rows: int) -> float | None:
    """The least round epsilon, up to 16, with which a site of this size can answer."""
    enough = bisect_left(
        _EPSILONS, True, key=lambda epsilon: bool(method_for(study.replace(epsilon=epsilon), rows))
    )
    return _EPSILONS[enough] if enough < len(_EPSILONS) else None


def required_method(study: Study, rows: int, site: str) -> Method:
    """The site's method, or a refusal that says what would work."""
    if method := method_for(study, rows):
        return method
    unit = "people" if study.unit == "person" else "rows"
    raise TooFewRowsError(
        f"site {site!r} has {rows:,} {unit}, too few for an informative release with "
        f"guarantee = {study.guarantee!r}, epsilon = {study.epsilon:g} and alpha = {study.alpha:g}."
        f" Nothing was spent. Any one of these would work: {'; '.join(remedies(study, rows))}"
    )


def remedies(study: Study, rows: int) -> list[str]:
    """Single changes that would let a site of this size answer."""
    found = []
    if needed := least_rows(study):
        found.append(f"at least {needed:,} {'people' if study.unit == 'person' else 'rows'}")
    if epsilon := least_epsilon(study, rows):
        found.append(f"epsilon = {epsilon:g}")
    changes: dict[str, dict[str, object]] = {
        'guarantee = "coverage"': {"guarantee": "coverage"},
        "per_class = false": {"per_class": False},
        "risk = 0.01, a 1% chance at each such site that the region is useless": {"risk": 0.01},
        'guarantee = "pooled", which covers the pooled population and no single site': {
            "guarantee": "pooled",
            "levels": None,
        },
    }
    for text, keys in changes.items():
        with suppress(InputError):  # Not every study can take every change.
            if method_for(study.replace(**keys), rows):
                found.append(text)
    return found or ["a larger alpha"]
