"""The members of a hull, the region that they give at each level, and how both are stored.

A member is a site that is covered alone, or a pool.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from fedcredal.conformal.contour import Contour, EValueContour, StepContour, envelope
from fedcredal.credal.hull import Hull
from fedcredal.data.names import listed
from fedcredal.data.values import Level, Name, NoisyCount, Value
from fedcredal.errors import InputError
from fedcredal.privacy.learn_then_test import Tested
from fedcredal.site.batches import Batch
from fedcredal.stored.envelope import Document
from fedcredal.study.keys import MOST_SITES
from fedcredal.study.release import Release
from fedcredal.study.schemes.ladder import Steps
from fedcredal.study.schemes.scheme import Size
from fedcredal.study.study import Study
from fedcredal.types import Floats

_SOLVER_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Member:
    """A site that is covered alone, or a pool, with one contour for each stratum.

    A pool's promise is for the rows of its `releases` together.
    """

    name: str
    pooled: bool
    releases: tuple[Release, ...]
    contours: tuple[Contour, ...]
    parts: tuple[tuple[Any, Size], ...]
    """The bodies that its contours were made from."""

    @cached_property
    def size(self) -> Size:
        sizes = [size for _, size in self.parts]
        return Size.of_pool(sizes) if self.pooled else sizes[0]

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(release.site for release in self.releases)

    @cached_property
    def rows(self) -> int:
        return sum(release.rows for release in self.releases)

    @property
    def title(self) -> str:
        return f"{'pool' if self.pooled else 'site'} {self.name!r}"


def members(
    study: Study,
    releases: Sequence[Release],
    batches: Sequence[Batch[Release]] = (),
    stored: Mapping[str, tuple[Steps, ...]] | None = None,
) -> dict[str, Member]:
    """The hull's members, by name.

    `batches` has the counts of the sealed releases. A pool keeps any `stored` contours.
    """
    grouped: dict[str, list[Release]] = {}
    for release in releases:
        grouped.setdefault(study.roster.member_name(release.site), []).append(release)
    found, parts_by_member = {}, parts_of(study, releases, batches)
    for name, given in grouped.items():
        parts = parts_by_member[name]
        contours: tuple[Contour, ...]
        if stored and name in stored:
            contours = tuple(steps.contour() for steps in stored[name])
        else:
            contours = study.scheme_at(given[0].site).combine(parts)
        found[name] = Member(name, name in study.roster.pools, tuple(given), contours, tuple(parts))
    return found


def parts_of(
    study: Study, releases: Sequence[Release], batches: Sequence[Batch[Release]]
) -> dict[str, list[tuple[Any, Size]]]:
    """What each member's scheme combines: bodies that can be read, and their sizes."""
    each = [(r.site, r.body, r.size) for r in releases if not r.sealed]
    for batch in batches:
        first: Any = batch.documents[0]
        each.append((first.site, first.body.filled(batch.counts), batch.size))
    parts: dict[str, list[tuple[Any, Size]]] = {}
    for site, body, size in each:
        parts.setdefault(study.roster.member_name(site), []).append((body, size))
    return parts


def highest(contours: Sequence[Contour]) -> Contour:
    """The pointwise maximum: the contour of the hull's upper probability."""
    if evalues := [contour for contour in contours if isinstance(contour, EValueContour)]:
        return EValueContour.highest(evalues)
    if tested := [contour for contour in contours if isinstance(contour, Tested)]:
        return Tested.highest(tested)
    return envelope([contour for contour in contours if isinstance(contour, StepContour)])


class Bound(Value):
    """A level's region: its threshold (null: everything), and the site or pool that sets it.

    `left_out` is the hull's upper probability of the scores above the threshold. `label` is the
    stored name of `stratum`. No site binds under `pooled`. A prototype's region
    is a union of balls: the threshold is their largest radius, and `left_out` an upper bound.
    """

    level: Level
    label: int | None = None
    threshold: float | None
    left_out: float
    site: Name | None

    @property
    def stratum(self) -> int:
        return self.label or 0


