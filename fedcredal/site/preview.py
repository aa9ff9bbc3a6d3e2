"""A site's own exact rule, which shows before anything is spent whether a release would be of use.

It reads outputs and labels with no noise, so it is for the operator alone. It takes a study that
the site has agreed to, and never a server's variant of it. Method: docs/figures.md, "The preview".
"""

import logging
from bisect import bisect_right

import numpy as np
from scipy.special import bdtr, ndtri

from fedcredal.errors import InputError
from fedcredal.privacy.noise import OpenDPNoise
from fedcredal.site.admission import least_rows
from fedcredal.site.rows import SiteRows, even_weights, pick_chances, picked, scored, scores_in
from fedcredal.study.schemes.scheme import Size
from fedcredal.study.study import Study
from fedcredal.study.tasks.class_sets import ClassSets
from fedcredal.study.tasks.decisions import Decisions
from fedcredal.study.tasks.intervals import CensoredTimes, Intervals, Targets
from fedcredal.study.tasks.masks import Masks
from fedcredal.study.tasks.own_scores import Scorer
from fedcredal.study.tasks.tags import Tags
from fedcredal.study.tasks.task import Cut, Task
from fedcredal.types import Floats, Ints

# The chance that one confidence bound is wrong.
_DOUBT = 0.01
# A model must rule out this much more than chance does, or half the miss rate if that is less.
_MARGIN = 0.05
# A weak regression still gives honest intervals, so they must be this many times too wide.
_TOO_WIDE = 10
# A stratum with this part of the cases that a release needs will most likely get no bound.
_HOPELESS = 0.6
# A larger table is judged on a random part, which is plenty to tell a useless model.
_MOST_ROWS, _MOST_VALUES, _LEAST_ROWS = 50_000, 2_000_000, 500


class _FixedDraws(OpenDPNoise):
    """For scores that are drawn at random, so that a table always gets the same verdict."""

    simulated = True

    def below(self, bound: int) -> int:
        return 0


def read_as(study: Study, rows: SiteRows) -> str:
    """What the site took one unit to be, such as "1,200 people in 5,300 rows"."""
    read = f"{len(rows):,} {'row' if study.task.tabular else 'case'}{'s' * (len(rows) != 1)}"
    if shapes := sorted(rows.shapes):
        others = f" and {len(shapes) - 1:,} more" if len(shapes) > 1 else ""
        read += f" of shape {shapes[0]}{others}"
    if rows.people is None:
        return read
    return f"{rows.size:,} {'person' if rows.size == 1 else 'people'} in {read}"


def preview(study: Study, site: str, rows: SiteRows, scorer: Scorer | None = None) -> str | None:
    """The size of the site's exact rule in words, if it has one. A useless rule is refused."""
    task = study.task_with(scorer)
    if not task.score.labelled:
        return None
    if isinstance(task, Decisions):
        return None if study.roster.pool_of(site) else _share_answered(study, task, site, rows)
    _check_enough_cases(study, site, rows)
    read, rows = read_as(study, rows), _independent_part(task, rows)
    scores, strata = scores_in(scored(task, rows, _FixedDraws()).values), rows.strata(study)
    if not (strata >= 0).any():
        return None
    exact, hopeful = _thresholds(scores, strata, task.strata.levels)
    with np.errstate(all="ignore"):
        size = _size_in_words(task, rows, Cut(exact, rows.groups))
        fault = _fault(task, rows, Cut(hopeful, rows.groups))
    if fault:
        raise InputError(
            f"the exact rule of site {site!r}, on {read}, {size}. {fault}. Nothing was spent"
        )
    return f"with no noise, this site's own rule {size}"


def log_preview(study: Study, site: str, rows: SiteRows, shown: str | None) -> None:
    """Tell the operator how the table was read, and what any preview has `shown`."""
    more = f" Preview (not private): {shown}." if shown else ""
    logging.getLogger("fedcredal.site").info("Site %r read %s.%s", site, read_as(study, rows), more)


