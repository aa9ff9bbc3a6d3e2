"""A predictor as it is stored."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from fedcredal.errors import InputError
from fedcredal.inputs.values import Name, NoisyCount, Value
from fedcredal.keeping.batches import Batch
from fedcredal.schemes.steps import Steps
from fedcredal.server.bounds import Bound
from fedcredal.study.documents import Document
from fedcredal.study.release import Release
from fedcredal.study.study import Study


class Summed(Value):
    """The noisy counts that the keepers' tallies gave for some sites, and each draw's epsilon."""

    sites: Annotated[tuple[Name, ...], Field(min_length=1)]
    epsilons: tuple[Annotated[float, Field(gt=0)], ...]
    counts: tuple[tuple[NoisyCount, ...], ...]

    @classmethod
    def of(cls, batch: Batch[Release]) -> "Summed":
        sites = [release.site for release in batch.documents]
        return cls(sites=sites, epsilons=batch.epsilons, counts=batch.counts.tolist())


class PredictorFile(Document):
    """Pools' contours are stored, so that no later change to margins moves a prediction."""

    kind: ClassVar[str] = "predictor"

    study: Annotated[Study, BeforeValidator(lambda s: Study.received(s) if type(s) is dict else s)]
    missing: tuple[Name, ...]
    keeps_likeliest: bool
    bounds: tuple[Bound, ...]
    pools: dict[Name, tuple[Steps, ...]] = Field(default_factory=dict)
    sums: tuple[Summed, ...] = ()
    releases: tuple[Release, ...]

    @property
    def batches(self) -> tuple[Batch[Release], ...]:
        sealed = {release.site: release for release in self.releases if release.sealed}
        if sorted(site for own in self.sums for site in own.sites) != sorted(sealed):
            raise InputError("the predictor's sums are not those of its sealed releases")
        return tuple(
            Batch(tuple(sealed[site] for site in own.sites), np.array(own.counts), own.epsilons)
            for own in self.sums
        )
