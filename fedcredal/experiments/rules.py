"""Each method as a rule: the sites' calibration rows in, thresholds out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from fedcredal.errors import InputError
from fedcredal.experiments import baselines
from fedcredal.experiments.consortium import Site
from fedcredal.experiments.scored import Scored
from fedcredal.experiments.seeded import SeededNoise
from fedcredal.federation.feasibility import least_rows
from fedcredal.federation.methods import method_for
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.sample import Sample
from fedcredal.federation.server import aggregate
from fedcredal.federation.site import site_step
from fedcredal.federation.study import Study
from fedcredal.privacy.class_ladder import by_class
from fedcredal.types import Floats, Ints

Outcome: TypeAlias = tuple[Floats, Ints | None]
"""Thresholds, (sites or 1, groups), and the site that binds in each group, if any does."""
Rule: TypeAlias = Callable[[list[Floats], np.random.Generator], Outcome]


class Refused(Exception):
    """A method cannot run in a setting. That is a result, not an error."""


@dataclass(frozen=True)
class Cell:
    """One method in one setting. `epsilon` and `delta` are None where it has no use for them."""

    method: str
    epsilon: float | None
    delta: float | None
    alpha: float
    sites: int | None
    rows: int | None

    def study(self, base: Study) -> Study:
        """The study that the product runs for this cell."""
        keys: dict[str, object] = {"alpha": self.alpha, "sites": None}
        if self.epsilon is None:
            return base.replace(**keys, private=False, guarantee="superset")
        if self.method == "pooled":
            keys["levels"] = None
        keys |= {"private": True, "epsilon": self.epsilon, "guarantee": self.method}
        return base.replace(**keys, delta=base.delta if self.delta is None else self.delta)


def federate(
    study: Study, names: Sequence[str], values: Sequence[Floats], generator: np.random.Generator
) -> Predictor:
    """The product's own two steps, with seeded noise. Each person is down to one row already."""
    noises = map(SeededNoise, generator.spawn(len(names)))
    steps = zip(names, values, noises, strict=True)
    return aggregate(study, [site_step(study, Sample(v), name, noise) for name, v, noise in steps])


def rules(cell: Cell, scored: Scored, sites: list[Site]) -> dict[str | None, Rule]:
    """The rule for each setting that the method may choose from, under a note on that setting."""
    base = scored.study
    if cell.method in ("local", "fcp"):
        return {None: partial(_split_conformal, cell, scored)}
    if cell.method in ("fedcp-qq", "pps") and base.per_class:
        raise Refused("does not apply: it has no form for each class")
    if cell.method == "fedcp-qq":
        least = min(site.rows for site in sites)
        cut = any(site.rows > least for site in sites)
        return {f"{least:,} rows a site" if cut else None: partial(_quantiles, cell.alpha, least)}
    if cell.method == "pps":
        assert cell.epsilon is not None
        finite = scored.scores[np.isfinite(scored.scores)]
        ends = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
        return {
            f"{bins:,} bins": partial(
                _largest, baselines.PrivatePredictionSets(cell.alpha, cell.epsilon, bins, *ends)
            )
            for bins in baselines.BIN_CHOICES
        }
    study = product_study(cell, base, sites)
    if not study.private and study.contour is None:  # Only one level is read, so release just it.
        study = study.replace(levels=(cell.alpha,))
    note = "single sites are NOT covered" if cell.method == "pooled" else None
    return {note: partial(_product, study, [site.name for site in sites])}


def product_study(cell: Cell, base: Study, sites: list[Site]) -> Study:
    """The cell's study, unless the product would refuse it."""
    try:
        study = cell.study(base)
    except InputError as error:
        raise Refused(f"does not apply: {str(error).removeprefix('invalid study: ')}") from None
    if not all(method_for(study, rows) for rows in {site.rows for site in sites}):
        unit, needed = "people" if study.unit == "person" else "rows", least_rows(study)
        raise Refused(f"refused: needs {needed:,} {unit}" if needed else f"refused: too few {unit}")
    return study


def _product(
    study: Study, names: list[str], values: list[Floats], generator: np.random.Generator
) -> Outcome:
    bounds = [b for b in federate(study, names, values, generator).bounds if b.level == study.alpha]
    thresholds = np.array([[np.inf if b.threshold is None else b.threshold for b in bounds]])
    binding = [names.index(bound.site) for bound in bounds if bound.site is not None]
    return thresholds, np.array(binding) if binding else None


def _split_conformal(
    cell: Cell, scored: Scored, values: list[Floats], _: np.random.Generator
) -> Outcome:
    grouped = [by_class(v, scored.groups) if scored.study.per_class else [v] for v in values]
    if cell.method == "local":
        return np.array([[baselines.local(s, cell.alpha) for s in own] for own in grouped]), None
    return np.array([[baselines.pooled(s, cell.alpha) for s in zip(*grouped, strict=True)]]), None


def _quantiles(alpha: float, rows: int, values: list[Floats], _: np.random.Generator) -> Outcome:
    return np.array([[baselines.quantile_of_quantiles([v[:rows] for v in values], alpha)]]), None


def _largest(
    method: baselines.PrivatePredictionSets, values: list[Floats], generator: np.random.Generator
) -> Outcome:
    thresholds = np.array([method(scores, generator) for scores in values])
    return np.array([[thresholds.max()]]), np.array([thresholds.argmax()])
