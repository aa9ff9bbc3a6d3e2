"""The tables of scores, tasks and schemes, and how a study's keys choose among them.

The fields of a score or a scheme are the study keys that it takes. A key that is set and that
belongs to neither is refused.
"""

from collections.abc import Container, Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import Field

from fedcredal.conformal.class_scores import (
    Aps,
    ClassScore,
    CustomClassScore,
    CustomScore,
    Lac,
    LogLoss,
    Raps,
    Saps,
)
from fedcredal.conformal.interval_scores import Absolute, Cqr, Normalized, Ratio
from fedcredal.conformal.prototype import PrototypeScore
from fedcredal.conformal.score import Score
from fedcredal.errors import InputError
from fedcredal.study.schemes.bands import BandCounts, BandScheme, SealedBands
from fedcredal.study.schemes.count_tree import TreeCounts
from fedcredal.study.schemes.evalue import EValueScheme, LossTotal
from fedcredal.study.schemes.ladder import LadderScheme, Steps
from fedcredal.study.schemes.pool import CellCounts, PoolScheme, SealedCells
from fedcredal.study.schemes.prototype import Ball, PrototypeScheme
from fedcredal.study.schemes.scheme import Scheme
from fedcredal.study.schemes.strata import StrataScheme, StrataSteps
from fedcredal.study.tasks.class_sets import ClassSets, PerClassSets
from fedcredal.study.tasks.decisions import Decisions, Precision
from fedcredal.study.tasks.intervals import CensoredTimes, Intervals, Targets, WorstTarget
from fedcredal.study.tasks.masks import Masks, PixelRecall
from fedcredal.study.tasks.own_scores import Loss, Losses, OwnScores
from fedcredal.study.tasks.points import Points
from fedcredal.study.tasks.strata import Strata
from fedcredal.study.tasks.tags import Recall, Tags
from fedcredal.study.tasks.task import Task

T = TypeVar("T")

Body: TypeAlias = Annotated[
    Steps
    | StrataSteps
    | CellCounts
    | SealedCells
    | TreeCounts
    | LossTotal
    | Ball
    | BandCounts
    | SealedBands,
    Field(discriminator="kind"),
]
"""The part of a release that depends on the site's data."""

# A study gets the first scheme whose key it sets.
SCHEMES: dict[str, type[Scheme]] = {
    "tails": BandScheme,
    "radius": PrototypeScheme,
    "contour": EValueScheme,
    "pooled": PoolScheme,
    "strata": StrataScheme,
    "alpha": LadderScheme,
}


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
    """The class of the score with this name, in a study that sets these `keys`."""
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


@dataclass(frozen=True)
class Assembly:
    """What a study's keys choose. `scheme` is for a site that is in none of the `pools`."""

    task: Task
    scheme: Scheme
    pool_scheme: Scheme | None


def assembled(keys: Mapping[str, Any]) -> Assembly:
    """The task and the schemes of a study that sets these `keys`."""
    _check_budget(keys)
    score_kind = score_type(keys["score"], keys)
    subject = (
        "a study with `targets`" if score_kind is WorstTarget else f"the score {keys['score']!r}"
    )
    others = _keys_of(*SCORES.values(), WorstTarget, PixelRecall) - _keys_of(score_kind)
    _refuse_others(keys, others & {"axes"}, "a study of anything but masks")
    _refuse_others(keys, others, subject)
    score, strata = _built(score_kind, keys, subject), Strata.of(keys)
    known = {**keys, "score": score, "pooled": keys["guarantee"] == "pooled"}
    task = next(task for task in TASKS if task.suits(score, strata))(score=score, strata=strata)
    known |= task.scheme_keys
    if strata.divided:
        known["strata"] = strata.listed
    scheme_kind = next(scheme for key, scheme in SCHEMES.items() if known.get(key))
    if strata.labelled and not scheme_kind.poolable:
        raise InputError(f"{scheme_kind.title} does not go with {subject}")
    pooling = scheme_kind if scheme_kind.adds_up else PoolScheme
    pool_keys = {"pools", "keepers", *_keys_of(pooling)} if scheme_kind.poolable else set()
    others = (
        (_keys_of(*SCHEMES.values()) | {"pools", "keepers"}) - _keys_of(scheme_kind) - pool_keys
    )
    _refuse_others(known, others, scheme_kind.title)
    if "cutoff_range" in keys:
        _refuse_others(keys, set() if scheme_kind.poolable else {"cutoff_range"}, scheme_kind.title)
        known["threshold_range"] = _as_thresholds(score, keys)
    known["with_others"] = task.outcome is not None
    scheme = _built(scheme_kind, known, scheme_kind.title)
    if (scheme_kind.adds_up and known["pooled"]) or "pools" in keys:
        return Assembly(
            task, scheme, _built(pooling, known | {"guarantee": "pooled"}, pooling.title)
        )
    return Assembly(task, scheme, None)


def score_defaults(name: Any) -> dict[str, Any]:
    """The keys that a score fills in. They are written out, so that no later default differs."""
    if not (isinstance(name, str) and name in SCORES):
        return {}
    filled = [field for field in fields(SCORES[name]) if field.default not in (None, MISSING)]
    return {field.name: field.default for field in filled} | SCORES[name].defaults


def _as_thresholds(score: Score, keys: Mapping[str, Any]) -> tuple[float, float]:
    """`cutoff_range` on the scale of scores, where a higher risk is a lower score."""
    if not (isinstance(score, ClassScore) and score.by_own_probability):
        raise InputError(
            f"the score {keys['score']!r} has no cut-off on risk, so it takes no `cutoff_range`. "
            "Use `lac` or `nll`"
        )
    if "threshold_range" in keys:
        raise InputError("`cutoff_range` replaces `threshold_range`: give only one of them")
    high, low = map(score.at, keys["cutoff_range"])
    if not low < high:
        raise InputError("the ends of `cutoff_range` are too close to tell apart")
    return low, high


def _check_budget(keys: Mapping[str, Any]) -> None:
    if keys["private"] and "epsilon" not in keys:
        raise InputError("a private study needs `epsilon`")
    if keys["private"] and keys["guarantee"] == "superset" and keys["delta"] < 1e-30:
        raise InputError(
            "`superset` needs a `delta` above 0 (at least 1e-30): no informative superset is "
            "purely epsilon-private. The guarantee `coverage` needs no delta"
        )


def _keys_of(*kinds: Any) -> set[str]:
    return {field.name for kind in kinds for field in fields(kind)}


def _built(kind: type[T], keys: Mapping[str, Any], subject: str) -> T:
    for field in fields(kind):  # type: ignore[arg-type]
        if field.default is MISSING and field.name not in keys:
            raise InputError(f"{subject} needs `{field.name}`")
    return kind(**{name: keys[name] for name in _keys_of(kind) & keys.keys()})


def _refuse_others(keys: Mapping[str, Any], others: set[str], subject: str) -> None:
    if found := sorted(others & keys.keys()):
        shown = "`per_class` or `groups`" if found[0] == "strata" else f"`{found[0]}`"
        raise InputError(f"{subject} takes no {shown}")
