"""The types of a study's keys, each with its check.

A key that is declared as `Variable[...]` is one that a server may vary without asking a site's
operator. Mark a key so only if no value of it can make a checked table fail. If a server could
choose `classes`, say, a failure would tell it that some row has a label that it left out.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from math import isfinite
from numbers import Real
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainSerializer

from fedcredal.conformal.contour import meant
from fedcredal.data.names import name_of
from fedcredal.data.values import Name, RowCount, composed, is_printable, numeral
from fedcredal.errors import InputError
from fedcredal.privacy.sharing import checked_public_key
from fedcredal.study.assembly import score_type

MOST_SITES = 20_000
MOST_FEATURES = 4096
MOST_KEEPERS = 5

T = TypeVar("T")
_MARK = "a server may vary this key"

Variable: TypeAlias = Annotated[T, _MARK]


def variable_keys(model: type[BaseModel]) -> set[str]:
    """The keys that are declared as `Variable[...]`. Every other key is fixed."""
    return {key for key, field in model.model_fields.items() if _MARK in field.metadata}


def checked_alpha(alpha: Any) -> float:
    """The miss rate that was meant: 1 - 0.9 is 0.1."""
    if isinstance(alpha, Iterable) and not isinstance(alpha, str):
        raise InputError(
            "alpha is one miss rate. For several, give one as `alpha` and list the rest as `levels`"
        )
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise InputError("alpha is a miss rate strictly between 0 and 1: 0.1 for 90% coverage")
    return float(meant(float(str(alpha) if isinstance(alpha, np.floating) else alpha)))


def _miss_rate(alpha: Any) -> Any:
    return alpha if isinstance(alpha, str) else checked_alpha(alpha)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _known_score(score: str) -> str:
    score_type(score)
    return score


def _ordered(names: Any) -> Any:
    if isinstance(names, set | frozenset):
        raise ValueError("must be a list, in the order of the model's columns, not a set")
    return names


def _refuse_repeats(names: Iterable[str]) -> None:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice")


def _distinct(names: tuple[Any, ...]) -> tuple[Any, ...]:
    names = tuple(name.item() if isinstance(name, np.generic) else name for name in names)
    for name in names:
        named = isinstance(name, str) and is_printable(name)
        if not (named or (isinstance(name, int | float) and abs(name) < 2**63)):
            raise ValueError(f"each must be a name or a number, not {name!r:.60}")
    _refuse_repeats(map(name_of, names))
    return names


def _by_name(values: Any) -> Any:
    if isinstance(values, list | tuple):
        raise ValueError("must give a number for each name, as in { positive = 0.1 }")
    if not isinstance(values, Mapping):
        return values
    _refuse_repeats(map(name_of, values))
    return {name_of(name): value for name, value in values.items()}


def _with_row_counts(sites: Any) -> Any:
    if isinstance(sites, list | tuple | set | type({}.keys()) | Mapping):
        _refuse_repeats(composed(str(site).strip()) for site in sites)
        rows = sites if isinstance(sites, Mapping) else dict.fromkeys(sites)
        return {numeral(site): None if rows[site] == "unknown" else rows[site] for site in sites}
    return sites


def _different_keys(keepers: dict[str, str]) -> dict[str, str]:
    if not 2 <= len(keepers) <= MOST_KEEPERS:
        raise ValueError(f"must name 2 to {MOST_KEEPERS} keepers, each with its public key")
    if len(set(keepers.values())) < len(keepers):
        raise ValueError("two have the same key, and that one keeper could then open both shares")
    return keepers


def _unknown_mark(label: Any) -> int | str:
    if str(label).lower() == "nan":
        return "nan"
    if not (isinstance(label, Real) and float(label).is_integer() and abs(float(label)) < 2**53):
        raise ValueError("must be a whole number, or nan")
    if label in (0, 1):
        raise ValueError("cannot be 0 or 1, which mean false and true")
    return int(float(label))


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not ends[0] < ends[1]:
        raise ValueError("must be [low, high], with low below high")
    return ends


def _with_words_for_infinity(ends: tuple[float, float]) -> list[float | str]:
    return [end if isfinite(end) else str(end) for end in ends]


MissRate: TypeAlias = Annotated[float, BeforeValidator(_miss_rate), AfterValidator(checked_alpha)]
Axes: TypeAlias = Annotated[int, Field(ge=1, le=8), BeforeValidator(_number)]
UnknownMark: TypeAlias = Annotated[int | Literal["nan"], BeforeValidator(_unknown_mark)]
Share: TypeAlias = Annotated[float, Field(gt=0, le=1)]
Epsilon: TypeAlias = Annotated[float, Field(ge=0.001), BeforeValidator(_number)]
Magnitude: TypeAlias = Annotated[float, Field(ge=1e-12, le=1e15), BeforeValidator(_number)]
ScoreName: TypeAlias = Annotated[Name, AfterValidator(_known_score)]
Classes: TypeAlias = Annotated[
    tuple[Any, ...],
    Field(min_length=2, max_length=100_000),
    BeforeValidator(_ordered),
    AfterValidator(_distinct),
]
Features: TypeAlias = Annotated[
    tuple[Name, ...],
    Field(min_length=1, max_length=MOST_FEATURES),
    BeforeValidator(_ordered),
    AfterValidator(_distinct),
]
Groups: TypeAlias = Annotated[
    tuple[Any, ...],
    Field(min_length=1, max_length=1000),
    BeforeValidator(_ordered),
    AfterValidator(_distinct),
    AfterValidator(lambda names: tuple(map(name_of, names))),
]
PerClass: TypeAlias = Annotated[
    Annotated[dict[str, MissRate], Field(min_length=1)] | bool, BeforeValidator(_by_name)
]
Shares: TypeAlias = Annotated[dict[str, Share], BeforeValidator(_by_name)]
Targets: TypeAlias = Annotated[
    dict[Name, Magnitude], Field(min_length=1, max_length=1000), BeforeValidator(_by_name)
]
Sites: TypeAlias = Annotated[
    dict[Name, RowCount | None],
    Field(min_length=1, max_length=MOST_SITES),
    BeforeValidator(_with_row_counts),
]
Pools: TypeAlias = dict[Name, Annotated[tuple[Name, ...], Field(min_length=1)]]
PublicKey: TypeAlias = Annotated[str, AfterValidator(checked_public_key)]
Keepers: TypeAlias = Annotated[dict[Name, PublicKey], AfterValidator(_different_keys)]
_End: TypeAlias = Annotated[float, Field(ge=-1e20, le=1e20)]
Range: TypeAlias = Annotated[tuple[_End, _End], AfterValidator(_rising)]
_Risk: TypeAlias = Annotated[float, Field(ge=0, le=1)]
RiskRange: TypeAlias = Annotated[tuple[_Risk, _Risk], AfterValidator(_rising)]
_OpenEnd: TypeAlias = Annotated[float, Field(allow_inf_nan=True)]
OpenRange: TypeAlias = Annotated[
    tuple[_OpenEnd, _OpenEnd],
    AfterValidator(_rising),
    PlainSerializer(_with_words_for_infinity, when_used="json"),
]
