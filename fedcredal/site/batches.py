"""The server's step: sites' documents and keepers' tallies in, noisy counts out."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Generic, TypeVar

import numpy as np

from fedcredal.data.names import listed
from fedcredal.errors import InputError
from fedcredal.privacy.noise import noise_variance
from fedcredal.privacy.sharing import Sharing
from fedcredal.site.tally import (
    DocumentError,
    Sum,
    Tally,
    if_a_keeper_is_lost,
    restoring,
    starting_again,
)
from fedcredal.study.release import SiteDocument
from fedcredal.study.schemes.scheme import Size
from fedcredal.study.study import Study
from fedcredal.types import Ints

D = TypeVar("D", bound=SiteDocument)

# Honest noise never reaches so many of its deviations.
_MOST_DEVIATIONS = 60


@dataclass(frozen=True, eq=False)
class Batch(Generic[D]):
    """The counts of some sites together. Each count holds a draw of noise at each of `epsilons`."""

    documents: tuple[D, ...]
    counts: Ints
    epsilons: tuple[float, ...]

    @property
    def size(self) -> Size:
        return Size.of_draws(sum(document.rows for document in self.documents), self.epsilons)

    @property
    def variance(self) -> float:
        """The variance of the noise in each count."""
        return sum(noise_variance(epsilon, self.counts.size) for epsilon in self.epsilons)


def by_pool(sealed: Mapping[str, SiteDocument]) -> list[tuple[str, list[str]]]:
    """The marks of the sealed answers to one question that can be added up, with their pool."""
    groups: dict[tuple[str, str, bool], list[str]] = {}
    for mark, document in sealed.items():
        assert document.sealed
        key = document.sealed.pool, document.layout, document.simulated
        groups.setdefault(key, []).append(mark)
    return [(pool, marks) for (pool, *_), marks in groups.items()]


def terms_of(documents: Collection[SiteDocument]) -> tuple[tuple[int, int], float]:
    """The shape and the epsilon of these sealed documents' sum: the coarsest, and the least.

    A row moves a count by its site's weight, so the noise must be that much larger.
    """
    shapes = {document.sealed.shape for document in documents if document.sealed}
    blocks, cells = min(shapes)
    if any(shape[0] != blocks or shape[1] % cells for shape in shapes):
        raise InputError("the sites' counts are in cells that cannot be added up")
    return (blocks, cells), min((d.epsilon or 0.0) / d.sealed_weight for d in documents)


def apart(given: Iterable[D | Tally]) -> tuple[list[D], list[Tally]]:
    """The sites' documents, and the tallies among them."""
    items = list(given)
    tallies = [item for item in items if isinstance(item, Tally)]
    return [item for item in items if not isinstance(item, Tally)], tallies


def batches_of(study: Study, documents: Sequence[D], tallies: Sequence[Tally]) -> list[Batch[D]]:
    """The counts of every checked document that has any: alone, or as the keepers added them up."""
    alone = [
        Batch((document,), counts, (document.epsilon,) if document.epsilon else ())
        for document in documents
        if (counts := document.count_table) is not None
    ]
    return alone + opened(study, documents, tallies)


def opened(study: Study, documents: Sequence[D], tallies: Sequence[Tally]) -> list[Batch[D]]:
    """The counts of the sealed documents. Every keeper must have tallied exactly those.

    The keepers need not have put them in the same batches, since all of a pool's sums are added.
    """
    sealed = {document.mark.hex(): document for document in documents if document.sealed}
    sums = _sums(study, documents, sealed, tallies) if documents else []
    return [_added(study, {m: sealed[m] for m in marks}, sums) for _, marks in by_pool(sealed)]


