"""The report's figures of a predictor, its rechecks and its model, from public files alone."""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
from matplotlib.figure import Figure

from fedcredal.assess import monitor
from fedcredal.assess.course import Verdict
from fedcredal.present.rendering import FAINT, INK, LOOKS, canvas, clipped, legend
from fedcredal.server.predictor import Predictor
from fedcredal.server.scorecard import Rate
from fedcredal.server.validation import Validation
from fedcredal.study.study import Study
from fedcredal.study.wording import measure

_MOST_DRAWN = 40
_MOST_NAMED = 4
_MOST_BARS = 12
_WIDTH = 4.0
_BLUE, _RED = LOOKS["superset"]["color"], LOOKS["fcp"]["color"]


def contours(predictor: Predictor, stratum: int) -> Figure:
    """Each member's released contour, and the hull's, which is the highest of them."""
    study, alpha = predictor.study, predictor.study.strata.levels[stratum]
    each = [member.contours[stratum] for member in predictor.members.values()]
    marks = np.array(
        [c.threshold(level) for c in each[:1000] for level in (alpha, max(alpha, 0.7))]
    )
    marks = np.append(
        marks[np.isfinite(marks)], np.nan_to_num(predictor.rule().thresholds[stratum], posinf=0)
    )
    high = marks.max()
    low = min(marks.min(), high - 0.1 if study.scoring.domain == "unit" else 0)
    scores = np.linspace(low - 0.05 * (high - low), high + 0.2 * ((high - low) or 1), 400)
    values = np.array([contour(scores) for contour in each])
    colour = LOOKS[study.guarantee]["color"]
    with canvas(2.9, _WIDTH) as (figure, axes):
        axes.plot(scores, values[:_MOST_DRAWN].T, color=FAINT, linewidth=0.8)[0].set_label(
            "Each member"
        )
        axes.fill_between(scores, values.max(axis=0), color=colour, alpha=0.1, linewidth=0)
        axes.plot(scores, values.max(axis=0), color=colour, linewidth=2, label="The hull")
        axes.axhline(alpha, color=INK, linewidth=1, linestyle="--", label=f"α = {alpha:g}")
        axes.locator_params(axis="x", nbins=4)
        of = f", {study.strata.listed[stratum].name}" if study.strata.noun else ""
        axes.set(xlabel=clipped(f"Score ({study.score}{of})", 40), ylabel="Contour", ylim=(0, 1.02))
        legend(figure, columns=3)
    return figure


def over_time(study: Study, verdicts: Sequence[Verdict], rate: str) -> Figure:
    """One rate in each cohort, oldest first. Members in doubt stand out, and a few are named."""
    cohorts = dict.fromkeys(verdict.cohort for verdict in verdicts)
    places = {cohort: k for k, cohort in enumerate(cohorts)}
    short = {monitor.series(v) for v in verdicts if v.short or v.shifted}
    lines: dict[tuple[str, bool], dict[int, Rate]] = {}
    for verdict in verdicts:
        if known := monitor.rates(study, verdict).get(rate):
            lines.setdefault(monitor.series(verdict), {})[places[verdict.cohort]] = known
    ranked = sorted(lines, key=lambda series: series not in short)[:_MOST_DRAWN]
    few = len(ranked) <= _MOST_NAMED
    named = ranked if few else [series for series in ranked if series in short][:_MOST_NAMED]
    with canvas(2.9, _WIDTH) as (figure, axes):
        for k, series in enumerate(ranked):
            name = series[0] if series[1] else f"{series[0]}, no labels"
            # A label that starts with an underscore would be left out of the legend.
            label = f" {_middle_clipped(name)}" if series in named else None
            value, low, high = 100 * np.array(list(lines[series].values())).T
            shift = 0.3 * (k + 0.5) / len(ranked) - 0.15
            axes.errorbar(
                [place + shift for place in lines[series]],
                value,
                np.abs([value - low, high - value]),
                color=_RED if series in short else _BLUE if few else FAINT,
                marker="osv^"[k] if series in named else ".",
                markersize=4,
                markerfacecolor="white" if k % 2 else None,
                linewidth=1,
                elinewidth=0.5,
                zorder=3 if series in short else 2,
                label="Others" if k == len(named) else label,
            )
        for k, level in enumerate(set(study.strata.levels) if rate == measure(study) else ()):
            label = None if k else "Promised"
            axes.axhline(100 - 100 * level, color=INK, linewidth=1, linestyle="--", label=label)
        # The latest cohort is always named.
        ticks = range(len(places) - 1, -1, -ceil(len(places) / 8))
        names = [_middle_clipped(list(places)[k] or "held back", 14) for k in ticks]
        slanted = len(names) * max(map(len, names)) > 30
        axes.set_xticks(ticks, names, rotation=40 * slanted, ha="right" if slanted else "center")
        axes.set(ylabel=f"{rate.capitalize()}, %", xlim=(-0.5, len(places) - 0.5))
        legend(figure)
    return figure


