"""The server's step: check the sites' answers, make one predictor, and say what to beware of."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.data.names import listed
from fedcredal.data.values import composed
from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.server.members import Bound, Member, bounds, check_sites, members
from fedcredal.server.predictor import Predictor
from fedcredal.site.admission import forecast_for
from fedcredal.site.batches import Batch, apart, batches_of
from fedcredal.site.question import D, Question, today
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.tally import DocumentError, Tally, check_once_each
from fedcredal.study.release import Release
from fedcredal.study.study import Study, check_study
from fedcredal.study.tasks.own_scores import Scorer

OLD_AFTER = timedelta(days=30)
# A class is as good as always in the set if this part of its usual probability is enough.
_NEGLIGIBLE = 1e-3


def aggregate(
    study: Study,
    releases: Iterable[Release | Tally],
    *,
    without: Sequence[str] = (),
    scorer: Scorer | None = None,
) -> Predictor:
    """Take the hull of the members' credal sets: one rule that covers each site and each pool.

    Parameters
    ----------
    study : Study
    releases : list of Release and Tally
        One from each site that the study expects. If any are sealed, also each keeper's tally.
    without : list of str
        Expected sites that gave none. The predictor records them, and promises them nothing.
    scorer : callable, optional
        The function behind a custom score or an embedding.

    Returns
    -------
    Predictor
        It is made from the releases alone, so anyone may be given it.

    Examples
    --------
    >>> import fedcredal as fc
    >>> study = fc.Study(score="absolute", private=False)
    >>> easy = fc.release(study, [0] * 9, range(1, 10), site="easy")
    >>> hard = fc.release(study, [0] * 9, range(2, 20, 2), site="hard")
    >>> aggregate(study, [easy, hard]).predict_interval([100])
    array([[ 82., 118.]])
    """
    predictor = hull_of(study, releases, without, scorer)
    for caution in cautions(predictor):
        warnings.warn(caution, FedcredalWarning, stacklevel=2)
    return predictor


def hull_of(
    study: Study,
    releases: Iterable[Release | Tally],
    without: Sequence[str] = (),
    scorer: Scorer | None = None,
) -> Predictor:
    """`aggregate`, for callers that pass on its `cautions` themselves."""
    check_study(study)
    if isinstance(releases, Release | Mapping):
        raise InputError("give the releases as a list")
    missing = tuple(sorted(set(map(composed, [without] if isinstance(without, str) else without))))
    documents = list(releases)
    batches, given = gather(ReleaseQuestion(study=study), documents), apart(documents)[0]
    check_sites(study, given, missing)
    return predictor_of(study, given, batches, missing, scorer)


def predictor_of(
    study: Study,
    releases: Iterable[Release],
    batches: Sequence[Batch[Release]],
    missing: tuple[str, ...] = (),
    scorer: Scorer | None = None,
) -> Predictor:
    """The hull of checked releases. `batches` has the counts of those that are sealed."""
    given = tuple(sorted((r.with_shares(()) for r in releases), key=lambda release: release.site))
    batches = [batch for batch in batches if batch.documents[0].sealed]
    spanned = members(study, given, batches)
    found = bounds(study, list(spanned.values()))
    return Predictor(study, given, spanned, found, missing, scorer, batches=tuple(batches))


def gather(question: Question[D], documents: Iterable[D | Tally]) -> list[Batch[D]]:
    """Check the answers, and give the counts of each that has any: alone, or as it was tallied."""
    answers, tallies = apart(documents)
    for answer in answers:
        try:
            question.check(answer)
        except InputError as error:
            raise DocumentError(str(error), answer) from None
    check_once_each(answers)
    other = "is for another study, or is of rechecks"
    if question.kind == "recheck":
        other = "is of releases or surveys, or of another predictor's rechecks"
    for tally in tallies:
        if tally.subject not in question.subjects:
            raise DocumentError(f"a tally {other}. Give the tallies of these files instead", tally)
    return batches_of(question.study, answers, tallies)


def cautions(predictor: Predictor) -> list[str]:
    """What a predictor's maker should know: thin pools, useless regions and old releases."""
    levels = predictor.study.strata.levels
    found = [_thin(predictor, member) for member in predictor.members.values() if member.pooled]
    found += [_useless(predictor, b) for b in predictor.bounds if b.level == levels[b.stratum]]
    return [text for text in (*found, _old(predictor)) if text]


def _thin(predictor: Predictor, pool: Member) -> str | None:
    """A caution if absent or small sites have left a pool too few rows for its noise."""
    if not predictor.study.private or forecast_for(
        predictor.study.scheme_at(pool.sites[0]), pool.size
    ):
        return None
    return (
        f"the region may be far too wide: {pool.title} has {pool.rows:,} {predictor.study.units} "
        "in all, too few for the noise of its sites"
    )


def _useless(predictor: Predictor, bound: Bound) -> str | None:
    """A caution if this region holds everything, or nearly so."""
    study, score = predictor.study, predictor.study.scoring
    stratum = study.strata.listed[bound.stratum]
    by_class = stratum.prevalence is not None
    always = study.task.words.always
    if bound.threshold is None:
        what = always if by_class else study.task.words.unbounded
    elif isinstance(score, ClassScore) and score.by_own_probability:
        usual = stratum.prevalence or 1 / len(score.classes)
        if bound.threshold < score.at(_NEGLIGIBLE * usual):
            return None
        what = f"{always}, unless its probability is below {score.cutoff(bound.threshold):.1g},"
        what = what if by_class else f"nearly everything, with each class {what}"
    else:
        return None
    subject = study.task.words.region
    if stratum.name:
        subject = f"{'' if by_class else subject + ' of '}{study.strata.noun} {stratum.name!r}"
    member = predictor.members[bound.site] if bound.site else next(iter(predictor.members.values()))
    cause = study.scheme_at(member.sites[0]).useless_because
    if member.pooled and study.cutoff_range:
        cause = "risks far below `cutoff_range`"
    return (
        f"{subject} is {what} at alpha = {bound.level:g}: {member.title} has too few rows, or "
        f"{cause}"
    )


def _old(predictor: Predictor) -> str | None:
    if predictor.simulated:
        return None
    old = {
        f"{release.site} ({release.made or 'undated'})": release.made
        for release in predictor.releases
        if release.made is None or today() - release.made > OLD_AFTER
    }
    if not old:
        return None
    return (
        f"some releases are not from the last {OLD_AFTER.days} days: {listed(old)}. They still "
        "hold only if the model and the population are as they were. `recheck` can tell"
    )
