"""The page that explains a predictor."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from fedcredal.files import PathLike, write_text
from fedcredal.keeping.tally import Tally
from fedcredal.monitoring.recheck import Recheck
from fedcredal.monitoring.verdicts import monitor
from fedcredal.pages import predictor_figures, standing
from fedcredal.pages.rendering import rendered
from fedcredal.pages.rule_in_words import rule_in_words
from fedcredal.pages.style import svg
from fedcredal.schemes.scheme import PROMISES
from fedcredal.server.cautions import cautions
from fedcredal.server.predictor import Predictor
from fedcredal.study.wording import measure, promised
from fedcredal.version import __version__

_MOST_DRAWN = 4


def report(
    predictor: Predictor, rechecks: Iterable[Recheck | Tally] = (), path: PathLike | None = None
) -> str:
    """One self-contained page: the promise, whether it holds, the figures and the rule.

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
    rechecked = defaultdict(list)
    for recheck in rechecks:
        if isinstance(recheck, Recheck):
            rechecked[recheck.site].append(recheck)
    readings = standing.rechecked(study, monitoring.verdicts) if monitoring else []
    targets = {1 - level for level in study.strata.levels}
    over_time = {
        rate: predictor_figures.over_time(readings, rate, targets if rate == measure(study) else ())
        for rate in standing.rate_names(readings)
        if len(standing.cohorts(readings)) > 1
    }
    words = rule_in_words(predictor.rule())
    chosen = "flagged" if study.is_alert else "included"
    strata = range(min(len(study.strata), _MOST_DRAWN))
    page = rendered(
        Path(__file__).with_name("predictor.html"),
        predictor=predictor,
        study=study,
        promised=promised(study),
        measure=measure(study),
        verb=study.task.words.verb,
        promise=PROMISES.get(study.guarantee) if study.private else "at every site",
        cautions=cautions(predictor),
        standing=standing,
        readings=readings,
        words=words,
        bands=[svg(predictor_figures.band(bounds)) for bounds in words.bounds[:_MOST_DRAWN]],
        risks=svg(predictor_figures.risks(words.cutoffs, chosen)) if words.cutoffs else None,
        rechecked=dict(rechecked),
        contours=[svg(predictor_figures.contours(predictor, k)) for k in strata],
        monitoring=monitoring,
        over_time={rate: svg(figure) for rate, figure in over_time.items()},
        version=__version__,
    )
    if path is not None:
        write_text(path, page)
    return page
