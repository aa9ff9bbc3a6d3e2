"""A predictor's life with seeded noise: a fresh calibration, and then a recheck every quarter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import fedcredal as fc
from fedcredal.experiments.engine.in_process import answered
from fedcredal.experiments.engine.seeded import SeededNoise
from fedcredal.keeping.batches import apart, batches_of
from fedcredal.monitoring.rechecking import RecheckQuestion
from fedcredal.monitoring.verdicts import monitoring_of
from fedcredal.server.aggregation import hull_of
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.sample import Sample


def calibrated(study, tables, generator):
    """`tables` has each site's keys for `checked_rows`."""
    noise = SeededNoise(generator)
    asked = [
        (ReleaseQuestion(study=study).at(site), checked_rows(study, **keys).sample(study), noise)
        for site, keys in tables.items()
    ]
    return hull_of(study, answered(asked, generator))


def rechecked(predictor, cohort, tables, generator, epsilon=1.0, labelled=True):
    """One cohort's batches. In place of a table, a site may have a Sample of its rows' cells."""
    noise, asked = SeededNoise(generator), []
    first = RecheckQuestion.of(predictor, epsilon, labelled)
    for site, own in tables.items():
        query = first.at(site, f"Q{cohort}")
        sample = own if isinstance(own, Sample) else query.sample(checked_rows(query.study, **own))
        asked.append((query, sample, noise))
    return batches_of(predictor.study, *apart(answered(asked, generator)))


def first_alarm(predictor, batches):
    """The quarter, or infinity."""
    verdicts = monitoring_of(predictor, batches).verdicts
    return min((int(v.cohort[1:]) for v in verdicts if v.short), default=np.inf)


@dataclass(frozen=True)
class Unchanged:
    """Sites at which nothing changes. `table(generator, k, n)` draws n rows of the k-th.

    Each quarter has the sum of `later` rows, which come from the sites in those proportions.
    """

    study: fc.Study
    sizes: list[int]
    later: list[int]
    table: Callable

    def first_alarm(self, generator, quarters=20):
        def tables(sizes):
            return {f"s{k}": self.table(generator, k, n) for k, n in enumerate(sizes) if n}

        study = self.study.replace(sites={f"s{k}": n for k, n in enumerate(self.sizes)})
        predictor, batches = calibrated(study, tables(self.sizes), generator), []
        for quarter in range(1, quarters + 1):
            sizes = generator.multinomial(sum(self.later), np.divide(self.later, sum(self.later)))
            batches += rechecked(predictor, quarter, tables(sizes), generator)
        return first_alarm(predictor, batches)
