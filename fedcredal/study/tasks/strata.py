"""Which promise a row belongs to. A plain study has one, for every row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedcredal.conformal.contour import Contour
from fedcredal.data.names import name_of
from fedcredal.errors import InputError
from fedcredal.study.schemes.scheme import Stratum
from fedcredal.types import Floats, Ints

MOST_STRATA = 100_000
_LABELLED = 0.75


@dataclass(frozen=True)
class Division:
    """One way to divide the rows: by class, or by group.

    `among` names all the parts, and `listed` those with a promise. `guessed` means that their
    shares come from the study.
    """

    noun: str
    among: tuple[str, ...]
    listed: tuple[Stratum, ...]
    guessed: bool

    @classmethod
    def of(
        cls, noun: str, among: Sequence[str], rates: Mapping[str, float], keys: Mapping[str, Any]
    ) -> "Division":
        shares = keys.get(f"{noun}_shares", {})
        unknown = len(among) - len(shares)
        rest = max(1 - sum(shares.values()), 0) / max(unknown, 1)
        listed = tuple(Stratum(name, rate, shares.get(name, rest)) for name, rate in rates.items())
        overlapping = noun == "class" and keys["unit"] == "person" and not rest
        guessed = shares.keys() >= rates.keys() or bool(shares and unknown == 1 and not overlapping)
        return cls(noun, tuple(among), listed, guessed)

    @cached_property
    def positions(self) -> Ints:
        """Each part's place among the listed ones, or -1. A last -1 is for an unlisted group."""
        places = {part.name: k for k, part in enumerate(self.listed)}
        return np.array([*(places.get(name, -1) for name in self.among), -1])


