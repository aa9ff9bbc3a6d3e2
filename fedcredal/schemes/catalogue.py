"""The table of schemes, and the one function that picks among them."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from fedcredal.schemes.band_counts import BandCounts, SealedBands
from fedcredal.schemes.bands import BandScheme
from fedcredal.schemes.cell_counts import CellCounts, SealedCells
from fedcredal.schemes.evalue import EValueScheme, LossTotal
from fedcredal.schemes.ladder import LadderScheme
from fedcredal.schemes.pool import PoolScheme
from fedcredal.schemes.prototype import Ball, PrototypeScheme
from fedcredal.schemes.scheme import Scheme
from fedcredal.schemes.steps import Steps
from fedcredal.schemes.strata import StrataScheme, StrataSteps
from fedcredal.stored.count_tree import TreeCounts

Body: TypeAlias = Annotated[
    Steps
    | StrataSteps
    | CellCounts
    | SealedCells
    | TreeCounts
    | LossTotal
    | Ball
    | BandCounts
    | SealedBands,
    Field(discriminator="kind"),
]
"""The part of a release that depends on the site's data."""

# A study gets the first scheme whose key it sets.
SCHEMES: dict[str, type[Scheme]] = {
    "tails": BandScheme,
    "radius": PrototypeScheme,
    "contour": EValueScheme,
    "pooled": PoolScheme,
    "strata": StrataScheme,
    "alpha": LadderScheme,
}


def scheme_type(keys: Mapping[str, Any]) -> type[Scheme]:
    return next(scheme for key, scheme in SCHEMES.items() if keys.get(key))
