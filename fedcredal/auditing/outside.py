"""Verdicts on a site's own rows, whatever it was promised. Proof: docs/proofs/monitoring.md."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np

from fedcredal.auditing.breakdown import Breakdown, Line
from fedcredal.auditing.results import Finding
from fedcredal.server.miss_law import FALSE_ALARM
from fedcredal.server.rates import CONFIDENCE

FALSE_PASS = (1 - CONFIDENCE) / 2
POWER = 0.8
# No number of rows tells a rate from itself, so plan for misses this far from the target's.
_LEAST_GAP = 0.1


def findings(breakdown: Breakdown, significance: float | None) -> Iterator[Finding]:
    """One for each stratum, but for groups that the hospital does not have.

    With a `significance`, a finding fails only if it is that low allowing for calibration variance.
    """
    study, rows, levels, seen = (
        breakdown.study,
        breakdown.rows,
        breakdown.levels,
        breakdown.strata(),
    )
    groups = np.arange(len(levels)) * len(study.groups or [None]) // len(levels)
    present = np.isin(groups, groups if rows.groups is None else rows.groups)
    judged = np.flatnonzero(present if present.any() else ~present).tolist()
    for k in judged:
        name = study.strata.listed[k].name or None
        found = _finding(name, seen.get(k), levels[k], FALSE_ALARM / len(judged), len(rows))
        if found.fails and significance is not None:
            fails = significance > 0 and seen[k].tested(significance / len(judged)).low
            found = replace(found, fails=fails)
        yield found


def _finding(
    stratum: str | None, line: Line | None, alpha: float, false_alarm: float, rows: int
) -> Finding:
    """The rule is fixed, so its misses are binomial: no calibration variance is allowed for."""
    from scipy.stats import binom

    found = Finding(stratum, 0, None, (0.0, 1.0), round(1 - alpha, 12), "unclear")
    cases, rate = 0, alpha / 2
    if line:
        cases, coverage = line.cases, line.card.rate("coverage")
        rate = 1 - coverage.value
        found = replace(found, cases=cases, coverage=coverage.value, interval=coverage[1:])
        if coverage.low >= 1 - alpha:
            return replace(found, verdict="met")
        if binom.sf(line.misses - 1, cases, alpha) <= false_alarm:
            return replace(found, verdict="low", fails=True)
    gap = _LEAST_GAP * min(alpha, 1 - alpha)
    rate = min(rate, alpha - gap) if rate <= alpha + 1e-12 else max(rate, alpha + gap)
    needed = _cases_needed(cases, rate, alpha, false_alarm)
    in_rows = ceil(needed * rows / cases) if cases else None
    return replace(found, assumed=1 - rate, cases_needed=needed, rows_needed=in_rows)


def _cases_needed(cases: int, rate: float, alpha: float, false_alarm: float) -> int:
    """More than `cases`, and enough for a verdict at a true miss `rate`, with chance POWER."""
    from scipy.stats import binom

    sizes = np.unique(np.ceil((cases + 1) * 1.02 ** np.arange(50)))
    while True:
        if rate < alpha:
            chances = binom.cdf(binom.ppf(FALSE_PASS, sizes, alpha) - 1, sizes, rate)
        else:
            chances = binom.sf(binom.isf(false_alarm, sizes, alpha), sizes, rate)
        if (enough := chances >= POWER).any() or sizes[0] > 1e12:
            return int(sizes[enough.argmax()])
        sizes = np.ceil(sizes[-1] * 1.02 ** np.arange(1, 51))
