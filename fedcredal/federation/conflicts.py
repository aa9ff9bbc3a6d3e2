"""Which of a study's keys go together. Each rule is its message, and whether it is broken."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedcredal.federation.study import Study

CLASS_SCORES = ("lac", "aps", "raps", "nll")
INTERVAL_SCORES = ("absolute", "normalized", "cqr")
PROTOTYPE = "prototype"


def conflicts(study: "Study") -> list[str]:
    """The rules that the study breaks."""
    pooled, superset = study.guarantee == "pooled", study.guarantee == "superset"
    rules = {
        f"the score {study.score!r} needs `classes`": (
            study.score in CLASS_SCORES and study.classes is None
        ),
        f"the score {study.score!r} is for regression, and takes no `classes`": (
            study.score in INTERVAL_SCORES and study.classes is not None
        ),
        "a private study needs `epsilon`": study.private and study.epsilon is None,
        "`superset` needs a `delta` above 0 (at least 1e-30): no informative superset is "
        "purely epsilon-private. The guarantee `coverage` needs no delta": (
            study.private and superset and study.delta < 1e-30
        ),
        "`per_class` needs `classes`": study.per_class and study.classes is None,
        "`per_class` divides the budget between the `levels`, and takes at most 10": (
            study.per_class and study.private and len(study.levels or ()) > 10
        ),
        "`pooled` releases every level for all classes together, so it takes neither "
        "`levels` nor `per_class`": pooled and (study.per_class or study.levels is not None),
        "`penalty` and `free_ranks` belong to the score 'raps'": (
            study.score != "raps" and (study.penalty, study.free_ranks) != (None, None)
        ),
    }
    rules |= _evalue_rules(study) | _prototype_rules(study)
    return [rule for rule, broken in rules.items() if broken]


def _evalue_rules(study: "Study") -> dict[str, bool]:
    if study.contour != "evalue":
        return {'`cap` belongs to contour = "evalue"': study.cap is not None}
    return {
        "a private e-value contour needs `cap`, the public value at which losses are clipped": (
            study.private and study.cap is None
        ),
        "an e-value contour has the guarantee `superset` only": study.guarantee != "superset",
        "an e-value contour holds every level for all classes together, so it takes neither "
        "`levels` nor `per_class`": study.per_class or study.levels is not None,
        "the score 'prototype' has no e-value contour": study.score == PROTOTYPE,
    }


def _prototype_rules(study: "Study") -> dict[str, bool]:
    if study.score != PROTOTYPE:
        keys = (study.features, study.radius, study.embedding, study.dimension)
        return {
            "`features`, `radius`, `embedding` and `dimension` belong to the score 'prototype'": (
                any(key is not None for key in keys)
            )
        }
    return {
        "the score 'prototype' needs `radius`: points are projected onto the public ball of that "
        "radius around the origin": study.radius is None,
        "the score 'prototype' needs `features`, the names of the outcome's columns, or an "
        "`embedding`": study.features is None and study.embedding is None,
        "`embedding` and `dimension`, the count of numbers that it gives a row, go together": (
            (study.embedding is None) != (study.dimension is None)
        ),
        "the score 'prototype' takes no `classes`": study.classes is not None,
        "the score 'prototype' cannot be `pooled`: each site has its own centre": (
            study.guarantee == "pooled"
        ),
    }
