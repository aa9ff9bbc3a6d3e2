"""A site's survey: noisy counts of a random part of its rows, which then never calibrate."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from fedcredal.conformal.interval_scores import Absolute
from fedcredal.data.values import Fingerprint, NoisyCount
from fedcredal.errors import InputError, TooFewRowsError
from fedcredal.privacy.noise import Histogram, Noise
from fedcredal.site.admission import admitted
from fedcredal.site.answering import answer
from fedcredal.site.frames import checked_rows
from fedcredal.site.ledger import Account, Ledger
from fedcredal.site.ledger_file import LedgerEntry
from fedcredal.site.parts import Part, Selection, Split
from fedcredal.site.preview import log_preview, preview
from fedcredal.site.question import Cost, Question
from fedcredal.site.releasing import check_private, part_of, survey_of
from fedcredal.site.roles import check_model
from fedcredal.site.rows import Sample, SiteRows
from fedcredal.site.table_keys import TableKeys
from fedcredal.study.release import SiteDocument
from fedcredal.study.schemes.scheme import Size, spendable
from fedcredal.study.study import Study
from fedcredal.study.threshold_guess import range_around
from fedcredal.types import Floats, Ints

# The public cells of a survey are predictions by residuals.
PREDICTION_BINS = 16
RESIDUAL_BINS = 24
# Residual bins grow in proportion between these multiples of the width of the prediction range.
_FINEST, _WIDEST = 0.008, 3.0
# A site spares at most this share of its rows.
SHARE = 0.3
# At epsilon = 1, fewer rows than the first add more noise than they tell, and the second is plenty.
_FEWEST, _MOST = 150, 6000

_Counts = Annotated[
    tuple[NoisyCount, ...],
    Field(min_length=RESIDUAL_BINS, max_length=RESIDUAL_BINS),
]


@dataclass(frozen=True)
class Bins:
    """A survey's bins. Predictions outside `low` to `high` count in the first or the last one."""

    low: float
    high: float

    @cached_property
    def predictions(self) -> Floats:
        """The edges of the equal bins."""
        return np.linspace(self.low, self.high, PREDICTION_BINS + 1)

    @cached_property
    def residuals(self) -> Floats:
        """The inner edges of the bins of label - prediction."""
        reach = np.arcsinh(_WIDEST / _FINEST)
        multiples = np.sinh(np.linspace(-reach, reach, RESIDUAL_BINS - 1))
        return (self.high - self.low) * _FINEST * multiples

    def cells(self, predictions: Floats, labels: Floats) -> Ints:
        """Each row's cell, counting along the residuals first."""
        with np.errstate(over="ignore"):
            residuals = np.searchsorted(self.residuals, labels - predictions)
        return np.searchsorted(self.predictions[1:-1], predictions) * RESIDUAL_BINS + residuals


class Survey(SiteDocument):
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

    study: Fingerprint
    epsilon: Annotated[float, Field(ge=1e-4)] | None = None
    counts: (
        Annotated[
            tuple[_Counts, ...], Field(min_length=PREDICTION_BINS, max_length=PREDICTION_BINS)
        ]
        | None
    ) = None

    @property
    def subject(self) -> str:
        return self.study

    @property
    def layout(self) -> str:
        return ""

    @property
    def count_table(self) -> Ints | None:
        return None if self.counts is None else np.array(self.counts)

    def without_counts(self) -> Self:
        return self.model_copy(update={"counts": None})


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
    own_noise: bool = False,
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
    person, group, cohort, model, own_noise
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
    remembered = ledger.person_column(site)
    rows = checked_rows(
        study, predictions, labels, site=site, person=person, group=group, remembered=remembered
    )
    check_model(study, model)
    check_private(study, ledger.allow_non_private)
    result = answer(SurveyQuestion(study=study).at(site, cohort, own_noise=own_noise), rows, ledger)
    log_preview(study, site, rows, result.preview)
    assert result.document
    return result.document


