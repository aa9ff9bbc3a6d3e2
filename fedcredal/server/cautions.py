"""What whoever makes a predictor should know about it."""

from datetime import timedelta

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.inputs.names import listed
from fedcredal.server.bounds import Bound
from fedcredal.server.members import Member
from fedcredal.server.predictor import Predictor
from fedcredal.site.feasibility import forecast_for
from fedcredal.site.question import today

OLD_AFTER = timedelta(days=30)
# A class is as good as always in the set if this part of its usual probability is enough.
_NEGLIGIBLE = 1e-3


def cautions(predictor: Predictor) -> list[str]:
    levels = predictor.study.strata.levels
    found = [_thin(predictor, member) for member in predictor.members.values() if member.pooled]
    found += [_useless(predictor, b) for b in predictor.bounds if b.level == levels[b.stratum]]
    return [text for text in (*found, _old(predictor)) if text]


def _thin(predictor: Predictor, pool: Member) -> str | None:
    """Sites that are left out, or smaller than was stated, can leave too few rows."""
    if not predictor.study.private or forecast_for(
        predictor.study.scheme_at(pool.sites[0]), pool.size
    ):
        return None
    return (
        f"the region may be far too wide: {pool.title} has {pool.rows:,} {predictor.study.units} "
        "in all, too few for the noise of its sites"
    )


def _useless(predictor: Predictor, bound: Bound) -> str | None:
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
