"""The tables of scores and tasks. A score's fields are the study keys that it takes."""

from collections.abc import Container

from fedcredal.conformal.class_scores import Aps, Lac, Raps
from fedcredal.conformal.custom_scores import CustomClassScore, CustomScore
from fedcredal.conformal.interval_scores import Absolute, Cqr, Normalized
from fedcredal.conformal.log_loss import LogLoss
from fedcredal.conformal.prototype import PrototypeScore
from fedcredal.conformal.ratio import Ratio
from fedcredal.conformal.saps import Saps
from fedcredal.conformal.score import Score
from fedcredal.errors import InputError
from fedcredal.tasks.censored_times import CensoredTimes
from fedcredal.tasks.class_sets import ClassSets, PerClassSets
from fedcredal.tasks.decisions import Decisions, Precision
from fedcredal.tasks.intervals import Intervals
from fedcredal.tasks.losses import Loss, Losses
from fedcredal.tasks.masks import Masks, PixelRecall
from fedcredal.tasks.own_scores import OwnScores
from fedcredal.tasks.points import Points
from fedcredal.tasks.strata import Strata
from fedcredal.tasks.tags import Recall, Tags
from fedcredal.tasks.targets import Targets, WorstTarget
from fedcredal.tasks.task import Task

SCORES: dict[str, type[Score]] = {
    "lac": Lac,
    "aps": Aps,
    "raps": Raps,
    "saps": Saps,
    "nll": LogLoss,
    "recall": Recall,
    "precision": Precision,
    "absolute": Absolute,
    "normalized": Normalized,
    "cqr": Cqr,
    "ratio": Ratio,
    "prototype": PrototypeScore,
}
CUSTOM, LOSS = "custom:", "loss:"

# A study gets the first task that suits it.
TASKS: tuple[type[Task], ...] = (
    *(Masks, Tags, Decisions, PerClassSets, ClassSets),
    *(CensoredTimes, Intervals, Targets),
    *(Points, OwnScores, Losses),
)


def score_type(name: str, keys: Container[str] = ()) -> type[Score]:
    """`keys` are those that the study sets."""
    if name == "recall" and "classes" not in keys:
        return PixelRecall
    if name == "absolute" and "targets" in keys:
        return WorstTarget
    if name in SCORES:
        return SCORES[name]
    if name.removeprefix(CUSTOM) not in ("", name):
        return CustomClassScore if "classes" in keys else CustomScore
    if name.removeprefix(LOSS) not in ("", name):
        return Loss
    raise InputError(
        f"must be one of {', '.join(SCORES)}; or for a function of your own, '{CUSTOM}NAME' or "
        f"'{LOSS}NAME'"
    )


def task_for(score: Score, strata: Strata) -> Task:
    task = next(task for task in TASKS if task.suits(score, strata))
    return task(score=score, strata=strata)
