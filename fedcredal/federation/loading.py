"""Opening stored releases and predictors."""

from typing import Any

from fedcredal.federation.files import PathLike, read_text, unsealed
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.releases import Release
from fedcredal.federation.scoring import Scorer


def load(path: PathLike, *, scorer: Scorer | None = None) -> Any:
    """The Release or Predictor in a file. `scorer` is the study's custom score or embedding."""
    kind, content = unsealed(read_text(path), str(path), "release", "predictor")
    if kind == "release":
        return Release.from_content(content, str(path))
    predictor = Predictor.from_content(content, str(path))
    return predictor.using(scorer) if scorer else predictor


def load_release(path: PathLike) -> Release:
    return Release.from_json(read_text(path), str(path))


def load_predictor(path: PathLike) -> Predictor:
    return Predictor.from_content(unsealed(read_text(path), str(path), "predictor")[1], str(path))
