"""The cell in which a recheck counts each row."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedcredal.monitoring.recheck import Form, blocks_of
from fedcredal.privacy.noise import OpenDPNoise, uniform
from fedcredal.server.rule import Rule
from fedcredal.site.person_weights import pick_chances
from fedcredal.site.rows import SiteRows
from fedcredal.site.sample import Sample
from fedcredal.study.scoring import Scorer
from fedcredal.tasks.censored_times import CensoredTimes
from fedcredal.tasks.task import Cut
from fedcredal.types import Floats


def recheck_sample(rule: Rule, rows: SiteRows, form: Form, scorer: Scorer | None) -> Sample:
    """Each row's cell, or -1. A row whose outputs are invalid is missed, and not flagged."""
    study, labelled = rule.study, form != "flagged"
    if not labelled:  # Whether a row is flagged does not depend on its label.
        rows = replace(rows, labels=np.zeros(len(rows), dtype=np.int64))
    elif scorer:  # It must pass on the rows' own labels, as for a release, and only on those.
        rows.sample(study, scorer)
    with np.errstate(all="ignore"):
        outcomes = replace(rule, scorer=scorer and _finite(scorer)).outcomes(rows)
        maybe = np.zeros(len(rows), dtype=bool)
        if isinstance(task := study.task, CensoredTimes):
            maybe = task.may_cover(rows.outputs, rows.labels, Cut(rule.thresholds, rows.groups))
    covered: Any = outcomes.covered
    if study.task.drawn:  # A row is covered with a chance of 1 less its loss.
        covered = covered > uniform(OpenDPNoise(), len(covered))
    sound = np.ones(len(rows), dtype=bool) if rows.invalid is None else ~rows.invalid
    if not study.strata.divided:
        return Sample(np.where(covered & sound, -1.0, maybe & sound), rows.people)
    strata = outcomes.strata_or(rows.strata(study)) if labelled else np.full(len(rows), -1)
    within = np.where(covered == 1, 1, 2 * maybe) * sound
    cells = np.where(strata < 0, -1.0, blocks_of(study, form)[2] * strata + within)
    if outcomes.flagged is not None:
        groups = np.zeros(len(rows)) if rows.groups is None else rows.groups
        beside = 2 * (blocks_of(study, form)[0] + groups) + (outcomes.flagged & sound)
        cells = np.where((strata < 0) & (groups >= 0), beside, cells)
    return Sample(cells, rows.people, pick_chances(study.task, rows) if labelled else None)


def _finite(scorer: Scorer) -> Scorer:
    """The function with the worst score in place of NaN, which a server's thresholds can cause."""

    def finite(*arguments: Any) -> Floats:
        values = np.array(scorer(*arguments), dtype=float)
        return np.nan_to_num(values, nan=1e300, posinf=1e300, neginf=-1e300)

    return finite
