"""The table of scores. A score's fields are the study keys that it takes."""

from fedcredal.conformal.class_scores import Aps, Lac, Raps
from fedcredal.conformal.custom_scores import CustomClassScore, CustomScore
from fedcredal.conformal.interval_scores import Absolute, Cqr, Normalized
from fedcredal.conformal.log_loss import LogLoss
from fedcredal.conformal.prototype import PrototypeScore
from fedcredal.conformal.saps import Saps
from fedcredal.conformal.score import Score
from fedcredal.errors import InputError

SCORES: dict[str, type[Score]] = {
    "lac": Lac,
    "aps": Aps,
    "raps": Raps,
    "saps": Saps,
    "nll": LogLoss,
    "absolute": Absolute,
    "normalized": Normalized,
    "cqr": Cqr,
    "prototype": PrototypeScore,
}
CUSTOM = "custom:"


def score_type(name: str, *, with_classes: bool = False) -> type[Score]:
    if name in SCORES:
        return SCORES[name]
    if name.removeprefix(CUSTOM) not in ("", name):
        return CustomClassScore if with_classes else CustomScore
    raise InputError(
        f"must be one of {', '.join(SCORES)}, or '{CUSTOM}NAME' for a function of your own"
    )
