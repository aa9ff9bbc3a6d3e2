"""The server's step between the rounds: surveys in, a study with a shape out."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedcredal.errors import InputError
from fedcredal.server.aggregation import gather
from fedcredal.server.best_shape import Estimate, MemberCounts
from fedcredal.site.frames import read_frame
from fedcredal.site.reading import Purpose
from fedcredal.site.rows import SiteRows
from fedcredal.site.surveying import (
    PREDICTION_BINS,
    RESIDUAL_BINS,
    Survey,
    SurveyQuestion,
    check_surveyable,
)
from fedcredal.site.tally import Tally
from fedcredal.study.study import Study, check_study
from fedcredal.study.threshold_guess import prediction_range_of, range_around
from fedcredal.types import Coded

# Members beyond this many are fitted in groups. Their own tilts would be mostly noise.
_MOST_MEMBERS = 100
_FEWEST_PUBLIC_ROWS = 100


class Refinement(NamedTuple):
    """The result of `refine`.

    `gain` is the part of the width that the shape is expected to save, or None with no counts.
    """

    study: Study
    gain: float | None
    resolved: bool = True

    def summary(self) -> str:
        if self.gain is None:
            return "No site was large enough to be surveyed, so the study keeps its score."
        if not self.resolved:
            return (
                "The errors are too large or too small for a survey with this `prediction_range`, "
                "so the study keeps the plain score. A range about as wide as the intervals "
                "would do."
            )
        if self.study.shape is None:
            return "The rows show no clear gain from a shape, so the study keeps the plain score."
        return f"The shape should make the intervals about {self.gain:.0%} narrower."


def refine(
    study: Study, surveys: Iterable[Survey | Tally] = (), *, public: Sequence[Any] | None = None
) -> Study:
    """Learn the intervals' shape: off centre, wider on one side, growing with the prediction.

    Every guarantee holds for the new study, whatever shape is found. The plain score is kept unless
    the gain is clear.

    Parameters
    ----------
    study : Study
        With the score "absolute".
    surveys : list of Survey
        One from each site that was asked. Sites that gave none can still use the shape. If any
        are sealed, also each keeper's tally.
    public : (predictions, labels) or (predictions, labels, sites), optional
        In place of surveys: rows that may be published, and that no site will calibrate on.

    Returns
    -------
    Study
        With a `shape` and a `threshold_range`, and with the sizes that are left to calibrate.

    Examples
    --------
    >>> import numpy as np
    >>> predictions = np.linspace(1, 10, 5000)
    >>> labels = predictions * np.random.default_rng(0).lognormal(0, 0.5, 5000)
    >>> shape = refine(Study(score="absolute", epsilon=1), public=(predictions, labels)).shape
    >>> shape.above[-1] > 3 * shape.above[0]
    True
    """
    check_study(study)
    surveys = list(surveys)
    if bool(surveys) == (public is not None):
        raise InputError("give the sites' surveys, or else `public` rows")
    if public is None:
        return from_surveys(study, surveys).study
    if not isinstance(public, tuple | list) or len(public) not in (2, 3):
        raise InputError("`public` is (predictions, labels), or (predictions, labels, sites)")
    sites = {"site": public[2]} if len(public) == 3 else {}
    read = read_frame(for_public_rows(study), public[0], public[1], Purpose(private=False), sites)
    return from_public_rows(study, read.rows, read.by.get("site")).study


def for_public_rows(study: Study) -> Study:
    """The study as it reads rows that need no person and no group."""
    check_surveyable(study.replace(prediction_range=(0, 1)) if study.score == "absolute" else study)
    return study.replace(unit="row", groups=None, group_shares=None)


def from_surveys(study: Study, given: Sequence[Survey | Tally]) -> Refinement:
    """The study for the second round, with a shape and with the sizes that are left."""
    batches = gather(SurveyQuestion(study=study), given)
    batches.sort(key=lambda batch: min(survey.site for survey in batch.documents))
    counted = sorted((s for batch in batches for s in batch.documents), key=lambda s: s.site)
    if len({survey.simulated for survey in counted}) > 1:
        raise InputError("simulated surveys cannot be mixed with real ones")
    members: dict[str, list[MemberCounts]] = {}
    for batch in batches:
        site = batch.documents[0].site
        counts = MemberCounts(batch.counts.astype(float), batch.size.rows, batch.variance)
        members.setdefault(study.roster.member_name(site), []).append(counts)
    spared = {survey.site: survey.rows for survey in counted}
    sizes = {
        site: rows and max(rows - spared.get(site, 0), 1)
        for site, rows in study.roster.sites.items()
    }
    rest = study.replace(sites=sizes or None, surveyed=tuple(spared))
    return _refined(rest, list(map(_summed, members.values())))


def from_public_rows(study: Study, rows: SiteRows, sites: Coded | None) -> Refinement:
    if len(rows) < _FEWEST_PUBLIC_ROWS:
        raise InputError(f"a shape takes at least {_FEWEST_PUBLIC_ROWS} rows to learn")
    predictions, labels = rows.outputs[:, 0], np.asarray(rows.labels, dtype=float)
    study = study.replace(
        prediction_range=study.prediction_range or prediction_range_of(predictions, labels)
    )
    size, places = PREDICTION_BINS * RESIDUAL_BINS, sites[1] % _MOST_MEMBERS if sites else 0
    cells = places * size + check_surveyable(study).cells(predictions, labels)
    counts = np.bincount(cells, minlength=(np.max(places) + 1) * size).reshape(
        -1, PREDICTION_BINS, RESIDUAL_BINS
    )
    return _refined(
        study,
        [MemberCounts(site.astype(float), int(site.sum()), 0.0) for site in counts if site.any()],
    )


def _refined(study: Study, members: list[MemberCounts]) -> Refinement:
    if not members:
        return Refinement(study, None)
    if len(members) > _MOST_MEMBERS:
        members = [_summed(members[k::_MOST_MEMBERS]) for k in range(_MOST_MEMBERS)]
    label_range = study.label_range or (-np.inf, np.inf)
    estimate = Estimate(check_surveyable(study), members, study.alpha, label_range, study.side)
    if not estimate.is_resolved:
        return Refinement(study.replace(shape=None), 0.0, resolved=False)
    total = _summed(members)
    # A fit to few rows, or to much noise, finds some gain where there is none.
    worth = total.rows**2 / (total.rows + 40 * total.variance)
    clear = estimate.gain > 0.005 + 28 / worth + 0.3 * estimate.abruptness
    shaped = study.replace(shape=estimate.shape() if clear else None)
    if shaped.scheme.poolable:
        threshold = np.array([1.0 if clear else estimate.plain.above[0]])
        shaped = shaped.replace(threshold_range=range_around(shaped, threshold))
    return Refinement(shaped, estimate.gain)


def _summed(parts: Sequence[MemberCounts]) -> MemberCounts:
    counts = np.sum([part.counts for part in parts], axis=0)
    return MemberCounts(counts, sum(p.rows for p in parts), sum(p.variance for p in parts))
