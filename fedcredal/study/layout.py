"""Which column of a header plays which part in a study. Files and frames both ask here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fedcredal.data.arrays import check_are_logits, from_logits
from fedcredal.data.names import NO_COLUMN, ROLES, find_columns, listed, name_of
from fedcredal.errors import InputError
from fedcredal.study.study import Study
from fedcredal.types import Floats

# A float32 can stray this far from a probability by rounding alone.
_ROUNDING = 1e-6


class Layout:
    """A header, read for a study.

    `roles` and `renamed` give other headers for the ROLES and the outputs. An error starts with
    `source`, and ends with `advice` if a column is missing.
    """

    def __init__(
        self,
        study: Study,
        header: Iterable[Any],
        roles: Mapping[str, str] | None = None,
        renamed: Mapping[str, str] | None = None,
        source: str = "the frame",
        advice: str = "",
    ) -> None:
        self.study, self.header = study, list(header)
        self.roles = {role: role for role in ROLES} | dict(roles or {})
        self.source, self._advice = source, advice
        self._outputs = outputs = output_headers(study, renamed or {})
        self._places = dict(zip(outputs, find_columns(self.header, outputs), strict=True))
        present = [k for k, name in enumerate(outputs) if self.has(name)]
        alone = [k for k in enough_alone(study) if present in ([k], [])]
        self.only = alone[-1] if alone else None
        """The position of the one output that is read, if the others follow from it."""
        self.output_names = outputs if self.only is None else [outputs[self.only]]

    @property
    def is_complete(self) -> bool:
        """Whether it has the outputs that are needed."""
        return all(map(self.has, self.output_names))

    def has(self, name: str) -> bool:
        if name not in self._places:
            self._places[name] = find_columns(self.header, [*self._outputs, name])[-1]
        return bool(self._places[name])

    def place(self, name: str) -> int:
        """Where the one column of this name stands."""
        if not self.has(name):
            raise InputError(
                f"{self.source} has no column named {name!r}. Its columns are "
                f"{listed(self.header)}{self._one_hot(name) or self._advice}"
            )
        if len(self._places[name]) > 1:
            raise InputError(f"{self.source} has more than one column named {name!r}")
        return self._places[name][0]

    def key(self, name: str) -> Any:
        """The column's name as the header spells it."""
        return self.header[self.place(name)]

    def role(self, usual: str) -> str | None:
        """The name of a role's column, if there is one that is not an output."""
        name = self.roles[usual]
        taken = [self._places[output] for output in self.output_names]
        if name == NO_COLUMN or (
            name == usual and (not self.has(name) or self._places[name] in taken)
        ):
            return None
        self.place(name)
        return name

    def labels(self) -> list[str]:
        """The names of the columns that hold a row's labels."""
        return self.study.task.label_headers(self.roles["label"])

    def unused(self, taken: Sequence[Any] = ()) -> list[int]:
        """The places of the columns that could name people, since they have no other part."""
        idle = {"person"} | ({"group"} if not self.study.groups else set())
        idle |= set() if self.study.horizon else {"event"}
        roles = [name for role, name in self.roles.items() if role not in idle]
        return places_without(self.header, [*self.output_names, *self.labels(), *roles, *taken])

    def _one_hot(self, name: str) -> str:
        parts = [f"{name}{mark}{label}" for mark in "_." for label in self.study.classes or ()]
        found = sum(map(bool, find_columns(self.header, parts)))
        return (
            ". If the labels are one-hot, add a column with each row's class" if found > 1 else ""
        )


def places_without(header: Sequence[Any], names: Sequence[Any]) -> list[int]:
    """The places of the columns that have none of these names."""
    taken = {k for found in find_columns(header, names) for k in found}
    return [k for k in range(len(header)) if k not in taken]


def output_headers(study: Study, renamed: Mapping[str, str]) -> list[str]:
    """The header of each of the study's outputs, in order. A custom score reads a `prediction`."""
    names = [name_of(name) for name in study.scoring.columns or ("prediction",)]
    if unknown := set(map(name_of, renamed)) - {*names, "*"}:
        raise InputError(
            f"the study has no column {min(unknown)!r} to rename, only {listed(names)}"
        )
    return headers_of(names, {"*": study.scoring.header_pattern, **renamed})


def headers_of(names: Iterable[str], renamed: Mapping[str, str]) -> list[str]:
    """Each name's own header in `renamed`, or else the one that its pattern `*` gives."""
    given = {name_of(name): header for name, header in renamed.items()}
    return [given.get(name, given.get("*", "*").replace("*", name)) for name in map(name_of, names)]


def enough_alone(study: Study) -> list[int]:
    """The outputs of which one says all: either of two probabilities, or the bound on a `side`."""
    if study.scoring.probabilities:
        return [0, 1] if len(study.classes or ()) == 2 else []
    return [k for k, name in enumerate(study.scoring.columns or ()) if name == study.side]


def completed(study: Study, values: Floats, only: int | None) -> Floats:
    """All the study's outputs, from those that were read. `only` is as in a Layout."""
    if study.scoring.logits and values.size:
        check_are_logits(values.min(), values.max(), values.size)
        values = from_logits(values, exclusive=study.scoring.probabilities)
    if not study.scoring.probabilities:
        return values if only is None else values.repeat(2, axis=1)
    if enough_alone(study) and ((values < 0).any() or (values > 1).any()):
        nearest = values.clip(0, 1)
        values = np.where(np.abs(values - nearest) <= _ROUNDING, nearest, values)
    if only is None:
        return values
    both = np.empty((len(values), 2))
    both[:, only], both[:, 1 - only] = values[:, 0], 1 - values[:, 0]
    return both
