"""An audit's rows: which ones a promise is about, and their counts by class, group and member."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import floor
from typing import Any

import numpy as np

from fedcredal.assess.findings import Figure
from fedcredal.data.names import name_of
from fedcredal.server.members import Member
from fedcredal.server.predictor import Predictor
from fedcredal.server.scorecard import (
    CELLS,
    COVERED,
    MISSED,
    NOT_FLAGGED,
    UNDETERMINED,
    MissLaw,
    Scorecard,
    miss_law,
)
from fedcredal.site.rows import SiteRows, even_weights
from fedcredal.study.study import Study
from fedcredal.study.tasks.task import Outcomes
from fedcredal.types import Bools, Floats, Ints

# A pool can be judged if the sites that have no rows in the audit hold at most this part of it.
MOST_ABSENT = 0.2

_ALERT_RATES = ("flagged", "sensitivity", "specificity", "precision")


def sums(places: Ints, size: int, values: Any = None) -> Any:
    """The sum of the values, or the number of rows, at each place. Place -1 is left out."""
    return np.bincount(places + 1, values, size + 1)[1:]


def counted(
    hits: Any, places: Ints, size: int, weights: Any = None, cases: Any = None, maybe: Any = None
) -> Scorecard:
    """A scorecard for each place, from how far each row is covered or whether it is flagged.

    An alert's `cases` are counted apart from its other rows. A row that is no hit, but `maybe` is
    one, is undetermined. Place -1 is left out.
    """
    cells: Any = np.int8(CELLS) if cases is None else CELLS + np.int8(NOT_FLAGGED) * ~cases
    if hits.dtype == bool:
        cell = hits if maybe is None else np.where(hits, COVERED, UNDETERMINED * maybe)
        counts = np.bincount(places * CELLS + (cells + cell), weights, (size + 1) * CELLS)
    else:  # A row that is partly covered is split between two cells.
        cells, whole = places * CELLS + cells, 1.0 if weights is None else weights
        counts = np.bincount(cells + COVERED, whole * hits, (size + 1) * CELLS)
        counts += np.bincount(cells + MISSED, whole * (1 - hits), len(counts))
    return Scorecard.of(*counts.reshape(-1, CELLS)[1:].T)


def trials(places: Ints, size: int, weights: Floats, people: Ints | None) -> tuple[Floats, Floats]:
    """How many independent rows those at each place are worth. A person's rows count as one.

    The second figure holds even if every miss is in the rows that weigh the most.
    """
    if people is not None:
        pairs, pair = np.unique(people * (size + 1) + places + 1, return_inverse=True)
        places, weights = pairs % (size + 1) - 1, np.bincount(pair, weights).astype(float)
    totals, heaviest = sums(places, size, weights), np.zeros(size + 1)
    np.maximum.at(heaviest, places, weights)
    with np.errstate(invalid="ignore"):
        return totals**2 / sums(places, size, weights**2), totals / heaviest[:-1]


@dataclass(frozen=True, eq=False)
class Promises:
    """What a predictor promises about an audit's rows.

    `site` is each row's position in `names`, or None if the rows do not say where they are from.
    `members` are those whose rule is audited, and `weights` makes each person count once in
    each class. `people` is each row's person, if they are the unit.
    """

    predictor: Predictor
    members: list[Member]
    names: list[str]
    site: Ints | None
    weights: Floats
    people: Ints | None = None

    @cached_property
    def member_of_site(self) -> Ints:
        places = {site: k for k, member in enumerate(self.members) for site in member.sites}
        return np.array([places.get(name, -1) for name in self.names], dtype=np.int64)

    @cached_property
    def present(self) -> list[int]:
        if self.site is None:
            return list(range(len(self.members)))
        return np.unique(self.member_of_site[self.member_of_site >= 0]).tolist()

    @cached_property
    def shares_seen(self) -> dict[int, float]:
        """The part of each member's calibration rows that is at sites with rows in the audit."""
        names, members = set(self.names), {k: self.members[k] for k in self.present}
        if self.site is None:
            return {k: float(len(member.sites) == 1) for k, member in members.items()}
        return {
            k: sum(r.rows for r in member.releases if r.site in names) / member.rows
            for k, member in members.items()
        }

    def holds_for(self, member: int) -> bool:
        """Whether enough of a member's sites are in the audit to judge its promise."""
        return self.shares_seen.get(member, 0.0) >= 1 - MOST_ABSENT

    @property
    def holds_overall(self) -> bool:
        return all(map(self.holds_for, self.present))

    @cached_property
    def as_promised(self) -> Floats:
        """Weights under which each pool's sites count in proportion to their calibration rows."""
        if self.site is None:
            return self.weights
        units = None if self.people is None else even_weights(self.people)
        totals, factors = np.bincount(self.site, units), np.ones(len(self.names))
        rows = {release.site: release.rows for release in self.predictor.releases}
        for k in (k for k in self.present if self.members[k].pooled and self.holds_for(k)):
            sites = np.flatnonzero(self.member_of_site == k)
            wanted = np.array([rows[self.names[site]] for site in sites])
            factors[sites] = wanted / wanted.sum() * totals[sites].sum() / totals[sites]
        return self.weights * factors[self.site]

    def rows_of_sites(self, only: str | None) -> dict[str, Ints | None]:
        """The rows of each site that may be among them; None for all the rows."""
        sites = {
            s for member in self.members for s in member.sites if only in (None, s, member.name)
        }
        if self.site is None:
            return dict.fromkeys(sites)
        rows = np.split(
            np.argsort(self.site, kind="stable"), np.cumsum(np.bincount(self.site))[:-1]
        )
        return {
            name: places for name, places in zip(self.names, rows, strict=True) if name in sites
        }

    def law(self, member: int, alpha: float, share: float = 1.0) -> MissLaw:
        """The law of a member's misses, in a stratum that has this `share` of the rows.

        If a pool's absent sites were never missed, the others could miss more. This allows for
        that.
        """
        seen = self.shares_seen[member] if self.holds_for(member) else 1.0
        return miss_law(self.predictor.study, self.members[member], alpha, share).magnified(
            alpha / seen
        )

    def widest_law(self, alpha: float, share: float = 1.0) -> MissLaw:
        """A law for the misses among all the rows, which varies as much as any member's."""
        present = self.present or list(range(len(self.members)))
        pools = [k for k in present if self.members[k].pooled]
        smallest = min(present, key=lambda k: self.members[k].rows)
        laws = [self.law(k, alpha, share) for k in (smallest, *pools)]
        widest = min(laws, key=lambda law: sum(law.beta()))
        return MissLaw(max(law.alpha for law in laws), widest.rows, widest.noise)