@dataclass(frozen=True)
class Strata:
    """The parts of the rows that each get a threshold and a promise of their own.

    With both classes and groups, each listed class within each group is one. They are in the order
    of the groups, and a share is guessed as the product of the two.
    """

    alpha: float
    classes: Division | None = None
    groups: Division | None = None
    labelled: float | None = None
    """If only the cases that have a true label are promised anything: the guess of their share."""
    of_people: bool = False
    by_answer: bool = False
    """Whether a row's class is the one that the rule answers, in place of its label."""

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> "Strata":
        names, alpha = [name_of(label) for label in keys.get("classes", ())], keys["alpha"]
        per_class, listed = keys["per_class"], keys.get("groups", ())
        if per_class and not names:
            raise InputError("`per_class` needs `classes`")
        _check_names(keys, "class_shares", names, "classes")
        _check_names(keys, "group_shares", listed, "groups")
        rates = dict.fromkeys(names, alpha)
        if isinstance(per_class, dict):
            _check_names(keys, "per_class", names, "classes")
            rates = {name: per_class[name] for name in names if name in per_class}
        if len(rates) * len(listed) > MOST_STRATA and per_class:
            raise InputError(f"listed classes times groups may be at most {MOST_STRATA:,}")
        strata = cls(
            alpha,
            Division.of("class", names, rates, keys) if per_class else None,
            Division.of("group", listed, dict.fromkeys(listed, alpha), keys) if listed else None,
            keys.get("labelled_share", _LABELLED) if keys["score"] == "recall" else None,
            keys["unit"] == "person",
            keys["score"] == "precision",
        )
        [(name, times)] = Counter(strata.names).most_common(1)
        if times > 1:
            raise InputError(
                f"two pairs of a class and a group would both be called {name!r}. Rename a group"
            )
        return strata

    @cached_property
    def chances(self) -> Floats:
        """For each listed class, the chance that a unit which has it is counted in it.

        A person may have several classes and is counted once, so they draw one of them. These
        chances give every class the same expected count. Without classes there is one chance, of 1.
        """
        if self.by_answer or not (self.classes and self.of_people):
            return np.ones(len(self.classes.listed) if self.classes else 1)
        shares = np.array([part.share for part in self.classes.listed])
        rarity = 1 / shares if shares.all() else np.ones(len(shares))
        return rarity / rarity.sum()

    @cached_property
    def listed(self) -> tuple[Stratum, ...]:
        """Each stratum, with the share of all units that is expected to be counted in it."""
        everyone = (Stratum("", self.alpha, 1.0),)
        groups = self.groups.listed if self.groups else everyone
        if not self.classes:
            return tuple(g._replace(share=g.share * (self.labelled or 1)) for g in groups)
        return tuple(
            Stratum(
                f"{of_class.name}, {group.name}" if group.name else of_class.name,
                of_class.alpha,
                of_class.share * chance * group.share,
                prevalence=of_class.share,
                full_share=of_class.share * group.share,
            )
            for group in groups
            for of_class, chance in zip(self.classes.listed, self.chances.tolist(), strict=True)
        )

    def __len__(self) -> int:
        return len(self.listed)

    @property
    def divided(self) -> bool:
        """Whether a row's stratum, and so each stratum's size, is private."""
        return bool(self._divisions or self.labelled or self.by_answer)

    @cached_property
    def levels(self) -> tuple[float, ...]:
        """The miss rate that each stratum is promised."""
        return tuple(stratum.alpha for stratum in self.listed)

    @cached_property
    def names(self) -> tuple[str | None, ...]:
        """Each stratum's name. The one stratum of a plain study has none."""
        return tuple(stratum.name or None for stratum in self.listed)

    @property
    def noun(self) -> str:
        return " and ".join(division.noun for division in self._divisions)

    @property
    def missing_guess(self) -> str | None:
        """The shares that the study has yet to guess, in words."""
        for division in reversed(self._divisions):
            if not division.guessed:
                noun, name = division.noun, division.listed[-1].name
                return (
                    f"`{noun}_shares`, a rough share of the rows for each listed {noun}, as in "
                    f'{noun}_shares = {{ "{name}" = SHARE }}. A {noun} that is too rare at a site '
                    "gets a region that says nothing"
                )
        return None

    def places(self, rows: int, labels: Any, groups: Ints | None) -> Ints:
        """Each row's stratum, or -1. If that goes `by_answer`, it is the first of its group."""
        if not self.classes:
            return np.zeros(rows, dtype=np.int64) if groups is None else groups
        places = (
            np.zeros(rows, dtype=np.int64) if self.by_answer else self.classes.positions[labels]
        )
        if groups is None:
            return places
        return np.where((places < 0) | (groups < 0), -1, groups * len(self.classes.listed) + places)

    def thresholds_of(self, thresholds: Floats, groups: Ints | None) -> Floats:
        """A threshold for each listed class, or else just one. With groups, each row has its own.

        A row in no listed group has no promise, and gets the widest region.
        """
        if groups is None or not self.groups:
            return thresholds
        table = thresholds.reshape(len(self.groups.listed), -1)
        return np.vstack([table, table.max(axis=0)])[groups]

    @property
    def _divisions(self) -> list[Division]:
        return [division for division in (self.classes, self.groups) if division]


def in_groups(contours: Sequence[Contour], scores: Floats, groups: Ints | None) -> Floats:
    """Each row's scores under its group's contour. A row in no listed group gets the highest."""
    if groups is None:
        return contours[0](scores)
    values = np.zeros(scores.shape)
    for k, contour in enumerate(contours):
        rows = (groups == k) | (groups < 0)
        values[rows] = np.maximum(values[rows], contour(scores[rows]))
    return values


def _check_names(keys: Mapping[str, Any], key: str, known: Sequence[str], what: str) -> None:
    if strangers := keys.get(key, {}).keys() - set(known):
        raise InputError(f"`{key}` names {min(strangers)!r}, which is not among the `{what}`")
    exclusive = key == "group_shares" or (key == "class_shares" and keys["unit"] == "row")
    if exclusive and sum(keys.get(key, {}).values()) > 1.02:
        raise InputError(f"`{key}` add up to more than 1")
