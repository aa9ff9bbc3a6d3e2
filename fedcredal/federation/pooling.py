"""Whether the sites of a `pooled` study have enough rows between them."""

from collections.abc import Sequence
from math import sqrt

from fedcredal.errors import TooFewRowsError
from fedcredal.federation.bodies import count_tree
from fedcredal.federation.scoring import domain_of
from fedcredal.federation.study import Study

# The contour's running maximum starts above every score, where there is only noise. With room
# for this many of its deviations, it seldom passes alpha there.
_ROOM = 5.0


def pooled_deviation(study: Study, sites: int) -> float:
    """The largest standard deviation of the noise in a pooled count, in rows."""
    return count_tree(domain_of(study), study.epsilon if study.private else None).deviation * sqrt(
        sites
    )


def least_pooled_rows(study: Study, sites: int) -> int:
    """The rows that the sites need in all for a bounded region."""
    return int((_ROOM * pooled_deviation(study, sites) + sites) / study.alpha) + 1 - sites


def stated_sizes(study: Study) -> Sequence[int] | None:
    """Every site's size, if the study states them all."""
    sizes = [rows for rows in (study.sites or {}).values() if rows]
    return sizes if sizes and len(sizes) == len(study.sites or ()) else None


def check_pool(study: Study, rows: int, site: str) -> None:
    """Refuse if the stated sizes, with this site's real one, cannot give a bounded region."""
    if study.guarantee != "pooled" or not study.private or site not in (study.sites or ()):
        return
    sizes = stated_sizes(study.replace(sites={**(study.sites or {}), site: rows}))
    if sizes and sum(sizes) < (needed := least_pooled_rows(study, len(sizes))):
        raise TooFewRowsError(
            f"the {len(sizes):,} site(s) have {sum(sizes):,} rows in all, too few for an "
            f"informative `pooled` predictor, which needs {needed:,} at epsilon = "
            f"{study.epsilon:g}. Nothing was spent. `fedcredal plan` shows what would work"
        )
