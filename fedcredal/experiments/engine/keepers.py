"""Keepers in a simulation: the same sums and draws, with seeded noise and nothing to seal."""

from collections.abc import Iterable

import numpy as np

from fedcredal.experiments.engine.seeded import SeededNoise
from fedcredal.keeping.batches import Batch
from fedcredal.privacy.sharing import LeftToKeepers, Sharing
from fedcredal.site.question import D, Question
from fedcredal.site.sample import Sample
from fedcredal.study.site_document import Sealed


def answered(
    asked: Iterable[tuple[Question[D], Sample, SeededNoise]], generator: np.random.Generator
) -> tuple[list[D], list[Batch[D]]]:
    """The documents of the sites that add their own noise, and a batch for each other pool."""
    own, exact = [], dict[tuple[str, tuple[str, ...]], list[D]]()
    for query, sample, noise in asked:
        if query.keepers:
            pool = query.study.roster.pool_of(query.site) or ""
            made = query.mechanism(sample, LeftToKeepers(noise))
            exact.setdefault((pool, query.keepers), []).append(made)
        else:
            own.append(query.draw(sample, noise))
    return own, [_tallied(documents, *key, generator) for key, documents in exact.items()]


def _tallied(
    exact: list[D], pool: str, keepers: tuple[str, ...], generator: np.random.Generator
) -> Batch[D]:
    """The shares' masks would cancel, so each keeper in turn adds its draw to the counts."""
    sharing, noise = Sharing(), SeededNoise(generator.spawn(1)[0])
    tables = [np.asarray(document.count_table).astype(np.uint64) for document in exact]
    shape, epsilon = min(t.shape for t in tables), min(d.epsilon or 0.0 for d in exact)
    for _ in keepers:
        tables = [sharing.noisy_sum(tables, shape[1], epsilon, noise)]
    sealed = Sealed(identifier="0" * 32, pool=pool, shape=shape, keepers=keepers)
    headings = tuple(d.without_counts().model_copy(update={"sealed": sealed}) for d in exact)
    return Batch(headings, sharing.signed(tables[0]), (epsilon,) * len(keepers))