def check_surveyable(study: Study) -> Bins:
    """The bins of the study's survey. A study that cannot have one is refused."""
    if study.targets or study.horizon:
        raise InputError("a study with `targets` or a `horizon` has no shape to learn")
    if not isinstance(study.scoring, Absolute):
        raise InputError(f"only the score 'absolute' has a shape to learn, not {study.score!r}")
    if not study.prediction_range:
        raise InputError(
            "a survey needs `prediction_range`: [low, high], where most predictions fall"
        )
    return Bins(*study.prediction_range)


def _spare_rows(size: Size) -> int:
    epsilon = min(size.epsilon or 1.0, 1.0)
    spared = min(int(SHARE * size.rows), int(_MOST / epsilon))
    return spared if spared * epsilon >= _FEWEST else 0


@lru_cache(maxsize=16)
def as_refined(study: Study) -> Study:
    """The study with a stand-in for the `threshold_range` that `refine` will give its pools.

    It serves only to check sizes.
    """
    known = study.threshold_range or not study.assembly.pool_scheme
    return study if known else study.replace(threshold_range=range_around(study, np.ones(1)))


def survey_size(study: Study, site: str, rows: int) -> int:
    """How many of its rows or people a site spares. It follows from public values."""
    study = as_refined(study)
    admitted(study, rows, site)
    pool, size = study.roster.pool_of(site), study.roster.size(site, rows)
    whole = study.roster.pool_size(pool, site, rows)[0] if pool else size
    # With keepers the noise is the pool's, so a small site's few rows are worth adding.
    together = bool(pool and study.roster.keepers)
    spared = round(rows * _spare_rows(whole) / whole.rows) if together else _spare_rows(size)
    if not spared:
        return 0
    others = whole.rows - rows  # Each site of a pool may spare as much, and it must bear that.
    try:
        admitted(study, rows - spared, site, int(SHARE * others))
    except TooFewRowsError:
        return 0
    return spared


class SurveyQuestion(Question[Survey]):
    """Asks for counts of predictions by residuals, from a random part of a site's rows."""

    kind = "survey"
    document = Survey

    def __init__(self, **keys: Any) -> None:
        super().__init__(**keys)
        check_surveyable(self.study)

    def fits(self, document: Survey) -> bool:
        return not document.sealed or document.sealed.shape == (PREDICTION_BINS, RESIDUAL_BINS)

    @property
    def content(self) -> str:
        return "noisy counts of predictions by residuals, from a random part of the rows"

    def sample(self, rows: SiteRows) -> Sample:
        labels = np.asarray(rows.labels, dtype=float)
        cells = check_surveyable(self.study).cells(rows.outputs[:, 0], labels)
        return Sample(cells.astype(float), rows.people)

    def preview(self, rows: SiteRows) -> str | None:
        return preview(self.study, self.site, rows) if self.to.from_operator else None

    def select(self, account: Account, table: TableKeys) -> Selection:
        """The units to survey.

        A second survey is of the same units, which pay again, so that the rest stay unseen.
        """
        spared = survey_size(self.study, self.site, table.size)
        if earlier := survey_of(self, account):
            return part_of(earlier, self, account, table, None)
        if not spared:
            return Selection(Part(None, 0, 0), 0, np.zeros(table.size, dtype=bool))
        return Split.draw(table).chosen(Part(Split.new_name(), table.size - spared, table.size))

    def cost(self, size: int) -> Cost:
        epsilon = self.study.roster.epsilon_at(self.site)
        return (spendable(epsilon), 0.0) if epsilon and size else (None, None)

    def mechanism(self, sample: Sample, noise: Noise) -> Survey:
        if not sample.size:
            return Survey(site=self.site, study=self.subject, rows=0)
        histogram = Histogram(PREDICTION_BINS * RESIDUAL_BINS, self.cost(sample.size)[0])
        counts = histogram(sample.one_row_each(noise).astype(np.int64), noise)
        return Survey(
            **self.heading(sample.size, noise),
            study=self.subject,
            epsilon=histogram.epsilon,
            counts=counts.reshape(PREDICTION_BINS, -1).tolist(),
        )

    def is_changed(self, entry: LedgerEntry, account: Account, table: TableKeys) -> bool:
        """Always false: a survey stands as long as a release can follow it.

        If no release can, this raises that release's refusal.
        """
        part_of(entry, self, account, table, 0)
        return False
