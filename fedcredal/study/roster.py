"""Who takes part: alone or in a pool, with how many rows, and at what epsilon."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from fedcredal.data.names import listed
from fedcredal.errors import InputError
from fedcredal.study.schemes.scheme import Size

EVERYONE = "all sites"
"""The name of the one pool under `guarantee = "pooled"`."""
ONE_POOL: Mapping[str, object] = {"guarantee": "pooled", "levels": None, "pools": None}
"""The changes that put a study's sites in that pool."""


@dataclass(frozen=True)
class Roster:
    """A study's sites and pools, with their public sizes and budgets.

    `sites` is empty if anyone may take part. `epsilon` is None if the study is not private.

    `open_pool` takes any site that no other pool names. `keepers` are the public keys of those
    who add the pools' noise.
    """

    sites: Mapping[str, int | None]
    pools: Mapping[str, tuple[str, ...]]
    site_epsilon: Mapping[str, float]
    epsilon: float | None
    open_pool: str | None
    keepers: tuple[str, ...] = ()

    KEYS: ClassVar = frozenset({"sites", "pools", "site_epsilon", "surveyed"})
    """Changing these keys of a study voids nobody's release."""

    def __post_init__(self) -> None:
        pooled = Counter(site for sites in self.pools.values() for site in sites)
        problems = {
            "`pools` name sites that `sites` does not:": pooled.keys() - self.sites.keys(),
            "a site may be in one pool, once:": [site for site in pooled if pooled[site] > 1],
            "a pool cannot have a site's name:": (self.pools.keys() - {self.open_pool})
            & self.sites.keys(),
            "`site_epsilon` names sites that `sites` does not:": (
                self.site_epsilon.keys() - self.sites.keys()
            ),
        }
        for problem, names in problems.items():
            if names:
                raise InputError(f"{problem} {listed(sorted(names))}")

    def pool_of(self, site: str) -> str | None:
        return self._pool_of.get(site, self.open_pool)

    def member_name(self, site: str) -> str:
        """The name under which a site is covered: its pool's, or else its own."""
        return self.pool_of(site) or site

    def epsilon_at(self, site: str) -> float | None:
        return self.epsilon and self.site_epsilon.get(site, self.epsilon)

    def size(self, site: str, rows: int) -> Size:
        return Size(rows, self.epsilon_at(site))

    @cached_property
    def alone(self) -> dict[str, Size]:
        """The sites of a stated size that are in no pool."""
        stated = ((site, rows) for site, rows in self.sites.items() if not self.pool_of(site))
        return {site: self.size(site, rows) for site, rows in stated if rows}

    @cached_property
    def smallest(self) -> dict[str, Size]:
        """Of the sites in `alone`, the smallest at each epsilon."""
        falling = sorted(self.alone.items(), key=lambda site: -site[1].rows)
        return dict({size.epsilon: (site, size) for site, size in falling}.values())

    def pooled(self, sites: Collection[Size]) -> Size:
        """The size of a pool of these sites. Each keeper adds one draw, at their least epsilon."""
        sites = sites or [Size(0, self.epsilon)]
        if not self.keepers:
            return Size.of_pool(sites)
        least = min(site.epsilon or 0.0 for site in sites)
        return Size.of_draws(sum(site.rows for site in sites), [least] * len(self.keepers))

    def pool_size(self, pool: str, site: str | None = None, rows: int = 0) -> tuple[Size, bool]:
        """The pool's size if `site` has `rows` rows, and whether every site's size is known.

        A site of unknown size counts for its noise, and for no rows.
        """
        (total, epsilon, draws, _), unknown = self._totals[pool]
        if site is not None:
            stated = self.sites.get(site)
            total, unknown = total + rows - (stated or 0), unknown - (stated is None)
        return Size(total, epsilon, draws), unknown == 0

    @cached_property
    def _pool_of(self) -> dict[str, str]:
        return {site: pool for pool, sites in self.pools.items() for site in sites}

    @cached_property
    def _totals(self) -> dict[str, tuple[Size, int]]:
        totals = {}
        for pool, sites in self.pools.items():
            sizes = [self.size(site, self.sites[site] or 0) for site in sites]
            totals[pool] = self.pooled(sizes), sum(not size.rows for size in sizes)
        return totals
