"""What it would take for a site that is too small to make an informative release."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress

from fedcredal.conformal.contour import rank
from fedcredal.errors import InputError, TooFewRowsError
from fedcredal.federation.methods import Method, method_for
from fedcredal.federation.pooling import least_pooled_rows, stated_sizes
from fedcredal.federation.study import Study
from fedcredal.inputs.arrays import MOST_ROWS

_EPSILONS = [0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.75, 1.0, 1.25, 1.5]
_EPSILONS += [2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 8.0, 10.0, 12.0, 16.0]


def can_answer(study: Study, rows: int) -> bool:
    """Whether a site of this size can release a bounded region."""
    if study.private or study.guarantee == "pooled":
        return method_for(study, rows) is not None
    return rank(study.alpha, rows) > 0


def least_rows(study: Study, enough: Callable[[Study, int], bool] = can_answer) -> int | None:
    """The fewest rows (or people) that are `enough` for the study."""
    sizes = (min(2**k, MOST_ROWS) for k in range(MOST_ROWS.bit_length() + 1))
    top = next((rows for rows in sizes if enough(study, rows)), None)
    return top and bisect_left(range(top), True, top // 2 + 1, key=lambda n: enough(study, n))


def least_epsilon(
    study: Study, rows: int, enough: Callable[[Study, int], bool] = can_answer
) -> float | None:
    """The least round epsilon, up to 16, with which this many rows are `enough`."""
    k = bisect_left(_EPSILONS, True, key=lambda e: enough(study.replace(epsilon=e), rows))
    return _EPSILONS[k] if k < len(_EPSILONS) else None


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
    }
    sizes = stated_sizes(study)
    if sizes and sum(sizes) >= least_pooled_rows(study, len(sizes)):
        pooled = 'guarantee = "pooled", which covers the pooled population and no single site'
        changes[pooled] = {"guarantee": "pooled", "levels": None}
    for text, keys in changes.items():
        with suppress(InputError):  # Not every study can take every change.
            if method_for(study.replace(**keys), rows):
                found.append(text)
    return found or ["a larger alpha"]