def _share_answered(study: Study, task: Decisions, site: str, rows: SiteRows) -> str:
    """Refuse a site that is covered alone, if no cut-off passes its test even with no noise."""
    draws, levels = _FixedDraws(), task.strata.levels
    values = scored(task, rows, draws).one_row_each(draws)
    thresholds = np.array(study.scheme.thresholds(Size(rows.size, None), levels)(values, draws))
    if np.isinf(thresholds).all():
        raise InputError(
            f"the exact rule of site {site!r}, on {read_as(study, rows)}, would never answer, and "
            "so neither would the shared one. Check that the outputs are of the right classes. "
            "If they are, allow more errors, or have the site put in a pool. Nothing was spent"
        )
    answered = task.answers(rows.outputs, Cut(thresholds, rows.groups)) >= 0
    return f"with no noise, this site's own rule answers {answered.mean():.1%} of rows"


def _check_enough_cases(study: Study, site: str, rows: SiteRows) -> None:
    """Refuse a site that is covered alone, if a stratum is too rare there to get a threshold."""
    strata = study.strata
    if not (study.private and strata.divided) or study.roster.pool_of(site):
        return
    if strata.missing_guess and len(strata) > 2:
        return
    # With several rows a person, each counts for the chance that it is the one picked.
    chances = pick_chances(study.task, rows)
    counts = np.bincount(rows.strata(study) + 1, chances, len(strata) + 1)[1:]
    least = least_rows(study.scheme, study.roster.epsilon_at(site)) or 0
    for stratum, count in zip(strata.listed, counts, strict=True):
        if least <= rows.size and count < _HOPELESS * stratum.share * least:
            kind = f" of the {strata.noun} {stratum.name!r}" if stratum.name else ""
            kind += " with a true label (`labelled_share`)" if strata.labelled else ""
            raise InputError(
                f"site {site!r} has {count:,.0f} {study.units}{kind}, where the study expects "
                f"about {stratum.share * rows.size:,.0f}."
                " Its release would make the region unbounded for everyone. Nothing was spent. "
                "Check the table, or have the site put in a pool (`pools`), or left out"
            )


