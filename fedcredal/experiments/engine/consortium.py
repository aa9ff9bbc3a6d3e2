"""Sites as fixed populations of rows, and the random draws of calibration and test rows."""

from dataclasses import dataclass

import numpy as np

from fedcredal.site.person_weights import picked
from fedcredal.types import Floats, Ints

CALIBRATION_SHARE = 0.75
# To calibrate on more than this share of a site's rows, they are drawn with replacement.
_MOST_SHARE = 0.9
# More test rows than this take time and add little: repeats are what narrow an interval.
_MOST_TEST_ROWS = 5_000


@dataclass(frozen=True, eq=False)
class SimulatedSite:
    """A site's units, which are rows or people, and how many of them it calibrates on.

    Unit k owns `counts[k]` entries of `members`, from `starts[k]` on. They index the table.
    `chances` has, for each row of the table, its chance of standing for its person.
    """

    name: str
    members: Ints
    starts: Ints
    counts: Ints
    rows: int
    pool: str | None = None
    chances: Floats | None = None

    @property
    def resampled(self) -> bool:
        return self.rows > _MOST_SHARE * len(self.starts)

    def draw(self, generator: np.random.Generator) -> tuple[Ints, Ints]:
        """Calibration and test rows, one for each unit drawn, and exchangeable with each other.

        If a person drew a class that they do not have, their row is counted in no stratum. It is
        marked by a negative index, from the table's end.
        """
        units = len(self.starts)
        if self.resampled:
            test = generator.choice(units, min(units, _MOST_TEST_ROWS), replace=False)
            drawn = np.append(generator.integers(units, size=self.rows), test)
        else:
            drawn = generator.choice(units, min(units, self.rows + _MOST_TEST_ROWS), replace=False)
        if self.chances is not None:
            rows, people = self._rows_of(drawn)
            totals, draws = np.bincount(people, self.chances[rows]), generator.random(len(drawn))
            rows = rows[picked(people, self.chances[rows] / totals[people], draws)]
            rows[generator.random(len(drawn)) >= totals] -= len(self.chances)
            return rows[: self.rows], rows[self.rows :]
        if len(self.members) > units:
            drawn = self.starts[drawn] + generator.integers(self.counts[drawn])
        return self.members[drawn[: self.rows]], self.members[drawn[self.rows :]]

    def whole(self, drawn: Ints) -> tuple[Ints, Ints]:
        """All the rows of the people whom these rows stand for, and whose each is."""
        assert self.chances is not None
        units = np.zeros(len(self.chances), dtype=np.int64)
        units[self.members] = np.repeat(np.arange(len(self.starts)), self.counts)
        return self._rows_of(units[drawn])

    def _rows_of(self, units: Ints) -> tuple[Ints, Ints]:
        counts = self.counts[units]
        people = np.repeat(np.arange(len(units)), counts)
        offsets = self.starts[units] - (np.cumsum(counts) - counts)
        return self.members[np.arange(len(people)) + offsets[people]], people


def drawn_rows(sites: list[SimulatedSite], seed: int, repeat: int) -> tuple[list[Ints], list[Ints]]:
    """Each site's calibration rows and test rows. Every method and budget gets the same ones."""
    generator = np.random.default_rng([seed, 1, repeat])
    pairs = [site.draw(generator) for site in sites]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def noise_source(seed: int, repeat: int) -> np.random.Generator:
    """The randomness of one repeat's releases, independent of its rows."""
    return np.random.default_rng([seed, 2, repeat])
