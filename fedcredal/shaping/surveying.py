"""A site's survey: noisy counts of a random part of its rows, which then never calibrate."""

from datetime import date
from functools import lru_cache
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from fedcredal.conformal.interval_scores import Absolute
from fedcredal.errors import BudgetError, InputError, TooFewRowsError
from fedcredal.inputs.arrays import MOST_ROWS
from fedcredal.inputs.values import Fingerprint, Name, NoisyCount
from fedcredal.privacy.histogram import Histogram
from fedcredal.privacy.noise import Noise, OpenDPNoise
from fedcredal.schemes.scheme import Size, spendable
from fedcredal.shaping.bins import PREDICTION_BINS, RESIDUAL_BINS, Bins
from fedcredal.site.admission import admitted, site_name
from fedcredal.site.ledger import Ledger
from fedcredal.site.parts import Part
from fedcredal.site.releasing import check_private
from fedcredal.site.rows import SiteRows, check_model, checked_rows
from fedcredal.site.step import today
from fedcredal.study.documents import Document
from fedcredal.study.study import Study
from fedcredal.study.threshold_guess import range_around

CONTENT = "noisy counts of predictions by residuals, from a random part of the rows"
SHARE = 0.3
# At epsilon = 1, fewer rows than the first add more noise than they tell, and the second is plenty.
_FEWEST, _MOST = 150, 6000

_Counts = Annotated[
    tuple[NoisyCount, ...],
    Field(min_length=RESIDUAL_BINS, max_length=RESIDUAL_BINS),
]


class Survey(Document):
    """What a site sends in the first of two rounds. `fedcredal.survey` makes one.

    Attributes
    ----------
    site, study : str
        The site's name, and the study's fingerprint.
    rows : int
        How many rows or people were surveyed. It is 0 if the site was too small to spare any.
    epsilon : float or None
        What those rows paid.
    counts : (16, 24) nested tuples, or None
        Noisy counts of predictions by residuals: the only part that depends on the data.

    Examples
    --------
    >>> import tempfile
    >>> study = Study(score="absolute", epsilon=1, prediction_range=(0, 1))
    >>> ledger = Ledger(tempfile.mkdtemp() + "/ledger.sqlite")
    >>> survey(study, [0] * 600, range(600), site="small", ledger=ledger).counts is None
    True
    """

    kind: ClassVar[str] = "survey"

    site: Name
    study: Fingerprint
    rows: Annotated[int, Field(ge=0, le=MOST_ROWS)]
    epsilon: Annotated[float, Field(ge=1e-4)] | None = None
    simulated: bool = False
    made: date | None = None
    cohort: Name | None = None
    counts: (
        Annotated[
            tuple[_Counts, ...], Field(min_length=PREDICTION_BINS, max_length=PREDICTION_BINS)
        ]
        | None
    ) = None


def survey(
    study: Study,
    predictions: Any,
    labels: Any,
    *,
    site: str,
    ledger: Ledger,
    person: Any = None,
    group: Any = None,
    cohort: str | None = None,
    model: str | None = None,
) -> Survey:
    """Describe a site's residuals in private, so that `refine` can learn the intervals' shape.

    About 30% of the rows are picked in secret. The ledger keeps them out of the calibration that
    follows, so both rounds together cost one epsilon.

    Parameters
    ----------
    study : Study
        With the score "absolute", and a `prediction_range`.
    predictions, labels : arrays of shape (rows,)
        All the site's rows. Give the same ones to `release` afterwards.
    site : str
    ledger : Ledger
        The one that `release` will be given.
    person, group, cohort, model
        As for `release`.

    Returns
    -------
    Survey
        To send to the server. Asking again gives the same one, at no cost.

    Examples
    --------
    >>> import tempfile
    >>> study = Study(score="absolute", epsilon=1, prediction_range=(0, 1))
    >>> ledger = Ledger(tempfile.mkdtemp() + "/ledger.sqlite")
    >>> survey(study, [0] * 2000, range(2000), site="north", ledger=ledger).rows
    600
    """
    if not isinstance(ledger, Ledger):
        raise InputError("a survey needs a `ledger`, which keeps its rows out of the calibration")
    rows = checked_rows(study, predictions, labels, person=person, group=group)
    check_model(study, model)
    check_private(study, ledger.allow_non_private)
    return answer_survey(study, rows, site, ledger, cohort)[0]


