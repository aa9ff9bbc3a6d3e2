"""Pools of small sites: made-up ones on the flights, and real consortia that follow `plan`."""

from itertools import product

import real_tables
import tasks
from printing import by_method, table

import fedcredal as fc

SETTINGS = ((10, 100), (30, 60), (100, 50), (400, 25), (100, 200))


def on_the_flights(sites, rows):
    def coverages(task, **keys):
        # Sorting by airline makes sites that really differ.
        options = {"split": fc.Split("shift", along="site"), "sites": sites, "rows": rows}
        study = task["study"].replace(sites=None, guarantee="pooled", **keys)
        results = fc.simulate(
            study, task["table"], guarantee="pooled", baselines=["fcp"], **options
        )
        return [f"{by_method(results)[m]['pooled_coverage']:.1%}" for m in ("fcp", "pooled")]

    delays, bands = coverages(tasks.delay(), threshold_range=(20, 100)), coverages(tasks.bands())
    wrong = coverages(tasks.delay(), threshold_range=(200, 1000))
    return [f"{sites} × {rows}", *delays, bands[1], wrong[1]]


def consortium(name, ranged):
    """Each site calibrates on 75% of its rows. A range is 1 to 5 times the mean error."""
    rows = real_tables.table(name).drop("person", strict=False)
    sizes = {site: max(int(0.75 * count), 1) for site, count in rows["site"].value_counts().rows()}
    keys = {"score": "lac", "classes": ["negative", "positive"]} if name == "covid" else {}
    if ranged:
        error = (rows["label"] - rows["prediction"]).abs().mean()
        keys["threshold_range"] = (round(error), round(5 * error))
    study = fc.Study(**{"score": "absolute"} | keys, epsilon=1, sites=sizes)
    study = study.replace(**fc.plan(study).changes)
    cells = by_method(fc.simulate(study, rows, guarantee=study.guarantee, baselines=["fcp"]))
    ours, together = cells[study.guarantee], sum(bool(study.roster.pool_of(s)) for s in sizes)
    lowest = ours["pooled_coverage" if study.guarantee == "pooled" else "worst_coverage"]
    return [
        f"`{name}`" + ", with a range" * ranged,
        *(f"`{study.guarantee}`", f"{study.epsilon:g}", len(sizes) - together, together),
        *(f"{lowest:.1%}", f"{ours['size']:#.3g}", f"{cells['fcp']['size']:#.3g}"),
    ]


def report():
    header = ["Sites × rows", "Not private", "Delays", "Bands", "Delays, range 10 times too high"]
    table("One pool at epsilon = 1", header, (on_the_flights(*each) for each in SETTINGS))
    header = ["Table", "Advice", "ε", "Alone", "Pooled", "Least covered member", "Size"]
    cases = [("covid", False), *product(("azpro", "chem97"), (False, True))]
    header.append("Size, pooled and not private")
    table("Real consortia, following `plan`", header, (consortium(*case) for case in cases))
