"""Opening any stored file."""

from fedcredal.assess.recheck import Recheck
from fedcredal.data.files import PathLike, read_text
from fedcredal.server.members import PredictorFile
from fedcredal.server.predictor import Predictor
from fedcredal.site.surveying import Survey
from fedcredal.site.tally import Tally
from fedcredal.stored.envelope import KINDS, MOST_BYTES, unwrapped
from fedcredal.study.release import Release
from fedcredal.study.tasks.own_scores import Scorer

DOCUMENTS: dict[str, type[Release | Survey | Recheck | Tally]] = {
    kind.kind: kind for kind in (Release, Survey, Recheck, Tally)
}


def load(
    path: PathLike, *, scorer: Scorer | None = None
) -> Predictor | Release | Survey | Recheck | Tally:
    """Open a predictor, a release, a survey, a recheck or a tally.

    Parameters
    ----------
    path : str or Path
    scorer : callable, optional
        For a predictor, the function behind its custom score or embedding.

    Returns
    -------
    Predictor, Release, Survey, Recheck or Tally
        Whichever the file holds. `Predictor.load` and its like open one kind, and refuse the rest.

    Examples
    --------
    >>> import tempfile, fedcredal as fc
    >>> release = fc.release(fc.Study(score="absolute", epsilon=1), [0] * 900, range(900), site="a")
    >>> release.save(path := tempfile.mkdtemp() + "/a.json")
    >>> load(path) == release
    True
    """
    kind, content = unwrapped(read_text(path, MOST_BYTES), str(path), *KINDS)
    if kind != "predictor":
        return DOCUMENTS[kind].from_content(content, str(path))
    predictor = Predictor.from_file(PredictorFile.from_content(content, str(path)))
    return predictor.using(scorer) if scorer else predictor
