"""Sites as fixed populations of rows, and the random draws of calibration and test rows."""

from dataclasses import dataclass

import numpy as np

from fedcredal.types import Ints

CALIBRATION_SHARE = 0.75
# To calibrate on more than this share of a site's rows, they are drawn with replacement.
_MOST_SHARE = 0.9
# More test rows than this take time and add little: repeats are what narrow an interval.
_MOST_TEST_ROWS = 5_000


@dataclass(frozen=True, eq=False)
class SimulatedSite:
    """A site's units, which are rows or people, and how many of them it calibrates on.

    Unit k owns `counts[k]` entries of `members`, from `starts[k]` on. They index the table.
    """

    name: str
    members: Ints
    starts: Ints
    counts: Ints
    rows: int
    pool: str | None = None

    @property
    def resampled(self) -> bool:
        return self.rows > _MOST_SHARE * len(self.starts)

    def draw(self, generator: np.random.Generator) -> tuple[Ints, Ints]:
        """Calibration and test rows, one for each unit drawn, and exchangeable with each other."""
        units = len(self.starts)
        if self.resampled:
            test = generator.choice(units, min(units, _MOST_TEST_ROWS), replace=False)
            drawn = np.append(generator.integers(units, size=self.rows), test)
        else:
            drawn = generator.choice(units, min(units, self.rows + _MOST_TEST_ROWS), replace=False)
        if len(self.members) > units:
            drawn = self.starts[drawn] + generator.integers(self.counts[drawn])
        return self.members[drawn[: self.rows]], self.members[drawn[self.rows :]]


def drawn_rows(sites: list[SimulatedSite], seed: int, repeat: int) -> tuple[list[Ints], list[Ints]]:
    """Each site's calibration rows and test rows. Every method and budget gets the same ones."""
    generator = np.random.default_rng([seed, 1, repeat])
    pairs = [site.draw(generator) for site in sites]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def noise_source(seed: int, repeat: int) -> np.random.Generator:
    """The randomness of one repeat's releases, independent of its rows."""
    return np.random.default_rng([seed, 2, repeat])
