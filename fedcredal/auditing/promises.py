"""Which of an audit's rows a predictor's promise is about, and how they must be weighted."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedcredal.server.members import Member
from fedcredal.server.miss_law import MissLaw, miss_law
from fedcredal.server.predictor import Predictor
from fedcredal.site.person_weights import even_weights
from fedcredal.types import Floats, Ints

# A pool can be judged if the sites that have no rows in the audit hold at most this part of it.
MOST_ABSENT = 0.2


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
        names = set(self.names)
        if self.site is None:
            return {k: float(len(self.members[k].sites) == 1) for k in self.present}
        return {k: share_at(self.members[k], names) for k in self.present}

    def holds_for(self, member: int) -> bool:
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
            own = np.flatnonzero(self.member_of_site == k)
            wanted = np.array([rows[self.names[site]] for site in own])
            factors[own] = wanted / wanted.sum() * totals[own].sum() / totals[own]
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
        return {name: own for name, own in zip(self.names, rows, strict=True) if name in sites}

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


def share_at(member: Member, sites: Container[str]) -> float:
    """The part of a member's calibration rows that is at these sites."""
    return sum(release.rows for release in member.releases if release.site in sites) / member.rows
