"""The members of a hull: each site that is covered alone, and each pool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fedcredal.conformal.contour import Contour, StepContour, envelope
from fedcredal.conformal.evalues import EValueContour
from fedcredal.keeping.batches import Batch
from fedcredal.privacy.learn_then_test import Tested
from fedcredal.schemes.scheme import Size
from fedcredal.schemes.steps import Steps
from fedcredal.study.release import Release
from fedcredal.study.study import Study

PoolSteps = Mapping[str, tuple[Steps, ...]]


@dataclass(frozen=True)
class Member:
    """A pool's promise is for the rows of its `releases` together. There is a contour a stratum."""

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
    def places(self) -> dict[str, int]:
        """Where each site stands among the `releases`."""
        return {release.site: k for k, release in enumerate(self.releases)}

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
    stored: PoolSteps | None = None,
) -> dict[str, Member]:
    """`batches` has the counts of the sealed releases. A pool keeps any `stored` contours."""
    grouped: dict[str, list[Release]] = {}
    for release in releases:
        grouped.setdefault(study.roster.member_name(release.site), []).append(release)
    found, parts_by_member = {}, parts_of(study, releases, batches)
    for name, own in grouped.items():
        parts = parts_by_member[name]
        contours: tuple[Contour, ...]
        if stored and name in stored:
            contours = tuple(steps.contour() for steps in stored[name])
        else:
            contours = study.scheme_at(own[0].site).combine(parts)
        found[name] = Member(name, name in study.roster.pools, tuple(own), contours, tuple(parts))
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