@dataclass(frozen=True)
class Line:
    """A figure before it is tested. It has a `law` if it is promised.

    Its `card` adds up to the `cases` that its rows are surely worth.
    """

    figure: Figure
    card: Scorecard
    cases: int
    law: MissLaw | None = None

    @property
    def misses(self) -> int:
        """Undetermined rows are not among them."""
        return floor(self.card.totals[MISSED] + 1e-6)

    def held_to(self, alpha: float, law: MissLaw | None) -> "Line":
        return replace(self, figure=replace(self.figure, target=round(1 - alpha, 12)), law=law)

    def tested(self, significance: float) -> Figure:
        if self.law is None:
            return self.figure
        p = self.law.p_value(self.misses, self.cases)
        return replace(self.figure, promised=True, p_value=p, low=p <= significance)


@dataclass(frozen=True, eq=False)
class Breakdown:
    """An audit's rows and outcomes, ready to be counted by any column.

    `levels` has the miss rate of each stratum, or the one miss rate. `maybe` marks the censored
    rows whose intervals hold some of the times that they may have.
    """

    study: Study
    rows: SiteRows
    outcomes: Outcomes
    promises: Promises
    levels: list[float]
    maybe: Bools | None = None

    @cached_property
    def places(self) -> Ints:
        """Each row's stratum, or -1."""
        return self.outcomes.strata_or(self.rows.strata(self.study))

    def overall(self) -> Line:
        """The line for all the rows. It is promised only if every row has the same promise."""
        line = self.by(None, [None], np.zeros(len(self.rows), dtype=np.int64))[0]
        strata = self.places[~np.isnan(self.outcomes.covered)]
        if strata.min() < 0 or len(set(self.levels)) > 1:
            return line
        share, listed = len(strata) / len(self.rows), self.study.strata.listed
        if self.study.strata.divided:  # These rows may all be of one stratum.
            share = min(share, sum(listed[k].share for k in np.unique(strata)))
        return replace(line, law=self.promises.widest_law(self.levels[0], share))

    def by(
        self, by: str | None, names: Sequence[Any], places: Ints, weights: Floats | None = None
    ) -> dict[int, Line]:
        """A descriptive line for each place that has rows with something to cover.

        The `weights` are those of the promise, unless given. Rows that have none weigh equally.
        """
        outcomes, size, listed = self.outcomes, len(names), self.study.task.flagged_classes
        # An abstention is in no stratum, so a stratum's answers are a share of all the rows.
        asked = np.full(size, len(places)) if places is self.places else sums(places, size)
        places = np.where(np.isnan(outcomes.covered), -1, places)
        weights = self.promises.as_promised if weights is None else weights
        weights = np.where(sums(places, size, weights)[places] > 0, weights, 1.0)
        rows, totals = sums(places, size), sums(places, size, weights)
        worth, surely = trials(places, size, weights, self.rows.people)
        card = counted(outcomes.covered, places, size, weights, maybe=self.maybe)
        plain = counted(outcomes.covered, places, size, maybe=self.maybe)
        sizes, rates = sums(places, size, weights * outcomes.size), {}
        if listed is not None and by not in ("class", "class and group"):
            labels: Any = self.rows.labels
            alerts = counted(outcomes.flagged, places, size, weights, listed[labels])
            rates = {name: alerts.shares(name) for name in _ALERT_RATES}
        if self.study.task.abstains:
            rates = {"decided": rows / np.maximum(asked, 1)}

        def line(k: int) -> Line:
            coverage = Scorecard.of(*card.counts[k] * (worth[k] / totals[k])).rate("coverage")
            figure = Figure(
                by=by,
                group=names[k],
                rows=int(rows[k]),
                coverage=coverage.value,
                row_coverage=plain[k].rate("coverage").value,
                interval=coverage[1:],
                mean_size=_known(sizes[k] / totals[k]),
                promised=False,
                p_value=None,
                low=False,
                target=round(1 - self.levels[0], 12),
                **{name: _known(rate[k]) for name, rate in rates.items()},
            )
            cases = round(surely[k])
            return Line(figure, Scorecard.of(*card.counts[k] * (cases / totals[k])), cases)

        return {k: line(k) for k in np.flatnonzero(rows).tolist()}

    def strata(self) -> dict[int, Line]:
        """Each stratum's line, with the law that it has if it is promised."""
        strata = self.study.strata
        names = [stratum.name or None for stratum in strata.listed]
        return {
            k: line.held_to(
                self.levels[k],
                self.promises.widest_law(self.levels[k], self._share(k, line, len(self.rows))),
            )
            for k, line in self.by(strata.noun, names, self.places).items()
        }

    def classes_and_groups(self) -> Iterator[Line]:
        study = self.study
        promised = {(line.figure.by, line.figure.group): line for line in self.strata().values()}
        kinds: list[tuple[str, Any, Any]] = [("class", study.task.classes, self.rows.labels)]
        if study.task.abstains:  # Its promises are about answers, and not about labels.
            answers = study.strata.names if study.strata.noun == "class" else ()
            kinds = [("class", answers, self.places)]
        kinds.append(("group", study.groups, self.rows.groups))
        if study.strata.classes and study.strata.groups:
            kinds.append((study.strata.noun, study.strata.names, self.places))
        for by, names, places in kinds:
            for line in self.by(by, list(map(name_of, names)), places).values() if names else ():
                judged = promised.get((by, line.figure.group), line)
                judged = replace(judged, figure=replace(judged.figure, decided=line.figure.decided))
                yield judged if self.promises.holds_overall else replace(judged, law=None)

    def sites_and_pools(self) -> Iterator[Line]:
        promises, strata = self.promises, self.study.strata
        if promises.site is None:
            return
        places, members = promises.member_of_site[promises.site], promises.members
        sites = self.by("site", promises.names, promises.site, promises.weights)
        pooled = np.array([member.pooled for member in members])[places]
        pools = self.by("pool", [member.name for member in members], np.where(pooled, places, -1))
        owners = [*promises.member_of_site[list(sites)].tolist(), *pools]
        for k, line in zip(owners, [*sites.values(), *pools.values()], strict=True):
            whole = members[k].pooled == (line.figure.by == "pool")
            promised = whole and not strata.noun and promises.holds_for(k)
            share = line.figure.decided or strata.labelled or 1.0
            law = promises.law(k, self.levels[0], share) if promised else None
            yield replace(line, law=law)

    def strata_of_members(self) -> Iterator[Line]:
        promises, strata = self.promises, self.study.strata
        if promises.site is None or not strata.noun or len(promises.present) < 2:
            return
        places, row_strata = promises.member_of_site[promises.site], self.places
        cells = np.where((places >= 0) & (row_strata >= 0), places * len(strata) + row_strata, -1)
        names = [f"{m.name}, {stratum.name}" for m in promises.members for stratum in strata.listed]
        sizes = sums(places, len(promises.members))
        for cell, line in self.by(strata.noun, names, cells).items():
            k, stratum = divmod(cell, len(strata))
            alpha, share = self.levels[stratum], self._share(stratum, line, sizes[k])
            by = f"{'pool' if promises.members[k].pooled else 'site'}, {strata.noun}"
            law = promises.law(k, alpha, share) if promises.holds_for(k) else None
            decided = line.figure.decided and float(line.figure.rows / sizes[k])
            figure = replace(line.figure, by=by, decided=decided)
            yield replace(line, figure=figure).held_to(alpha, law)

    def _share(self, stratum: int, line: Line, rows: int) -> float:
        """A stratum's share of the calibration rows. An audit may hold far more cases."""
        return min(line.figure.rows / rows, self.study.strata.listed[stratum].share)


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
