"""An audit's rows, tallied by class, group, site and pool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import floor
from typing import Any

import numpy as np

from fedcredal.auditing.observed import Observed, observed_in
from fedcredal.auditing.promises import Promises
from fedcredal.auditing.results import Figure
from fedcredal.inputs.names import name_of
from fedcredal.server.miss_law import MissLaw
from fedcredal.site.rows import SiteRows
from fedcredal.study.study import Study
from fedcredal.tasks.task import Outcomes
from fedcredal.types import Bools, Floats, Ints

_BY_CLASS = ("class", "class and group")


@dataclass(frozen=True)
class Line:
    """One figure of an audit, before it is tested. It has a `law` if it is promised."""

    by: str | None
    group: str | None
    observed: Observed
    alpha: float
    law: MissLaw | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    precision: float | None = None

    def figure(self, significance: float) -> Figure:
        observed, trials = self.observed, round(self.observed.surely)
        p = (
            self.law.p_value(floor(trials * (1 - observed.coverage) + 1e-6), trials)
            if self.law
            else None
        )
        by_outcome = (self.by or "").removeprefix("site, ").removeprefix("pool, ") in _BY_CLASS
        return Figure(
            by=self.by,
            group=self.group,
            rows=observed.rows,
            coverage=observed.coverage,
            row_coverage=observed.row_coverage,
            interval=observed.interval(),
            mean_size=None if np.isnan(observed.mean_size) else observed.mean_size,
            promised=p is not None,
            p_value=p,
            low=p is not None and p <= significance,
            target=round(1 - self.alpha, 12),
            flagged=None if by_outcome or np.isnan(observed.flagged) else observed.flagged,
            sensitivity=None if by_outcome else self.sensitivity,
            specificity=None if by_outcome else self.specificity,
            precision=None if by_outcome else self.precision,
        )


@dataclass(frozen=True, eq=False)
class Breakdown:
    """An audit's rows and outcomes, ready to be counted by any column.

    `levels` has the miss rate of each stratum, or the one miss rate.
    """

    study: Study
    rows: SiteRows
    outcomes: Outcomes
    promises: Promises
    levels: list[float]

    def overall(self) -> Line:
        """The line for all the rows. It is promised only if every row has the same promise."""
        everyone = np.zeros(len(self.rows), dtype=np.int64)
        [line] = self.by(None, [None], everyone, self.promises.as_promised)
        strata = self.rows.strata(self.study)[~np.isnan(self.outcomes.covered)]
        if strata.min() < 0 or len(set(self.levels)) > 1:
            return line
        share, listed = len(strata) / len(self.rows), self.study.strata.listed
        if self.study.strata.divided:  # These rows may all be of one stratum.
            share = min(share, sum(listed[k].share for k in np.unique(strata)))
        return replace(line, law=self.promises.widest_law(self.levels[0], share))

    def by(
        self,
        by: str | None,
        names: Sequence[str | None],
        places: Ints,
        weights: Floats | None = None,
    ) -> list[Line]:
        """A descriptive line for each name that has rows."""
        weights = self.promises.weights if weights is None else weights

        def among(chosen: Bools | bool, outcomes: Any = self.outcomes) -> dict[int, Observed]:
            return observed_in(outcomes, weights, self.rows.people, np.where(chosen, places, -1))

        labels: Any = self.rows.labels
        listed = self.study.task.flagged_classes
        _, sizes, flagged = self.outcomes
        ill, well, alerted = {}, {}, {}
        if listed is not None and flagged is not None:
            cases = listed[labels]
            ill, well, alerted = among(cases), among(~cases), among(flagged, (cases, sizes, None))
        return [
            Line(
                *(by, names[k], observed, self.levels[0]),
                sensitivity=ill[k].flagged if k in ill else None,
                specificity=1 - well[k].flagged if k in well else None,
                precision=alerted[k].coverage if k in alerted else None,
            )
            for k, observed in among(True).items()
        ]

    def classes_and_groups(self) -> Iterator[Line]:
        study, promises = self.study, self.promises
        kinds: list[tuple[str, Any, Any]] = [("class", study.task.classes, self.rows.labels)]
        kinds.append(("group", study.groups, self.rows.groups))
        if study.strata.classes and study.strata.groups:
            kinds.append((study.strata.noun, study.strata.names, self.rows.strata(study)))
        for by, names, places in kinds:
            promised = {}
            if study.strata.noun == by and promises.holds_overall:
                promised = {own.name: k for k, own in enumerate(study.strata.listed)}
            for line in (
                self.by(by, list(map(name_of, names)), places, promises.as_promised)
                if names
                else ()
            ):
                if (k := promised.get(line.group or "")) is not None:
                    alpha, share = self.levels[k], self._share(k, line.observed, len(self.rows))
                    law = promises.widest_law(alpha, share)
                    line = replace(line, alpha=alpha, law=law)
                yield line

    def sites_and_pools(self) -> Iterator[Line]:
        promises = self.promises
        if promises.site is None:
            return
        places = promises.member_of_site[promises.site]
        pooled = np.array([*(member.pooled for member in promises.members), False])[places]
        names = [member.name for member in promises.members]
        kinds = {
            ("pool" if m.pooled else "site", m.name): k for k, m in enumerate(promises.members)
        }
        pools = self.by("pool", names, np.where(pooled, places, -1), promises.as_promised)
        for line in (*self.by("site", promises.names, promises.site), *pools):
            k = kinds.get((line.by or "", line.group or ""))
            promised = k is not None and not self.study.strata.noun and promises.holds_for(k)
            yield (
                replace(
                    line, law=promises.law(k or 0, line.alpha, self.study.strata.labelled or 1.0)
                )
                if promised
                else line
            )

    def strata_of_members(self) -> Iterator[Line]:
        promises, strata = self.promises, self.rows.strata(self.study)
        if promises.site is None or not self.study.strata.noun or len(promises.present) < 2:
            return
        places, count = promises.member_of_site[promises.site], len(self.levels)
        cells = np.where((places >= 0) & (strata >= 0), places * count + strata, -1)
        sizes = np.bincount(places + 1)[1:]
        for cell, observed in observed_in(
            self.outcomes, promises.as_promised, self.rows.people, cells
        ).items():
            k, stratum = divmod(cell, count)
            member, alpha = promises.members[k], self.levels[stratum]
            share = self._share(stratum, observed, sizes[k])
            law = promises.law(k, alpha, share) if promises.holds_for(k) else None
            by = f"{'pool' if member.pooled else 'site'}, {self.study.strata.noun}"
            yield Line(
                by, f"{member.name}, {self.study.strata.listed[stratum].name}", observed, alpha, law
            )

    def _share(self, stratum: int, observed: Observed, rows: int) -> float:
        """Of the calibration rows. An audit may hold far more cases than they did."""
        return min(observed.rows / rows, self.study.strata.listed[stratum].share)
