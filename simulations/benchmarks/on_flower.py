"""Wall time on Flower: deployed on loopback, and in its simulation."""

import time

import numpy as np
from printing import table

import fedcredal as fc
from fedcredal.experiments.engine.runtimes import deployed, run_flower
from fedcredal.site.rows import checked_rows

ROWS = 2000


def consortium(count):
    generator, names = np.random.default_rng(0), [f"site-{k:04}" for k in range(count)]
    study = fc.Study(score="absolute", epsilon=1, sites=names)
    return study, {
        s: checked_rows(study, np.zeros(ROWS), generator.normal(size=ROWS)) for s in names
    }


def in_deployment(count):
    study, sites = consortium(count)
    with deployed(study, sites) as coordinator:
        start, marks = time.perf_counter(), []
        coordinator.run(study, timeout=600, say=lambda _: marks.append(time.perf_counter()))
        return f"{time.perf_counter() - start:.1f}", f"{marks[0] - start:.1f}"


def in_simulation(count):
    start = time.perf_counter()
    run_flower(*consortium(count), seed=0)
    return f"{time.perf_counter() - start:.1f}", "–"


def report():
    runs = [("Deployed", in_deployment, 3), ("Deployed", in_deployment, 10)]
    runs += [("Simulated", in_simulation, 100), ("Simulated", in_simulation, 1000)]
    header = ["Runtime", "Sites", "The study, s", "Of which, until the ServerApp starts"]
    table("On Flower", header, ([name, f"{count:,}", *run(count)] for name, run, count in runs))
