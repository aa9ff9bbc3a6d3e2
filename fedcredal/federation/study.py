"""Everything public about a study, agreed before anyone looks at data."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from fedcredal.errors import InputError
from fedcredal.federation.conflicts import CLASS_SCORES as CLASS_SCORES
from fedcredal.federation.conflicts import INTERVAL_SCORES as INTERVAL_SCORES
from fedcredal.federation.conflicts import PROTOTYPE as PROTOTYPE
from fedcredal.federation.conflicts import conflicts
from fedcredal.federation.files import PathLike, read_toml, write_text
from fedcredal.federation.values import Level, Name, Rows, Value, digest, explained
from fedcredal.inputs.names import name_of

CUSTOM = "custom:"
MOST_SITES = 20_000
_MOST_BYTES = 4_000_000
_MOST_FEATURES = 4096
_Size = Annotated[float, Field(ge=1e-12, le=1e15)]


class Study(Value):
    """The settings that all sites share. The keys are described in docs/formats.md.

    >>> Study(score="lac", classes=["flu", "cold"], epsilon=1).guarantee
    'superset'
    """

    name: Name | None = None
    model: Name | None = None
    score: Name
    classes: Annotated[tuple[Any, ...], Field(min_length=2, max_length=100_000)] | None = None
    alpha: float = 0.1
    private: bool = True
    epsilon: float | None = None
    delta: Annotated[float, Field(ge=0, lt=1)] = 1e-6
    guarantee: Literal["superset", "coverage", "pooled"] = "superset"
    levels: Annotated[tuple[Level, ...], Field(max_length=100)] | None = None
    risk: Annotated[float, Field(ge=1e-12, le=0.5)] = 1e-5
    unit: Literal["row", "person"] = "row"
    per_class: bool = False
    penalty: Annotated[float, Field(gt=0, le=10)] | None = None
    free_ranks: Annotated[int, Field(ge=0, le=100_000)] | None = None
    sites: Annotated[dict[Name, Rows | None], Field(min_length=1, max_length=MOST_SITES)] | None = (
        None
    )
    contour: Literal["pvalue", "evalue"] | None = None
    cap: _Size | None = None
    features: Annotated[tuple[Name, ...], Field(min_length=1, max_length=_MOST_FEATURES)] | None = (
        None
    )
    radius: _Size | None = None
    embedding: Name | None = None
    dimension: Annotated[int, Field(ge=1, le=_MOST_FEATURES)] | None = None

    def __init__(self, **keys: Any) -> None:
        with explained("invalid study"):
            super().__init__(**keys)

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, keys: Any) -> Any:
        if keys.get("score") == "raps":
            defaults = {"penalty": 0.01, "free_ranks": 1}
            keys = keys | {key: value for key, value in defaults.items() if keys.get(key) is None}
        if keys.get("contour") == "pvalue":  # The default, spelled out, is the same study.
            keys = keys | {"contour": None}
        return keys

    @field_validator("score")
    @classmethod
    def _known_score(cls, score: str) -> str:
        built_in = (*CLASS_SCORES, *INTERVAL_SCORES, PROTOTYPE)
        if score in built_in or score.removeprefix(CUSTOM) not in ("", score):
            return score
        known = ", ".join(built_in)
        raise ValueError(f"must be one of {known}, or '{CUSTOM}NAME' for a function of your own")

    @field_validator("classes", "features", mode="before")
    @classmethod
    def _ordered(cls, classes: Any) -> Any:
        if isinstance(classes, set | frozenset):
            raise ValueError("must be a list, in the order of the model's columns, not a set")
        return classes

    @field_validator("classes")
    @classmethod
    def _distinct_classes(cls, classes: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
        if classes is None:
            return None
        classes = tuple(c.item() if isinstance(c, np.generic) else c for c in classes)
        for label in classes:
            named = isinstance(label, str) and label.strip() and label.isprintable()
            if not (named or (isinstance(label, int | float) and abs(label) < 2**63)):
                raise ValueError(f"each must be a name or a number, not {label!r:.60}")
        _refuse_repeats([name_of(label) for label in classes])
        return classes

    @field_validator("features")
    @classmethod
    def _distinct_features(cls, features: tuple[str, ...] | None) -> tuple[str, ...] | None:
        _refuse_repeats([name_of(feature) for feature in features or ()])
        return features

    @field_validator("alpha")
    @classmethod
    def _miss_rate(cls, alpha: float) -> float:
        return checked_alpha(alpha)

    @field_validator("epsilon", "cap", "radius", mode="before")
    @classmethod
    def _not_a_flag(cls, number: Any) -> Any:
        if isinstance(number, bool):
            raise ValueError("must be a number")
        return number

    @field_validator("epsilon")
    @classmethod
    def _positive_budget(cls, epsilon: float | None) -> float | None:
        if epsilon is not None and epsilon < 0.001:
            raise ValueError("the privacy budget must be positive, and at least 0.001")
        return epsilon

    @field_validator("levels")
    @classmethod
    def _holding_alpha(cls, levels: tuple[float, ...] | None, info: Any) -> Any:
        return None if levels is None else tuple(sorted({*levels, info.data.get("alpha", 0.1)}))

    @field_validator("sites", mode="before")
    @classmethod
    def _with_row_counts(cls, sites: Any) -> Any:
        if isinstance(sites, list | tuple | set | type({}.keys())):
            _refuse_repeats([str(site).strip() for site in sites])
            return dict.fromkeys(sites)
        if isinstance(sites, Mapping):
            _refuse_repeats([str(site).strip() for site in sites])
            return {site: None if rows == "unknown" else rows for site, rows in sites.items()}
        return sites

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if broken := conflicts(self):
            raise ValueError("; ".join(broken))
        return self

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the study. Keys that are not set play no part, so later keys can be added."""
        keys = self.model_dump(mode="json", exclude_none=True)
        if self.classes:
            keys["classes"] = [name_of(label) for label in self.classes]
        return digest(keys)

    @cached_property
    def smallest_site(self) -> tuple[str, int] | None:
        """The name and size of the smallest site whose size is stated."""
        stated = [(site, rows) for site, rows in (self.sites or {}).items() if rows]
        return min(stated, key=lambda site: site[1], default=None)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Study) and self.fingerprint == other.fingerprint

    def replace(self, **changes: Any) -> "Study":
        """A study with some keys changed."""
        return Study(**self.model_dump() | changes)

    @classmethod
    def load(cls, path: PathLike) -> "Study":
        """Read a `study.toml`."""
        keys = read_toml(path, _MOST_BYTES)
        try:
            return cls(**keys)
        except (InputError, TypeError) as error:
            raise InputError(f"{path}: {error}") from None

    def save(self, path: PathLike) -> None:
        """Write a `study.toml`. Every setting is spelled out, so defaults cannot change it."""
        import tomlkit

        keys = self.model_dump(mode="json", exclude_none=True)
        if self.sites:
            keys["sites"] = {site: rows or "unknown" for site, rows in self.sites.items()}
        write_text(path, tomlkit.dumps(keys))


def check_study(study: object) -> None:
    if not isinstance(study, Study):
        raise InputError(f"expected a Study, not a {type(study).__name__}. Study.load reads a file")


def checked_alpha(alpha: float) -> float:
    """`alpha`, if it is a miss rate."""
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise InputError("alpha is a miss rate strictly between 0 and 1: 0.1 for 90% coverage")
    return float(alpha)


def _refuse_repeats(names: list[str]) -> None:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice")
