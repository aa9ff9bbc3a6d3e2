"""The classes or groups that each get a promise of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedcredal.errors import InputError
from fedcredal.inputs.names import name_of
from fedcredal.schemes.scheme import Stratum
from fedcredal.types import Ints


@dataclass(frozen=True)
class Strata:
    """`among` names all the classes, or the groups. `guessed`: the shares come from the study."""

    listed: tuple[Stratum, ...]
    among: tuple[str, ...]
    by_class: bool
    guessed: bool

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> "Strata | None":
        classes = [name_of(label) for label in keys.get("classes", ())]
        groups, per_class = keys.get("groups", ()), keys["per_class"]
        if per_class and groups:
            raise InputError("a study takes `per_class` or `groups`, not both")
        _check_names(keys, "class_shares", classes, "classes")
        _check_names(keys, "group_shares", groups, "groups")
        if not (per_class or groups):
            return None
        if per_class and not classes:
            raise InputError("`per_class` needs `classes`")
        among = groups or classes
        rates = dict.fromkeys(among, keys["alpha"])
        if isinstance(per_class, dict):
            _check_names(keys, "per_class", classes, "classes")
            rates = {name: per_class[name] for name in classes if name in per_class}
        shares = keys.get("group_shares" if groups else "class_shares", {})
        unknown = len(among) - len(shares)
        rest = max(1 - sum(shares.values()), 0) / max(unknown, 1)
        listed = tuple(Stratum(name, rate, shares.get(name, rest)) for name, rate in rates.items())
        guessed = shares.keys() >= rates.keys() or bool(shares and unknown == 1)
        return cls(listed, tuple(among), not groups, guessed)

    @property
    def noun(self) -> str:
        return "class" if self.by_class else "group"

    @cached_property
    def positions(self) -> Ints:
        """The stratum of each class or group, or -1. A last -1 is for an unlisted group."""
        places = {stratum.name: k for k, stratum in enumerate(self.listed)}
        return np.array([*(places.get(name, -1) for name in self.among), -1])

    @property
    def missing_guess(self) -> str | None:
        if self.guessed:
            return None
        return (
            f"`{self.noun}_shares`, a rough share of the rows for each listed {self.noun}, as in "
            f'{self.noun}_shares = {{ "{self.listed[-1].name}" = 0.05 }}. A {self.noun} that is '
            "too rare at a site gets a region that says nothing"
        )


def _check_names(keys: Mapping[str, Any], key: str, known: Sequence[str], what: str) -> None:
    if strangers := keys.get(key, {}).keys() - set(known):
        raise InputError(f"`{key}` names {min(strangers)!r}, which is not among the `{what}`")
    if key.endswith("shares") and sum(keys.get(key, {}).values()) > 1.02:
        raise InputError(f"`{key}` add up to more than 1")
