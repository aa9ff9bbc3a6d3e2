"""One repeat in full: its releases and predictor, beside the exact contours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from fedcredal.conformal.contour import Contour, StepContour
from fedcredal.credal.measures import uncertainty
from fedcredal.experiments.calibrators import InProcess, without_privacy
from fedcredal.experiments.consortium import Scored, SimulatedSite, drawn_rows, noise_source
from fedcredal.experiments.runtimes import run_deployment, run_flower
from fedcredal.server.predictor import Predictor
from fedcredal.server.running import refined, run
from fedcredal.site.rows import SiteRows
from fedcredal.study.study import Study
from fedcredal.study.tasks.class_sets import ClassSets
from fedcredal.study.tasks.task import Cut
from fedcredal.types import Floats, Ints

Runtime: TypeAlias = Literal["embedded", "flower", "deployment"]
Contours: TypeAlias = dict[str, tuple[Contour, ...]]

# Credal sets are compared on about this many held-out (row, class) pairs.
_PROBES = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Draw:
    """One repeat of a simulation, kept for plots.

    `exact` has each member's contours with no privacy; `test` indexes some held-out rows.
    """

    predictor: Predictor
    exact: Contours
    scored: Scored
    test: Ints

    @classmethod
    def of(
        cls,
        study: Study,
        scored: Scored,
        sites: list[SimulatedSite],
        seed: int,
        repeat: int = 0,
        runtime: Runtime = "embedded",
        survey: Study | None = None,
    ) -> "Draw":
        """Run one repeat of a sweep again, with its rows and, unless it is deployed, its noise.

        `survey` is the study whose survey gives this one its shape.
        """
        drawn, test = drawn_rows(sites, seed, repeat)
        noise, scored = noise_source(seed, repeat), replace(scored, values=scored.values.copy())
        scored.redraw(seed, repeat)
        consortium = InProcess(scored, dict(zip(study.sites or (), drawn, strict=True)), noise)
        if survey:
            shaped = refined(survey, consortium).study
            study = study.replace(
                shape=shaped.shape, threshold_range=shaped.threshold_range, sites=shaped.sites
            )
            scored = Scored.of(study, scored.rows)
        if runtime == "embedded":
            predictor = run(study, consortium)
        else:
            tables = {s.name: _table(scored, s, consortium.rows[s.name]) for s in sites}
            if runtime == "deployment":
                predictor = run_deployment(study, tables)
            else:
                predictor = run_flower(study, tables, noise, scored.scorer)
        plain = without_privacy(study, levels=None, confidence=None)
        exact = {name: member.contours for name, member in run(plain, consortium).members.items()}
        held_out = np.concatenate(test)
        step = len(held_out) * len(study.classes or "1") // _PROBES + 1
        return cls(predictor, exact, scored, held_out[::step])

    @cached_property
    def released(self) -> Contours:
        """Each member's released contours."""
        return {name: member.contours for name, member in self.predictor.members.items()}

    def plausibilities(self, contours: Sequence[Contour]) -> Floats:
        """(test rows, classes): one member's consonant contour at each held-out row."""
        rule, scores = self.predictor.rule(), self.scored.prepared
        assert isinstance(rule.task, ClassSets)
        assert scores is not None
        cut = Cut(rule.thresholds, self.scored.rows.take(self.test).groups, contours)
        return rule.task.plausibilities_of(scores[self.test], cut)

    def imprecision(self) -> dict[str, float]:
        """Mean imprecision on the held-out rows, for a hull over classes, at four stages.

        `exact`: a site's own contour. `levels`: that, rounded up to the levels it released.
        `hull`: the hull of those. `private`: the hull of the releases. The last three share
        their levels, so their differences are the sites' disagreement and the privacy noise.
        """
        unrounded, rounded = [], []
        hull = private = np.zeros(())
        for site, released in self.released.items():
            exact = self.plausibilities(self.exact[site])
            levelled = exact
            if isinstance(steps := released[0], StepContour) and self.predictor.study.private:
                levelled = np.where(exact, steps.values[np.searchsorted(steps.levels, exact)], 0)
            unrounded.append(_imprecision(exact))
            rounded.append(_imprecision(levelled))
            hull = np.maximum(hull, levelled)
            private = np.maximum(private, self.plausibilities(released))
        return {
            "exact": float(np.mean(unrounded)),
            "levels": float(np.mean(rounded)),
            "hull": _imprecision(hull),
            "private": _imprecision(private),
        }


def _table(scored: Scored, site: SimulatedSite, drawn: Ints) -> SiteRows:
    """A site's calibration rows. Where people draw a class, the site's own step must do that."""
    if scored.study.strata.chances.min() == 1:
        return scored.rows.take(drawn)
    rows, people = site.whole(drawn)
    return replace(scored.rows.take(rows), people=people)


def _imprecision(contours: Floats) -> float:
    return float(uncertainty(contours).imprecision.mean())