def _independent_part(task: Task, rows: SiteRows) -> SiteRows:
    """One row for each person, and not too many in all. A table always gives the same ones."""
    generator = np.random.default_rng(0)
    most = min(_MOST_ROWS, max(_MOST_VALUES // rows.outputs.shape[1], _LEAST_ROWS))
    if rows.people is None:
        return rows.take(generator.choice(len(rows), most, False)) if len(rows) > most else rows
    chances = pick_chances(task, rows)
    weights = even_weights(rows.people) if chances is None else chances
    picks = picked(rows.people, weights, generator.random(rows.size))
    return rows.take(generator.permutation(picks[picks >= 0] if picks.max() >= 0 else [0])[:most])


def _thresholds(scores: Floats, strata: Ints, levels: tuple[float, ...]) -> tuple[Floats, Floats]:
    """Each stratum's threshold on these rows, and the least that it could be on many more."""
    ordered = scores[np.lexsort((scores, strata))]
    starts = np.searchsorted(np.sort(strata), np.arange(len(levels) + 1))
    exact, hopeful = np.full((2, len(levels)), -np.inf)
    for k in np.flatnonzero(np.diff(starts)):
        inside = ordered[starts[k] : starts[k + 1]]
        exact[k] = inside[int(np.ceil((1 - levels[k]) * len(inside))) - 1]
        if len(inside) * levels[k] >= 1:  # Fewer would not be expected to show even one miss.
            hopeful[k] = _least_quantile(inside, 1 - levels[k])
    return exact, hopeful


def _least_quantile(ordered: Floats, level: float) -> float:
    """A lower confidence bound on a quantile, from values in rising order."""
    size = len(ordered)
    rank = bisect_right(range(size), _DOUBT, key=lambda below: bdtr(below, size, level))
    return float(ordered[rank - 1]) if rank else -np.inf


def _least_mean(shares: Floats) -> float:
    """A lower confidence bound on the mean of values from 0 to 1. A NaN is left out.

    The second term under the root keeps a few equal values from seeming certain.
    """
    if not (size := len(shares := shares[~np.isnan(shares)])):
        return 0.0
    deviations = -ndtri(_DOUBT)
    spread = np.sqrt(shares.var() / size + (deviations / size) ** 2)
    return float(shares.mean() - deviations * spread)


def _size_in_words(task: Task, rows: SiteRows, cut: Cut) -> str:
    # A function of the user's own may be slow, so it is asked only about each row's own label.
    if task.score.needs_scorer:
        return f"has a threshold of {cut.thresholds.max():.3g}"
    outcomes = task.outcomes(rows.outputs, rows.labels, cut)
    if outcomes.flagged is not None:
        return f"flags {outcomes.flagged.mean():.1%} of rows"
    if isinstance(task, Masks):
        return f"marks {outcomes.size.mean():.1%} of pixels"
    return f"has a mean {task.cost_name} of {outcomes.size.mean():.3g}"


def _fault(task: Task, rows: SiteRows, hopeful: Cut) -> str | None:
    """Why the rule is useless even at the most `hopeful` thresholds, if it is, and what to do."""
    if np.isposinf(hopeful.thresholds).any():
        return (
            "There is no threshold that misses little enough. Check the outputs, and any `scorer`"
        )
    if isinstance(task, Intervals | Targets):
        return _fault_of_intervals(task, rows, hopeful)
    if task.score.needs_scorer or not isinstance(task, ClassSets | Tags):
        return None
    # A rule that ignores the model keeps a wrong outcome as often as it keeps the right one.
    alpha = float(np.mean(task.strata.levels))
    kept = _wrongly_kept(task, rows, hopeful)
    if _least_mean(kept) <= 1 - alpha - min(_MARGIN, alpha / 2):
        return None
    return (
        "That is no better than ignoring the model. Check that the outputs are probabilities, and "
        "not 0/1 predictions; that they are of the right class or channel, in the labels' order of "
        "rows and axes; and that they are not so extreme that they round to 0 and 1"
    )


def _wrongly_kept(task: Task, rows: SiteRows, cut: Cut) -> Floats:
    """The share of each row's wrong outcomes that its region holds, or NaN if it has none."""
    outcomes = task.outcomes(rows.outputs, rows.labels, cut)
    if isinstance(task, Masks):
        return outcomes.size  # Few of a scan's pixels are true.
    if outcomes.flagged is not None and task.flagged_classes is not None:
        return np.where(task.flagged_classes[np.asarray(rows.labels)], np.nan, outcomes.flagged)
    true = task.amounts(len(rows), rows.labels)
    wrong = rows.outputs.shape[1] - true
    kept = outcomes.size - np.nan_to_num(outcomes.covered * true)
    return np.where(wrong > 0, kept / wrong, np.nan)


def _fault_of_intervals(task: Intervals | Targets, rows: SiteRows, hopeful: Cut) -> str | None:
    labels, alpha = np.asarray(rows.labels, dtype=float), task.strata.alpha
    # A row that is censored early must be covered up to the horizon, whatever the model says.
    censored = isinstance(task, CensoredTimes) and task.score.side != "lower"
    if censored and _least_mean((labels[:, 0] < labels[:, 1]).astype(float)) > 2 * alpha:
        return f"Censoring decides that, and not the model: {task.remark(labels)}"
    if task.score.side:
        return None
    columns = np.sort(labels.reshape(len(rows), -1).T)
    lows = [_least_quantile(column, alpha / 2) for column in columns]
    highs = [-_least_quantile(-column[::-1], alpha / 2) for column in columns]
    blind = float(np.mean(np.subtract(highs, lows)))
    widths = np.sort(task.outcomes(rows.outputs, labels, hopeful).size)
    if not 0 < _TOO_WIDE * blind < _least_quantile(widths, 0.5):
        return None
    return (
        f"Ignoring the model would give a width of about {blind:.3g}. Check that the predictions "
        "are of these labels, and in their units"
    )
