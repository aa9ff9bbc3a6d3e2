"""Many sites: `aggregate`, `plan` and `simulate`."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from printing import table

import fedcredal as fc
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.rows import Sample

STUDY = fc.Study(score="absolute", epsilon=1, threshold_range=(1, 5))
GENERATOR = np.random.default_rng(0)


def timed(name, work):
    start = time.perf_counter()
    work()
    return [name, f"{time.perf_counter() - start:.1f}"]


def aggregation(study, sites, rows, folder):
    study, noise = study.replace(sites={str(k): rows for k in range(sites)}), SeededNoise(0)
    releases = [
        ReleaseQuestion(study=study).at(s).draw(Sample(GENERATOR.exponential(size=rows)), noise)
        for s in study.sites
    ]
    name = f"`aggregate` and `save`: {sites:,} sites of {rows:,} rows, `{study.guarantee}`"
    return timed(name, lambda: fc.aggregate(study, releases).save(Path(folder, "p.json")))


def rows():
    with tempfile.TemporaryDirectory() as folder:
        yield aggregation(STUDY.replace(guarantee="pooled"), 20_000, 25, folder)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        yield [
            f"That took {peak:,.0f} MB, for a file of "
            f"{Path(folder, 'p.json').stat().st_size / 1e6:.0f} MB",
            "",
        ]
        yield aggregation(STUDY, 10_000, 1000, folder)
        yield aggregation(STUDY, 300, 200_000, folder)
    sizes = (GENERATOR.lognormal(6, 1.2, 10_000) + 10).astype(int).tolist()
    study = STUDY.replace(sites={str(k): size for k, size in enumerate(sizes)})
    yield timed("`plan`: 10,000 sites of many sizes", lambda: fc.plan(study))
    count = 1_400_000
    data = {
        "site": np.arange(count) % 1000,
        "prediction": np.zeros(count),
        "label": GENERATOR.standard_t(4, count),
    }
    for what, baselines in (("every method", True), ("no baselines", False)):
        name = f"`simulate`: 1,000 sites of 1,000 rows, 20 repeats, {what}"
        yield timed(
            name, lambda b=baselines: fc.simulate(STUDY, data, rows=1000, repeats=20, baselines=b)
        )


def report():
    table("Many sites", ["Work", "Seconds"], rows())