def check_surveyable(study: Study) -> Bins:
    if not isinstance(study.scoring, Absolute):
        raise InputError(f"only the score 'absolute' has a shape to learn, not {study.score!r}")
    if not study.prediction_range:
        raise InputError(
            "a survey needs `prediction_range`: [low, high], where most predictions fall"
        )
    return Bins(*study.prediction_range)


def spare_rows(size: Size) -> int:
    epsilon = min(size.epsilon or 1.0, 1.0)
    spared = min(int(SHARE * size.rows), int(_MOST / epsilon))
    return spared if spared * epsilon >= _FEWEST else 0


@lru_cache(maxsize=16)
def as_refined(study: Study) -> Study:
    """The study as far as sizes go: `refine` will give its pools a `threshold_range`."""
    known = study.threshold_range or not study.assembly.pool_scheme
    return study if known else study.replace(threshold_range=range_around(study, np.ones(1)))


def survey_size(study: Study, site: str, rows: int) -> int:
    """How many of its rows or people a site spares. It follows from public values."""
    study = as_refined(study)
    admitted(study, rows, site)
    if not (spared := spare_rows(study.roster.size(site, rows))):
        return 0
    # Each site of a pool may spare as much, and the pool must bear that.
    pool = study.roster.pool_of(site)
    others = study.roster.pool_size(pool, site, rows)[0].rows - rows if pool else 0
    try:
        admitted(study, rows - spared - int(SHARE * others), site)
    except TooFewRowsError:
        return 0
    return spared


def survey_step(
    study: Study, rows: SiteRows, site: str, noise: Noise, cohort: str | None = None
) -> Survey:
    """The survey of all these rows."""
    assert rows.labels is not None
    cells = check_surveyable(study).cells(rows.outputs[:, 0], rows.labels.astype(float))
    epsilon = _epsilon(study, site)
    counts = rows.counted(cells, Histogram(PREDICTION_BINS * RESIDUAL_BINS, epsilon), noise)
    return Survey(
        site=site,
        study=study.fingerprint,
        rows=rows.size,
        epsilon=epsilon,
        simulated=noise.simulated,
        made=None if noise.simulated else today(),
        cohort=cohort,
        counts=counts.reshape(PREDICTION_BINS, -1).tolist(),
    )


def answer_survey(
    study: Study,
    rows: SiteRows,
    site: str,
    ledger: Ledger,
    cohort: str | None = None,
    *,
    dry_run: bool = False,
) -> tuple[Survey, bool]:
    """The survey, and whether it was stored. After a dry run a new one has no counts."""
    check_surveyable(study)
    site = site_name(site)
    if not dry_run and not ledger.path.exists():  # Only a survey that is paid for starts a ledger.
        planned = answer_survey(study, rows, site, ledger, cohort, dry_run=True)
        if not planned[0].rows:
            return planned
    with ledger.account(
        study, rows, rows.sample(study), site, cohort, write=not dry_run
    ) as account:
        earlier = next((e for e in account.own("survey") if e.model == study.model), None)
        if earlier and earlier.content_digest != account.content_digest:
            raise BudgetError(
                f"the table has changed since site {site!r} was surveyed. Nothing was spent. Use "
                "the table as it was, or if its rows are all new, name their cohort (--cohort)"
            )
        if stored := next(account.own("survey", {study.fingerprint}), None):
            return Survey.from_json(stored.release_json, "the survey in the ledger"), True
        spared = survey_size(study, site, rows.size)
        # A second survey is of the same rows, which pay again, so that the rest stay unseen.
        part = (
            earlier.part
            if earlier
            else Part(f"survey {study.fingerprint}", rows.size - spared, rows.size)
        )
        planned_survey = Survey(site=site, study=study.fingerprint, rows=part.size)
        if not part.size:
            return planned_survey, False
        used, epsilon = part.holds(account.places(part.order)), _epsilon(study, site)
        debit = account.debit("survey", study.fingerprint, (epsilon, epsilon and 0.0), part, used)
        if dry_run:
            return planned_survey.model_copy(update={"epsilon": epsilon}), False
        made = survey_step(study, rows.take(used), site, OpenDPNoise(), account.cohort)
        account.record(debit, made.to_json())
    return made, False


def _epsilon(study: Study, site: str) -> float | None:
    epsilon = study.roster.epsilon_at(site)
    return epsilon and spendable(epsilon)
