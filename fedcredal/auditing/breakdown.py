"""An audit's rows, tallied by class, group, site and pool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import floor
from typing import Any

import numpy as np

from fedcredal.auditing.counting import counted, sums, trials
from fedcredal.auditing.promises import Promises
from fedcredal.auditing.results import Figure
from fedcredal.inputs.names import name_of
from fedcredal.server.miss_law import MissLaw
from fedcredal.server.scorecard import MISSED, Scorecard
from fedcredal.site.rows import SiteRows
from fedcredal.study.study import Study
from fedcredal.tasks.task import Outcomes
from fedcredal.types import Bools, Floats, Ints

_ALERT_RATES = ("flagged", "sensitivity", "specificity", "precision")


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
        names = [own.name or None for own in strata.listed]
        return {
            k: line.held_to(
                self.levels[k],
                self.promises.widest_law(self.levels[k], self._share(k, line, len(self.rows))),
            )
            for k, line in self.by(strata.noun, names, self.places).items()
        }

    def classes_and_groups(self) -> Iterator[Line]:
        study = self.study
        promised = {(own.figure.by, own.figure.group): own for own in self.strata().values()}
        kinds: list[tuple[str, Any, Any]] = [("class", study.task.classes, self.rows.labels)]
        if study.task.abstains:  # Its promises are about answers, and not about labels.
            answers = study.strata.names if study.strata.noun == "class" else ()
            kinds = [("class", answers, self.places)]
        kinds.append(("group", study.groups, self.rows.groups))
        if study.strata.classes and study.strata.groups:
            kinds.append((study.strata.noun, study.strata.names, self.places))
        for by, names, places in kinds:
            for line in self.by(by, list(map(name_of, names)), places).values() if names else ():
                own = promised.get((by, line.figure.group), line)
                own = replace(own, figure=replace(own.figure, decided=line.figure.decided))
                yield own if self.promises.holds_overall else replace(own, law=None)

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
        places, own = promises.member_of_site[promises.site], self.places
        cells = np.where((places >= 0) & (own >= 0), places * len(strata) + own, -1)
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
        """Of the calibration rows. An audit may hold far more cases than they did."""
        return min(line.figure.rows / rows, self.study.strata.listed[stratum].share)


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
