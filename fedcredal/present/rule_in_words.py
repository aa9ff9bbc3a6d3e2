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

_DIGITS = 4
_MOST_DIGITS = 9


def up(number: float, scale: float | None = None) -> str:
    """At least `number`, to as many places as give four digits to `scale`, or to itself.

    >>> up(1.3071376912465769), up(1234.5678, scale=20), down(-0.00123456)
    ('1.308', '1234.57', '-0.001235')
    """
    return _rounded(float(number), scale, ROUND_CEILING)


def down(number: float, scale: float | None = None) -> str:
    """At most `number`."""
    return _rounded(float(number), scale, ROUND_FLOOR)


def _from_either_end(probability: float) -> float:
    """The scale of a probability, whose digits matter as much near 1 as near 0."""
    return min(probability, 1 - probability)


def _rounded(number: float, scale: float | None, way: str) -> str:
    if not isfinite(number):
        return "no limit"
    # The shortest digits that read back as the number, so that 0.1 does not become 0.1001.
    value = Decimal(repr(number))
    size = Decimal(repr(float(scale))) if scale and isfinite(scale) else value
    place = max(size.adjusted() - _DIGITS, value.adjusted() - _MOST_DIGITS) + 1
    context = Context(rounding=way)
    short = context.normalize(context.quantize(value, Decimal((0, (1,), place))))
    return format(short, "f" if -7 < short.adjusted() < 12 else "e") if short else "0"


@dataclass(frozen=True)
class WrittenRule:
    """A rule's `steps`, a table of the numbers that they need, and each stratum's cut-off."""

    steps: list[str]
    header: list[str]
    rows: list[list[str]]
    cutoffs: dict[str, str] = field(default_factory=dict)


def rule_in_words(rule: Rule) -> WrittenRule:
    """The steps and the numbers with which a reader can apply the rule by hand."""
    study, score = rule.study, rule.study.scoring
    if not score.labelled:
        return _balls(rule)
    names = [stratum.name or "Every case" for stratum in study.strata.listed]
    columns = {
        study.strata.noun.capitalize() or "For": names,
        f"Promised {measure(study)}": [percent(level) for level in study.strata.levels],
    }
    thresholds, cutoffs = rule.thresholds.tolist(), {}
    decides = isinstance(study.task, Decisions)
    if isinstance(score, ClassScore) and score.by_own_probability and not decides:
        least = [score.cutoff(threshold) for threshold in thresholds]
        cutoffs = {n: down(p, _from_either_end(p)) for n, p in zip(names, least, strict=True)}
    if decides:  # Errors need not fall as a cut-off rises, so neither way of rounding is safe.
        steps = [*rule.steps, *_for_groups(rule, "t", "no answer")]
        columns["Answer above t"] = [repr(t) if t < 1 else "never" for t in thresholds]
        if len(classes := study.classes or ()) == 2:
            first, second = classes
            steps.append(f"So {first} is the answer if the risk of {second} is at most 1 − t.")
    elif study.has_cutoffs or isinstance(study.task, Tags):
        steps = [
            *(rule.steps[:1] if score.logits else []),
            f"{study.task.words.by_cutoff} A risk is the model's probability, from 0 to 1.",
            *_for_groups(rule, "cut-off", "the lowest, and no promise"),
        ]
        columns["Cut-off on risk"] = list(cutoffs.values())
    else:
        steps = [*rule.steps, *_for_groups(rule, "t", "the largest, and no promise")]
        unit = score.domain == "unit"
        columns["Threshold t"] = [up(t, _from_either_end(t) if unit else t) for t in thresholds]
        if cutoffs:
            columns["That is, a probability of at least"] = list(cutoffs.values())
        if isinstance(score, Ratio):
            with np.errstate(over="ignore"):
                columns["exp(t)"] = [up(factor, factor - 1) for factor in np.exp(thresholds)]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return WrittenRule(steps, list(columns), rows, cutoffs)


def _for_groups(rule: Rule, what: str, otherwise: str) -> list[str]:
    text = f"Use the {what} of the row's group. A row in no listed group gets {otherwise}."
    return [text] if rule.study.groups else []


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
