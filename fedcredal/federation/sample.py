"""A site's calibration rows, checked and scored. A Sample never leaves its site."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedcredal.conformal.class_scores import ClassScore
from fedcredal.conformal.custom_scores import CustomScore
from fedcredal.conformal.interval_scores import IntervalScore
from fedcredal.conformal.prototype import PrototypeScore
from fedcredal.errors import InputError
from fedcredal.federation.scoring import (
    Scorer,
    checked_blocks,
    checked_labels,
    checked_outputs,
    output_columns,
    output_matrix,
    score_of,
)
from fedcredal.federation.study import Study, check_study
from fedcredal.inputs import arrays
from fedcredal.inputs.names import name_of
from fedcredal.privacy.noise import Noise
from fedcredal.types import Floats, Ints


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """What a mechanism reads from each row, and whose row it is.

    `values` holds one score a row, or (score, class position) under `per_class`, or a point
    for the score `prototype`. `people` numbers each row's person from 0 with no gaps, or is None
    if the unit is the row.
    """

    values: Floats
    people: Ints | None = None

    @property
    def size(self) -> int:
        """The public count: of people if they are the unit, else of rows."""
        return len(self.values) if self.people is None else int(self.people.max()) + 1

    def one_row_each(self, noise: Noise) -> Floats:
        """All the rows, or one for each person, picked at random."""
        if self.people is None:
            return self.values
        order = noise.permutation(len(self.values))
        return self.values[order[np.unique(self.people[order], return_index=True)[1]]]


def prepare(
    study: Study,
    outputs: Any,
    labels: Any = None,
    *,
    person: Any = None,
    scorer: Scorer | None = None,
) -> Sample:
    """Check and score a site's rows. Every error about the data is raised here."""
    check_study(study)
    arrays.check_aligned(outputs, labels, person)
    score = score_of(study, scorer)
    matrix = output_matrix(study, outputs)
    if not len(matrix):
        raise InputError("the site has no rows")
    if not isinstance(score, PrototypeScore):
        values = _scores(study, score, matrix, labels)
    elif labels is None:
        values = score.row_by_row(checked_outputs(study, matrix))
    else:
        raise InputError("the score 'prototype' takes no labels: its rows are the outcomes")
    return Sample(values, checked_people(study, persons_of(study, outputs, person), len(values)))


def persons_of(study: Study, outputs: Any, person: Any) -> Any:
    """`person` if it is given, else a frame's column of that name, unless that is an output."""
    if person is None and "person" in map(name_of, getattr(outputs, "columns", ())):
        return None if "person" in (output_columns(study) or ()) else outputs["person"]
    return person


def _scores(
    study: Study, score: ClassScore | IntervalScore | CustomScore, matrix: Floats, labels: Any
) -> Floats:
    if labels is None:
        raise InputError(f"the score {study.score!r} needs each row's label")
    truth: Any = checked_labels(study, labels, len(matrix))
    measure: Any = score.of
    if isinstance(score, CustomScore):
        measure = score.row_by_row
    elif isinstance(score, IntervalScore):
        measure = score.settled
    with np.errstate(over="ignore"):
        parts = [measure(block, truth[rows]) for rows, block in checked_blocks(study, matrix)]
    scores = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return np.column_stack([scores, truth]) if study.per_class else scores


def checked_people(study: Study, person: Any, rows: int) -> Ints | None:
    """Each row's person, numbered from 0 with no gaps; None if the unit is the row."""
    if study.unit == "row":
        if person is not None:
            raise InputError(
                "the rows name a person, but the study's unit is 'row', which does not protect "
                'people with several rows. The study needs unit = "person"'
            )
        return None
    if person is None:
        raise InputError("the study's unit is 'person', so each row needs its `person`")
    if type(person) is np.ndarray and person.dtype.kind in "iu" and person.shape == (rows,):
        return np.unique(person, return_inverse=True)[1]
    distinct, codes = arrays.factorize(person, "person identifiers")
    if len(codes) != rows:
        raise InputError(f"there are {rows:,} rows of outputs but {len(codes):,} persons")
    numbers: dict[str, int] = {}
    merged = np.array([numbers.setdefault(name_of(name), len(numbers)) for name in distinct])
    return np.unique(merged[codes], return_inverse=True)[1]