def _sums(
    study: Study, answers: Sequence[D], sealed: Mapping[str, D], tallies: Sequence[Tally]
) -> list[Sum]:
    """The keepers' sums. Each sealed answer is in exactly one of each keeper's."""
    names = {key: name for name, key in (study.keepers or {}).items()}
    kind = answers[0].kind
    _check_not_split(tallies, kind)
    for tally in tallies:
        if problem := _problem_with(tally, study, sealed, kind):
            keeper = names.get(tally.keeper, tally.keeper)
            raise DocumentError(f"the tally of keeper {keeper!r} {problem}", tally)
    if sealed and (idle := [names[key] for key in names.keys() - {t.keeper for t in tallies}]):
        awaited = sorted(study.roster.sites.keys() - {a.site for a in answers})
        wait = f" If a file will still come from {listed(awaited)}, wait for it." if awaited else ""
        raise InputError(
            f"the pooled sites' counts are sealed, and there is no tally from "
            f"{listed(sorted(idle))}. Have each keeper tally these same files (`fedcredal keeper "
            f"tally`), and give the tallies with them.{wait} {if_a_keeper_is_lost(kind)}"
        )
    found: list[Sum] = []
    for key, latest in {tally.keeper: tally for tally in tallies}.items():
        # A later tally repeats the sums of an earlier one.
        sums = {added.total: added for t in tallies if t.keeper == key for added in t.sums}.values()
        marks = [mark for added in sums for mark in added.sites.values()]
        if absent := sorted(sealed[mark].site for mark in sealed.keys() - marks):
            raise DocumentError(
                f"the tally of keeper {names[key]!r} lacks {listed(absent)}. Have it tally all the "
                "files again with --anyway, which keeps its earlier sums and adds a draw of noise. "
                f"{if_a_keeper_is_lost(kind)}",
                latest,
            )
        if len(marks) > len(sealed):
            raise InputError(f"keeper {names[key]!r} has put a site in two sums, which none may do")
        found += sums
    return found


def _check_not_split(tallies: Sequence[Tally], kind: str) -> None:
    """No choice of files fits two sums that share one file, and differ in another site's."""
    pairs = (pair for a, b in combinations(tallies, 2) for pair in product(a.sums, b.sums))
    for one, other in ((a.sites, b.sites) for a, b in pairs):
        differing = sorted(site for site in one if other.get(site, one[site]) != one[site])
        if differing and one.items() & other.items():
            raise InputError(
                f"the keepers have tallied different files of {listed(differing)}. No tally can "
                f"be undone, so {starting_again(kind)}"
            )


def _problem_with(tally: Tally, study: Study, sealed: Mapping[str, D], kind: str) -> str | None:
    if tally.keeper not in study.roster.keepers:
        return "cannot be used, since that is not a keeper of this study. Leave it out"
    for added in tally.sums:
        if strangers := [site for site, mark in added.sites.items() if mark not in sealed]:
            return f"holds an answer of {listed(strangers)} that is not here. {restoring(kind)}"
        held = {mark: sealed[mark] for mark in added.sites.values()}
        if len(by_pool(held)) > 1 or (added.shape, added.epsilon) != terms_of(held.values()):
            return (
                "states other cells or another epsilon than its sites' files ask for. Have it "
                "tally them again"
            )
    return None


def _added(study: Study, pool: Mapping[str, D], every_sum: Sequence[Sum]) -> Batch[D]:
    sums = [added for added in every_sum if next(iter(added.sites.values())) in pool]
    names = {study.roster.member_name(answer.site) for answer in pool.values()}
    if len(names) > 1:
        raise InputError(
            f"sites that were sealed for one pool are now in {listed(sorted(names))}. Put them "
            "back in one pool"
        )
    (_, cells), _ = terms_of(pool.values())
    counts = Sharing().signed(Sharing().added((added.table for added in sums), cells))
    epsilons = [added.epsilon for added in sums for _ in range(added.shape[1] // cells)]
    headings = tuple(answer.with_shares(()) for answer in pool.values())
    batch = Batch(headings, counts, tuple(sorted(epsilons)))
    rows = sum(heading.rows * heading.sealed_weight for heading in headings)
    most = rows + _MOST_DEVIATIONS * (batch.variance**0.5 + 1)
    if np.abs(counts.astype(float)).max() > most:
        raise InputError(
            f"the tallies do not add up to counts for the pool {names.pop()!r}: a keeper's tally "
            "or a site's shares are wrong. Have each keeper tally again. If that changes nothing, "
            f"{starting_again(headings[0].kind)}"
        )
    return batch