def risks(cutoffs: Mapping[str, str], chosen: str) -> Figure:
    """For each stratum, the risks from 0 to 1, of which those from the cut-off up are `chosen`."""
    names = list(cutoffs)[:_MOST_BARS]
    values = np.array([float(cutoffs[name]) for name in names])
    least = values[values > 0].min(initial=1)
    start = 10 ** np.floor(np.log10(least / 2)) if least < 0.02 else 0.0
    values, places = values.clip(start), -np.arange(len(names))
    with canvas(1.05 + 0.55 * len(names), _WIDTH) as (figure, axes):
        axes.barh(places, values - start, 0.4, start, color="#d9dee4", label=f"Not {chosen}")
        axes.barh(places, 1 - values, 0.4, values, color=_BLUE, label=chosen.capitalize())
        for place, name in zip(places, names, strict=True):
            axes.text(start, place + 0.27, f"{_middle_clipped(name, 28)}: from {cutoffs[name]}")
        axes.set(xscale="log" if start else "linear", xlim=(start, 1), yticks=[])
        axes.set(xlabel="Risk, on a log scale" if start else "Risk", ylim=(places[-1] - 0.4, 0.7))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.spines["left"].set_visible(False)
        legend(figure)
    return figure


def _middle_clipped(name: str, length: int = 20) -> str:
    """Names that begin alike, as cohorts and strata do, stay apart."""
    half = length // 2
    return name if len(name) <= length else f"{name[: half - 1]}…{name[-half:]}"


def calibration(validation: Validation) -> Figure:
    """Each band is a box, as wide as its probabilities and as high as its rate's interval."""
    known = [band for band in validation.bands if band.rate.high - band.rate.low < 1]
    left, right, value, low, high = (
        np.array([(band.low, band.high, *band.rate) for band in known]).reshape(-1, 5).T
    )
    with canvas(3.1, _WIDTH) as (figure, axes):
        axes.bar(left, high - low, right - left, low, align="edge", color=_BLUE, alpha=0.2)
        axes.hlines(value, left, right, color=_BLUE, linewidth=2, label="Observed")
        axes.plot([0, 1], [0, 1], color=INK, linewidth=1, linestyle="--", label="As the model says")
        axes.set(xlim=(0, 1), ylim=(0, 1.01))
        axes.set_xlabel("The model's risk" if validation.binary else "The top class's probability")
        axes.set_ylabel("Share that are cases" if validation.binary else "Share that are right")
        legend(figure)
    return figure


def decision_curve(validation: Validation) -> Figure:
    """The net benefit of acting from each edge up, beside that of acting on all or on none."""
    edges, prevalence = list(validation.net_benefit), validation.prevalence.value
    value, low, high = 100 * np.array(list(validation.net_benefit.values())).T
    risks = np.linspace(0, min(1.05 * edges[-1], 0.999), 200)
    everyone = 100 * (prevalence - (1 - prevalence) * risks / (1 - risks))
    top = 1.1 * max(100 * prevalence, value.max(), 0.1)
    with canvas(3.1, _WIDTH) as (figure, axes):
        axes.fill_between(edges, low, high, color=_BLUE, alpha=0.2, linewidth=0)
        axes.plot(edges, value, color=_BLUE, marker=".", label="The model")
        axes.plot(risks, everyone, color=FAINT, label="Act on all")
        axes.axhline(0, color=INK, linewidth=1, linestyle="--", label="On none")
        axes.set(xlabel="Risk from which to act", xlim=(0, risks[-1]))
        axes.set(ylabel="Net benefit, in 100 rows", ylim=(-0.2 * top, top))
        legend(figure, columns=3)
    return figure
