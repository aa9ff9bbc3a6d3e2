"""A made-up alert, and rechecks of it that are written by hand."""

from datetime import date

import numpy as np
from scipy.special import expit

import fedcredal as fc
from simulations.benchmarks.lives import calibrated

ALERT = fc.Study(
    score="lac", classes=[0, 1], per_class={1: 0.1}, class_shares={1: 0.06}, epsilon=1
).replace(guarantee="pooled")


def risks(generator, rows, share=0.06, shift=0.0):
    ill = generator.random(rows) < share
    odds = generator.normal(size=rows) + 1.2 * ill - 3.4 + shift
    return {"outputs": expit(odds), "labels": ill.astype(int)}


def alert(sites, rows, study=ALERT):
    generator = np.random.default_rng(0)
    tables = {site: risks(generator, rows) for site in sites}
    return calibrated(study.replace(sites=dict.fromkeys(sites, rows)), tables, generator)


def written(predictor, site, cohort, cases=None, others=None, day=1):
    """`cases` and `others` are counts of the rows that are not flagged, and that are."""
    return fc.Recheck(
        site=site,
        predictor=predictor.fingerprint,
        rows=sum(cases or ()) + sum(others or ()) if others else round(sum(cases) / 0.06),
        epsilon=1.0,
        made=date(2026, 1, day),
        cohort=cohort,
        form="misses" if not others else "table" if cases else "flagged",
        missed=cases[:1] if cases else (),
        covered=cases[1:] if cases else (),
        others=[others] if others else (),
    )
