"""What each guarantee would give at sites of known sizes. No data is read."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from fedcredal.conformal.contour import rank
from fedcredal.errors import InputError
from fedcredal.federation.outlook import Outlook, expected_coverage, outlook_of
from fedcredal.federation.study import MOST_SITES, Study
from fedcredal.inputs.arrays import MOST_ROWS


@dataclass(frozen=True)
class Plan:
    """`outlooks` has each guarantee that suits the study, its own first.

    `sites` gives the study's own expected coverage at each site of a stated size, or None where
    the site cannot answer. `changes` are the keys to change for a useful release, if any would do.
    """

    outlooks: tuple[Outlook, ...]
    sites: dict[str, tuple[int, float | None]]
    feasible: bool | None
    changes: dict[str, object]
    advice: str


def plan(
    study: Study, rows: int | None = None, *, sites: int | None = None, hold_back: float = 0.0
) -> Plan:
    """Compare the guarantees for the study's stated sizes, or for `sites` sites of `rows` rows.

    >>> plan(Study(score="absolute", epsilon=1), rows=400).changes
    {'guarantee': 'coverage'}
    """
    if not (rows is None or 1 <= rows <= MOST_ROWS) or not (
        sites is None or 1 <= sites <= MOST_SITES
    ):
        raise InputError(f"there may be 1 to {MOST_ROWS:,} rows, and 1 to {MOST_SITES:,} sites")
    stated = {} if rows else {site: n for site, n in (study.sites or {}).items() if n}
    stated = {site: n - held_count(n, hold_back) for site, n in stated.items()}
    count = sites or len(study.sites or ()) or 1
    sizes = [rows - held_count(rows, hold_back)] * count if rows else list(stated.values())
    outlooks = tuple(outlook_of(option, sizes, count) for option in _options(study))
    coverage = cache(lambda n: expected_coverage(study, n))
    each = {} if study.guarantee == "pooled" else {s: (n, coverage(n)) for s, n in stated.items()}
    feasible = outlooks[0].coverage is not None if sizes else None
    changes, advice = _advice(study, outlooks)
    if stated and (unknown := len(study.sites or ()) - len(stated)):
        advice += f" {unknown:,} site(s) of unknown size could not be checked."
    return Plan(outlooks, each, feasible, changes, advice)


def held_count(size: int, share: float) -> int:
    """How many of `size` rows or people are held back."""
    if not 0 <= share < 1:
        raise InputError("the share to hold back must be at least 0 and below 1, such as 0.2")
    return rank(share, size - 1)


def _options(study: Study) -> Iterator[Study]:
    yield study
    for guarantee in ("superset", "coverage", "pooled"):
        if study.private and guarantee != study.guarantee:
            levels = None if guarantee == "pooled" else study.levels
            try:
                yield study.replace(guarantee=guarantee, delta=study.delta or 1e-6, levels=levels)
            except InputError:
                continue


def _advice(study: Study, outlooks: Sequence[Outlook]) -> tuple[dict[str, object], str]:
    """Keep every site covered if at all possible, and spend no more than needed."""
    own = outlooks[0]
    if own.rows is None:
        return {}, "State the sites' sizes in the study, or give --rows, to see what to expect."
    if own.useful:
        caveat = " Single sites are NOT covered." * (study.guarantee == "pooled")
        if study.cap:
            caveat = (
                f" That needs a mean loss well below {study.alpha * study.cap:g}, which is alpha"
                " times `cap`: otherwise every region is everything."
            )
        return {}, f"The study as it stands gives useful releases.{caveat}"
    per_site = [outlook for outlook in outlooks if outlook.guarantee != "pooled"]
    choices = [(outlook, study.epsilon) for outlook in per_site if outlook.useful]
    dearer = [(o, o.useful_epsilon) for o in per_site if (o.useful_epsilon or 5) <= 4]
    choices += sorted(dearer, key=lambda choice: choice[1] or 0)
    choices += [(o, study.epsilon) for o in outlooks if o.guarantee == "pooled" and o.useful]
    start = "The smallest site cannot answer" if own.coverage is None else "Regions would be wide"
    if study.guarantee == "pooled" and own.coverage is None:
        start = "The sites have too few rows between them"
    if not choices:
        fixes = "more rows, a larger alpha, or leaving out the smallest sites"
        return {}, f"{start}. It takes {'per_class = false, ' * study.per_class}{fixes}."
    outlook, epsilon = choices[0]
    wanted = {"guarantee": outlook.guarantee, "epsilon": epsilon}
    changes: dict[str, object] = {k: v for k, v in wanted.items() if v != getattr(study, k)}
    keys = " and ".join(f"{key} = {json.dumps(value)}" for key, value in changes.items())
    caveat = "Every site is then covered."
    if outlook.guarantee == "pooled":
        caveat = "It takes no `levels`. " * bool(study.levels) + "Single sites are NOT covered."
    return changes, f"{start}. Set {keys}. {caveat}"