def bounds(study: Study, members: Sequence[Member]) -> tuple[Bound, ...]:
    """Solve for the upper probability of what each level's region leaves out."""
    found: list[Bound] = []
    names = [None if m.name == study.roster.open_pool else m.name for m in members]
    for stratum, alpha in enumerate(study.strata.levels):
        contours = [member.contours[stratum] for member in members]
        levels = _levels(study, alpha, [m.contours[stratum] for m in members if not m.pooled])
        by_member = np.array(
            [[contour.threshold(level) for level in levels] for contour in contours]
        )
        hull = highest(contours)
        thresholds = np.array([hull.threshold(level) for level in levels])
        if study.scoring.labelled:
            left_out = _left_out(contours, levels, thresholds)
        else:  # Each member measures the distance to its own centre.
            beyond = np.nextafter(by_member, np.inf)
            outside = [g(s) * np.isfinite(s) for g, s in zip(contours, beyond, strict=True)]
            left_out = np.max(outside, axis=0)
        found += [
            Bound(
                level=level,
                label=stratum if study.strata.divided else None,
                threshold=threshold if threshold < np.inf else None,
                left_out=mass,
                site=names[member],
            )
            for level, threshold, mass, member in zip(
                levels, thresholds, left_out, by_member.argmax(axis=0), strict=True
            )
        ]
    return tuple(found)


def _left_out(contours: Sequence[Contour], levels: list[float], thresholds: Floats) -> Floats:
    # Cells of scores lie between the thresholds. A member's contour peaks at a cell's low end.
    edges = np.unique(thresholds[np.isfinite(thresholds)])
    lows = np.nextafter(edges, np.inf)
    cells = np.array([np.append(1.0, contour(lows)) for contour in contours])
    left_out = np.append(-np.inf, edges) >= thresholds[:, None]
    closed_form = (cells.max(axis=0) * left_out).max(axis=1)
    solved = Hull.of_contours(np.unique(cells, axis=0)).upper_expectations(left_out)
    if np.abs(solved - closed_form).max() > _SOLVER_TOLERANCE or (closed_form > levels).any():
        raise ArithmeticError("the hull's upper probabilities do not match their closed form")
    return closed_form


def _levels(study: Study, alpha: float, of_sites: Sequence[Contour]) -> list[float]:
    """The levels to record: the study's, and the ladders'. Other contours have too many."""
    levels = {alpha, *(study.levels or ())}
    for contour in of_sites if study.private else ():
        if isinstance(contour, StepContour):
            levels.update(contour.levels.tolist())
    return sorted(levels)


def check_sites(study: Study, releases: Sequence[Release], without: Sequence[str]) -> None:
    """Refuse unless these are exactly the study's sites, less those it goes `without`."""
    if not releases:
        raise InputError("there are no releases: at least one site is needed")
    if len(releases) > MOST_SITES:
        raise InputError(f"there are more releases than the limit of {MOST_SITES:,}")
    times = Counter(release.site for release in releases)
    expected = study.sites or {}
    _refuse("more than one release comes from", (site for site in times if times[site] > 1))
    _refuse(
        "`without` must name expected sites that gave no release, not",
        (site for site in without if site in times or site not in expected),
    )
    _refuse(
        "the predictor would not be valid at sites with no release. Wait for them, or go on "
        "`without` them. Missing:",
        expected.keys() - times.keys() - set(without),
    )
    if not all(release.simulated for release in releases):
        _refuse(
            "simulated releases cannot be mixed with real ones. Simulated:",
            (release.site for release in releases if release.simulated),
        )


def _refuse(reason: str, sites: Iterable[str]) -> None:
    if names := sorted(sites):
        raise InputError(f"{reason} {listed(names)}")


class Summed(Value):
    """The noisy counts that the keepers' tallies gave for some sites, and each draw's epsilon."""

    sites: Annotated[tuple[Name, ...], Field(min_length=1)]
    epsilons: tuple[Annotated[float, Field(gt=0)], ...]
    counts: tuple[tuple[NoisyCount, ...], ...]

    @classmethod
    def of(cls, batch: Batch[Release]) -> "Summed":
        sites = [release.site for release in batch.documents]
        return cls(sites=sites, epsilons=batch.epsilons, counts=batch.counts.tolist())


class PredictorFile(Document):
    """A predictor as it is stored.

    It holds the pools' contours, so that no later change to margins moves a prediction.
    """

    kind: ClassVar[str] = "predictor"

    study: Annotated[Study, BeforeValidator(lambda s: Study.received(s) if type(s) is dict else s)]
    missing: tuple[Name, ...]
    keeps_likeliest: bool
    bounds: tuple[Bound, ...]
    pools: dict[Name, tuple[Steps, ...]] = Field(default_factory=dict)
    sums: tuple[Summed, ...] = ()
    releases: tuple[Release, ...]

    @property
    def batches(self) -> tuple[Batch[Release], ...]:
        sealed = {release.site: release for release in self.releases if release.sealed}
        if sorted(site for part in self.sums for site in part.sites) != sorted(sealed):
            raise InputError("the predictor's sums are not those of its sealed releases")
        return tuple(
            Batch(tuple(sealed[site] for site in part.sites), np.array(part.counts), part.epsilons)
            for part in self.sums
        )
