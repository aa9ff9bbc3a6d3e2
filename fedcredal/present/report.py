"""The page that explains a predictor."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from fedcredal.assess.course import Verdict
from fedcredal.assess.monitor import findings, in_time, latest, monitor, rates, table
from fedcredal.assess.recheck import Recheck
from fedcredal.data.files import PathLike, write_text
from fedcredal.present import figures
from fedcredal.present.rendering import rendered, svg
from fedcredal.present.rule_in_words import rule_in_words
from fedcredal.server.aggregation import cautions
from fedcredal.server.predictor import Predictor
from fedcredal.server.summary import summary
from fedcredal.server.validation import Validation
from fedcredal.site.tally import Tally
from fedcredal.study import wording
from fedcredal.study.tasks.decisions import Decisions
from fedcredal.study.wording import Row, Table
from fedcredal.version import __version__

# The page stays short: it draws the contours of so many strata, and so many members' validation.
_MOST_STRATA_DRAWN = 4
_MOST_MEMBERS_DRAWN = 13


def report(
    predictor: Predictor, rechecks: Iterable[Recheck | Tally] = (), path: PathLike | None = None
) -> str:
    """One self-contained page: whether the promise holds, the figures and the rule.

    The rule is rounded outward, so it is valid as shown. The page is made from public files only,
    so it can be published.

    Parameters
    ----------
    predictor : Predictor
    rechecks : list of Recheck and Tally, optional
    path : str or Path, optional
        Where to write the page.

    Returns
    -------
    str
        The page's HTML.

    Examples
    --------
    >>> import fedcredal as fc
    >>> study = fc.Study(score="absolute", epsilon=1)
    >>> predictor = fc.aggregate(study, [fc.release(study, [0] * 900, range(900), site="north")])
    >>> "north" in report(predictor)
    True
    """
    study, rechecks = predictor.study, list(rechecks)
    monitoring = monitor(predictor, rechecks) if rechecks else None
    verdicts = _oldest_first(monitoring.verdicts) if monitoring else []
    history = table(study, verdicts[::-1])
    drawn = dict.fromkeys(rate for verdict in verdicts for rate in rates(study, verdict))
    rule = rule_in_words(predictor.rule())
    decides = isinstance(study.task, Decisions)
    page = rendered(
        Path(__file__).with_name("predictor.html"),
        predictor=predictor,
        study=study,
        words=study.task.words,
        wording=wording,
        summary=summary(predictor),
        cautions=cautions(predictor),
        monitoring=monitoring,
        findings=findings(monitoring, study) if monitoring else [],
        latest=table(study, latest(monitoring) if monitoring else []),
        calibrated=_calibrated(predictor),
        history=history,
        over_time={
            rate: svg(figures.over_time(study, verdicts, rate))
            for rate in history.header
            if rate in drawn and len({verdict.cohort for verdict in verdicts}) > 1
        },
        rule=rule,
        shape=np.transpose(astuple(study.shape)).tolist() if study.shape else None,
        risks=rule.cutoffs and svg(figures.risks(rule.cutoffs, study.task.words.chosen)),
        rechecks=[recheck for recheck in rechecks if isinstance(recheck, Recheck)],
        contours=[
            svg(figures.contours(predictor, k))
            for k in range(0 if decides else min(len(study.strata), _MOST_STRATA_DRAWN))
        ],
        validated=_validated(predictor) if decides else None,
        version=__version__,
    )
    if path is not None:
        write_text(path, page)
    return page


def _oldest_first(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """A cohort is as old as its first recheck."""
    newest_first = sorted(verdicts, key=lambda v: v.made or date.min, reverse=True)
    first = {verdict.cohort: verdict.made or date.min for verdict in newest_first}
    return sorted(verdicts, key=lambda v: in_time(first[v.cohort], v.cohort or ""))


def _calibrated(predictor: Predictor) -> Table:
    """The figures that pools' releases give."""
    rows = [
        Row(
            pool.name + (f" ({group})" if group else ""),
            [found.sensitivity, found.flagged, found.precision, found.specificity],
            note=f"{pool.rows:,} {predictor.study.units} in all",
        )
        for pool in predictor.members.values()
        if pool.pooled
        for group, found in predictor.performance(pool.name).items()
    ]
    return Table(["where", "sensitivity", "flagged", "precision", "specificity"], rows)


def _validated(predictor: Predictor) -> dict[str, Any]:
    """A `precision` model's table and plots: all members together, each one, and each group."""
    places = {
        member.title[0].upper() + member.title[1:]: predictor.validation(name)
        for name, member in predictor.members.items()
    }
    if len(places) > 1:
        places = {"All sites together": predictor.validation()} | places
    groups = {
        f"Group {group!r}, at all sites together": predictor.validation(group=group)
        for group in predictor.study.groups or ()
    }
    rows = [Row(name, [found.auc, found.prevalence]) for name, found in (places | groups).items()]
    outcome = "cases" if len(predictor.study.classes or ()) == 2 else "right"
    plots = {name: _plots(places[name]) for name in list(places)[:_MOST_MEMBERS_DRAWN]}
    return {
        "table": Table(["where", "AUC", outcome], rows),
        "plots": plots,
        "undrawn": len(places) - len(plots),
    }


def _plots(validation: Validation) -> dict[str, str]:
    plots = {"The observed rate in each band": svg(figures.calibration(validation))}
    if validation.net_benefit:
        plots["The net benefit of acting from each risk"] = svg(figures.decision_curve(validation))
    return plots
