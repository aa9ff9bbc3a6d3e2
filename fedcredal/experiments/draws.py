"""One repeat in full: its releases and predictor, beside the exact contours."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from fedcredal.conformal.contour import Contour, StepContour
from fedcredal.credal.measures import uncertainty
from fedcredal.errors import FedcredalWarning
from fedcredal.experiments.consortium import Site, drawn_rows, noise_source
from fedcredal.experiments.rules import federate
from fedcredal.experiments.scored import Scored
from fedcredal.federation.combination import members
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.scoring import Scorer
from fedcredal.federation.study import Study
from fedcredal.types import Floats, Ints

Runtime: TypeAlias = Literal["embedded", "flower", "deployment"]
Contours: TypeAlias = dict[str | None, tuple[Contour, ...]]

# Credal sets are compared on about this many held-out (row, class) pairs.
_PROBES = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Draw:
    """`exact` has each site's contours with no privacy; `test` indexes some held-out rows."""

    predictor: Predictor
    exact: Contours
    scored: Scored
    test: Ints

    @classmethod
    def of(
        cls,
        study: Study,
        scored: Scored,
        sites: list[Site],
        seed: int,
        repeat: int = 0,
        runtime: Runtime = "embedded",
        scorer: Scorer | None = None,
    ) -> "Draw":
        """The rows and, but for a deployment, the noise are those of this repeat of a sweep."""
        calibration, test = drawn_rows(sites, seed, repeat)
        names, values = [site.name for site in sites], [scored.values[r] for r in calibration]
        noise = noise_source(seed, repeat)
        plain = study.replace(private=False, guarantee="superset", levels=None)
        with warnings.catch_warnings(action="ignore", category=FedcredalWarning):
            if runtime == "embedded":
                predictor = federate(study, names, values, noise)
            else:
                tables = {n: _table(scored, r) for n, r in zip(names, calibration, strict=True)}
                predictor = _through_flower(study, tables, noise, runtime, scorer)
            exact = members(plain, federate(plain, names, values, noise).releases)
        held_out = np.concatenate(test)
        step = len(held_out) * len(study.classes or "1") // _PROBES + 1
        return cls(predictor, exact, scored, held_out[::step])

    @cached_property
    def released(self) -> Contours:
        """Each site's released contours, or the one pooled contour."""
        return members(self.predictor.study, self.predictor.releases)

    def plausibilities(self, contours: Sequence[Contour]) -> Floats:
        """(test rows, classes): one site's consonant contour at each held-out row."""
        assert self.scored.class_needs is not None
        needs = self.scored.class_needs[self.test]
        if len(contours) == 1:
            return contours[0](needs)
        return np.column_stack([g(scores) for g, scores in zip(contours, needs.T, strict=True)])

    def imprecision(self) -> dict[str, float]:
        """Mean imprecision on the held-out rows, for a hull over classes, at four stages.

        `exact`: a site's own contour. `levels`: that, rounded up to the levels it released.
        `hull`: the hull of those. `private`: the hull of the releases. The last three share
        their levels, so their differences are the sites' disagreement and the privacy noise.
        """
        own, rounded = [], []
        hull = private = np.zeros(())
        for site, released in self.released.items():
            exact = self.plausibilities(self.exact[site])
            levelled = exact
            if isinstance(steps := released[0], StepContour) and self.predictor.study.private:
                levelled = steps.values[np.searchsorted(steps.levels, exact)]
            own.append(_imprecision(exact))
            rounded.append(_imprecision(levelled))
            hull = np.maximum(hull, levelled)
            private = np.maximum(private, self.plausibilities(released))
        return {
            "exact": float(np.mean(own)),
            "levels": float(np.mean(rounded)),
            "hull": _imprecision(hull),
            "private": _imprecision(private),
        }


def _imprecision(contours: Floats) -> float:
    return float(uncertainty(contours).imprecision.mean())


def _table(scored: Scored, rows: Ints) -> tuple[Any, ...]:
    labels: Any = scored.labels[rows]
    if scored.study.classes:
        labels = np.array(scored.study.classes, dtype=object)[labels]
    people = [np.arange(len(rows))] if scored.study.unit == "person" else []
    return scored.outputs[rows], labels, *people


def _through_flower(
    study: Study,
    tables: dict[str, tuple[Any, ...]],
    noise: np.random.Generator,
    runtime: Runtime,
    scorer: Any,
) -> Predictor:
    from fedcredal.experiments import runtimes

    if runtime == "deployment":
        return runtimes.run_deployment(study, tables)
    seed: Any = noise.bit_generator.seed_seq
    return runtimes.run_flower(study, tables, seed, scorer=scorer)
