"""A predictor's rule, written out so that it can be applied without this package.

Thresholds are rounded up and cut-offs down, so each region as shown holds the predictor's. The
cut-offs of the score `precision` are the ones that were tested, and no others, so they are in full.
"""

from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from math import isfinite
from typing import Any

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.interval_scores import Ratio
from fedcredal.server.rule import Rule
from fedcredal.study.tasks.decisions import Decisions
from fedcredal.study.tasks.tags import Tags
from fedcredal.study.wording import measure, percent

# Short numbers that err on a chosen side, so that a rule stays valid as it is shown.

NO_LIMIT = "no limit"
_DIGITS = 4
_MOST_DIGITS = 9


def up(number: float, scale: float | None = None, digits: int = _DIGITS) -> str:
    """At least `number`, to as many places as give `scale` (or itself) those `digits`.

    >>> up(1.3071376912465769), up(1234.5678, scale=20), down(-0.00123456)
    ('1.308', '1234.57', '-0.001235')
    """
    return _rounded(float(number), scale, digits, ROUND_CEILING)


def down(number: float, scale: float | None = None, digits: int = _DIGITS) -> str:
    """At most `number`."""
    return _rounded(float(number), scale, digits, ROUND_FLOOR)


def from_either_end(probability: float) -> float:
    """The scale of a probability, whose digits matter as much near 1 as near 0."""
    return min(probability, 1 - probability)


def _rounded(number: float, scale: float | None, digits: int, way: str) -> str:
    if not isfinite(number):
        return NO_LIMIT
    if not number:
        return "0"
    # The shortest digits that read back as the number, so that 0.1 does not become 0.1001.
    value = Decimal(repr(number))
    size = Decimal(repr(float(scale))) if scale and isfinite(scale) else value
    place = max(size.adjusted() - digits, value.adjusted() - _MOST_DIGITS) + 1
    context = Context(rounding=way)
    short = context.normalize(context.quantize(value, Decimal((0, (1,), place))))
    return format(short, "f" if -7 < short.adjusted() < 12 else "e") if short else "0"


@dataclass(frozen=True)
class WrittenRule:
    """The `steps`, and a table of the numbers that they need. `cutoffs` are by stratum."""

    steps: list[str]
    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    cutoffs: dict[str, str] = field(default_factory=dict)


def rule_in_words(rule: Rule) -> WrittenRule:
    study, score = rule.study, rule.study.scoring
    if not score.labelled:
        return _balls(rule)
    names = [stratum.name or "Every case" for stratum in study.strata.listed]
    columns = {
        study.strata.noun.capitalize() or "For": names,
        f"Promised {measure(study)}": [percent(level) for level in study.strata.levels],
    }
    thresholds, cutoffs = rule.thresholds.tolist(), {}
    if isinstance(study.task, Decisions):
        return _decisions(rule, columns)
    if isinstance(score, ClassScore) and score.by_own_probability:
        least = [score.cutoff(threshold) for threshold in thresholds]
        cutoffs = {n: down(p, from_either_end(p)) for n, p in zip(names, least, strict=True)}
    if study.has_cutoffs or isinstance(study.task, Tags):
        steps = [
            *(rule.steps[:1] if score.logits else []),
            f"{study.task.words.by_cutoff} A risk is the model's probability, from 0 to 1.",
            *_for_groups(rule, "cut-off", "lowest"),
        ]
        columns["Cut-off on risk"] = list(cutoffs.values())
    else:
        steps = [*rule.steps, *_for_groups(rule, "t", "largest")]
        unit = score.domain == "unit"
        columns["Threshold t"] = [up(t, from_either_end(t) if unit else t) for t in thresholds]
        if cutoffs:
            columns["That is, a probability of at least"] = list(cutoffs.values())
        if isinstance(score, Ratio):
            with np.errstate(over="ignore"):
                columns["exp(t)"] = [up(factor, factor - 1) for factor in np.exp(thresholds)]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return WrittenRule(steps, list(columns), rows, cutoffs)


def _for_groups(rule: Rule, what: str, widest: str) -> list[str]:
    text = (
        f"Use the {what} of the row's group. A row in no listed group gets the {widest}, and no "
        "promise."
    )
    return [text] if rule.study.groups else []


def _decisions(rule: Rule, columns: dict[str, list[str]]) -> WrittenRule:
    """Errors need not fall as a cut-off rises, so neither way of rounding it is safe."""
    columns["Answer above t"] = [repr(t) if t < 1 else "never" for t in rule.thresholds.tolist()]
    steps = rule.steps
    if rule.study.groups:
        steps.append("Use the t of the row's group. A row in no listed group gets no answer.")
    return WrittenRule(
        steps, list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
    )


def _balls(rule: Rule) -> WrittenRule:
    """A radius grows by as much as rounding has moved its centre."""
    rows = []
    for release in rule.releases:
        body: Any = release.body
        radius = release.contours()[0].threshold(rule.level)
        centre = [down(value, radius / np.sqrt(len(body.centre))) for value in body.centre]
        moved = np.linalg.norm(np.array(centre, dtype=float) - body.centre)
        rows.append([release.site, up(radius + moved), ", ".join(centre)])
    return WrittenRule(rule.steps, ["Site", "Radius", "Centre"], rows)
