"""The server's step: releases in, one predictor out."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

from fedcredal.errors import FedcredalWarning, InputError
from fedcredal.inputs.values import composed
from fedcredal.keeping.batches import Batch, apart
from fedcredal.keeping.tally import Tally
from fedcredal.server.bounds import bounds
from fedcredal.server.cautions import cautions
from fedcredal.server.gathering import gather
from fedcredal.server.members import members
from fedcredal.server.predictor import Predictor
from fedcredal.server.release_checks import check_sites
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.study.release import Release
from fedcredal.study.scoring import Scorer
from fedcredal.study.study import Study, check_study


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
