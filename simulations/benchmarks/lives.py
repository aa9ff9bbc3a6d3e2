"""A predictor's life with seeded noise: a fresh calibration, and then a recheck every quarter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import fedcredal as fc
from fedcredal.assess.monitor import monitoring_of
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.experiments.calibrators import answered
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.server.aggregation import hull_of
from fedcredal.site.batches import apart, batches_of
from fedcredal.site.frames import checked_rows
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.rows import Sample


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


@dataclass(frozen=True)
class Drawn:
    """Sites that calibrated on so many `rows` each. Their rechecks' cells are drawn.

    Each quarter's volumes are `later`, give or take a share `swing`. Each site misses its share in
    `missed`, and a share `hidden` of all the rows are misses that censoring leaves undetermined.
    """

    later: list[int]
    missed: list[float]
    keepers: dict | None = None
    swing: float = 0.0
    hidden: float = 0.0
    rows: int = 1000

    def results(self, generator, lives, quarters=4):
        """What `monitor` says at the end of each life, at epsilon = 0.5."""
        sites, pooled = [f"s{k}" for k in range(len(self.later))], len(self.later) > 1
        rows, keys = self.rows, {"horizon": 2} if self.hidden else {}
        if pooled:
            keys |= {"guarantee": "pooled", "threshold_range": (0.6, 1), "keepers": self.keepers}
        study = fc.Study(score="absolute", epsilon=1, sites=dict.fromkeys(sites, rows), **keys)
        tables = {s: {"outputs": np.zeros(rows), "labels": generator.random(rows)} for s in sites}
        predictor = calibrated(study, tables, generator)
        for _ in range(lives):
            batches = []
            for quarter in range(1, quarters + 1):
                each = zip(sites, self.later, self.missed, strict=True)
                cells = {s: self._cells(generator, n, missed) for s, n, missed in each if n}
                batches += rechecked(predictor, quarter, cells, generator, epsilon=0.5)
            yield monitoring_of(predictor, batches)

    def _cells(self, generator, rows, missed):
        rows = round(rows * (1 + self.swing * generator.uniform(-1, 1)))
        counts = generator.multinomial(rows, [1 - missed, missed - self.hidden, self.hidden])
        return Sample(np.repeat([-1.0, 0.0, 1.0], counts))


def twice_missed(keepers):
    """Settings in which the promised mix misses 20%, so that an all-clear is false."""
    uneven, missed = [1000] * 3 + [200] * 3, [0.05] * 3 + [0.35] * 3
    return {
        "A lone site": Drawn([800], [0.2]),
        "A lone site, with most misses censored": Drawn([800], [0.2], hidden=0.12),
        "A pool whose small sites miss most": Drawn(uneven, missed),
        "The same with keepers": Drawn(uneven, missed, keepers),
        "The same with keepers and censoring": Drawn(uneven, missed, keepers, hidden=0.05),
        "A pool whose worst site is absent": Drawn([500] * 7 + [0], [0.6 / 7] * 7 + [1], keepers),
    }


def fallen_pool(keepers, rows=1000):
    return Drawn([600] * 10, [0.14] * 10, keepers, swing=0.3, rows=rows)


def is_all_clear(result):
    return not (result.short or result.unclear)
