"""The page that explains a predictor."""

from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path

from fedcredal.files import PathLike, write_text
from fedcredal.keeping.tally import Tally
from fedcredal.monitoring import standing
from fedcredal.monitoring.course import Verdict
from fedcredal.monitoring.recheck import Recheck
from fedcredal.monitoring.verdicts import in_time, monitor
from fedcredal.pages import predictor_figures
from fedcredal.pages.rendering import rendered
from fedcredal.pages.rule_in_words import rule_in_words
from fedcredal.pages.style import svg
from fedcredal.pages.validation_section import validated
from fedcredal.server.cautions import cautions
from fedcredal.server.predictor import Predictor
from fedcredal.server.summary import summary
from fedcredal.study import wording
from fedcredal.tasks.decisions import Decisions
from fedcredal.version import __version__

_MOST_DRAWN = 4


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
    history = standing.table(study, verdicts[::-1])
    drawn = dict.fromkeys(rate for verdict in verdicts for rate in standing.rates(study, verdict))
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
        findings=standing.findings(monitoring, study) if monitoring else [],
        latest=standing.table(study, standing.latest(monitoring) if monitoring else []),
        calibrated=_calibrated(predictor),
        history=history,
        over_time={
            rate: svg(predictor_figures.over_time(study, verdicts, rate))
            for rate in history.header
            if rate in drawn and len({verdict.cohort for verdict in verdicts}) > 1
        },
        rule=rule,
        risks=rule.cutoffs and svg(predictor_figures.risks(rule.cutoffs, study.task.words.chosen)),
        rechecks=[recheck for recheck in rechecks if isinstance(recheck, Recheck)],
        contours=[
            svg(predictor_figures.contours(predictor, k))
            for k in range(0 if decides else min(len(study.strata), _MOST_DRAWN))
        ],
        validated=validated(predictor) if decides else None,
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


def _calibrated(predictor: Predictor) -> wording.Table:
    """The figures that pools' releases give."""
    rows = [
        wording.Row(
            pool.name + (f" ({group})" if group else ""),
            [figures.sensitivity, figures.flagged, figures.precision, figures.specificity],
            note=f"{pool.rows:,} {predictor.study.units} in all",
        )
        for pool in predictor.members.values()
        if pool.pooled
        for group, figures in predictor.performance(pool.name).items()
    ]
    return wording.Table(["where", "sensitivity", "flagged", "precision", "specificity"], rows)
