"""The mechanisms as OpenDP measurements, for composing with other OpenDP releases."""

from math import exp
from typing import Any, Protocol

import numpy as np
from opendp import domains, measurements, measures, metrics, mod

from fedcredal.privacy.noise import Noise, OpenDPNoise


class Mechanism(Protocol):
    """(epsilon, delta)-private when one row is replaced."""

    @property
    def epsilon(self) -> float: ...

    @property
    def delta(self) -> float: ...

    def __call__(self, rows: Any, noise: Noise, /) -> Any: ...


def as_measurement(mechanism: Mechanism, rows: int, columns: int = 1) -> Any:
    """A measurement on `rows` rows of `columns` numbers, given as one flat vector.

    Its map takes the number of entries that differ, each taken to be in a row of its own, to
    (epsilon, delta) by group privacy. OpenDP does not check that map: docs/proofs/ladder.md does.
    """

    def run(values: list[float]) -> Any:
        table = np.reshape(values, (rows, columns) if columns > 1 else rows)
        return mechanism(table, OpenDPNoise())

    def privacy_map(changed: int) -> tuple[float, float]:
        epsilon = changed * mechanism.epsilon
        growth = changed * exp(min(epsilon - mechanism.epsilon, 700))
        return epsilon, min(growth * mechanism.delta, 1.0)

    mod.enable_features("contrib", "honest-but-curious")
    return measurements.make_user_measurement(
        domains.vector_domain(domains.atom_domain(T=float, nan=False), size=rows * columns),
        metrics.hamming_distance(),
        measures.approximate(measures.max_divergence()),
        run,
        privacy_map,
    )
