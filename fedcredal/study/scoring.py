"""A model's outputs, labels and groups, checked against a study."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from fedcredal.conformal.custom_scores import ScoreFunction
from fedcredal.conformal.prototype import Embedding
from fedcredal.conformal.rows import in_blocks
from fedcredal.errors import InputError, RowError
from fedcredal.inputs import arrays
from fedcredal.inputs.names import loosely, name_of
from fedcredal.study.study import Study
from fedcredal.types import Floats, Ints

Scorer: TypeAlias = ScoreFunction | Embedding
"""The function behind a custom score, or behind a prototype's embedding."""

# Work on this many values at a time stays in the processor's cache.
_BLOCK_VALUES = 2**18


def takes_one_probability(study: Study) -> bool:
    """With two classes, one probability says all."""
    return study.scoring.probabilities and len(study.classes or ()) == 2


def with_complement(probability: Floats, position: int) -> Floats:
    """(rows, 2), from the probability of the class at `position`."""
    both = np.empty((len(probability), 2))
    both[:, position], both[:, 1 - position] = probability, 1 - probability
    return both


def output_matrix(study: Study, outputs: Any) -> Floats:
    """(rows, columns), in the study's order. `checked_blocks` checks the values."""
    names = study.scoring.columns
    if not (names and takes_one_probability(study)):
        return arrays.matrix(outputs, names)
    header = arrays.header_of(outputs)
    if header is not None and not arrays.is_numbered(header):
        found = [k for k in (0, 1) if name_of(names[k]) in map(name_of, header)]
        if len(found) == 1:
            return with_complement(arrays.matrix(outputs, [names[found[0]]])[:, 0], found[0])
    elif (values := arrays.numbers(outputs, "outputs")).shape[1:] in ((), (1,)) and values.ndim:
        # A series may be named after the first class. pandas also names series 0 by itself.
        name = getattr(outputs, "name", None)
        first = isinstance(name, str) and name == name_of(names[0])
        return with_complement(values.reshape(-1), 0 if first else 1)
    return arrays.matrix(outputs, names)


def checked_blocks(study: Study, outputs: Floats) -> Iterator[tuple[slice, Floats]]:
    """The rows of an `output_matrix` in blocks, each checked as it is reached."""
    if not study.scoring.probabilities:
        accepted = study.scoring.accepts(arrays.finite(outputs, "outputs"))
        if not np.all(accepted):
            raise RowError(int(np.argmin(accepted)), study.scoring.requirement)
        yield slice(None), outputs
        return
    step = _block_rows(outputs)
    for start in range(0, len(outputs), step):
        rows = slice(start, start + step)
        arrays.check_probabilities(outputs[rows], start)
        yield rows, outputs[rows]


def for_each_block(study: Study, outputs: Floats, work: Callable[[slice, Floats], None]) -> None:
    """Call `work` on each of the `checked_blocks` of probabilities, on several cores."""

    def checked(rows: slice) -> None:
        arrays.check_probabilities(outputs[rows], rows.start)
        work(rows, outputs[rows])

    if study.scoring.needs_scorer:  # A function of the user's own may not bear threads.
        for block in checked_blocks(study, outputs):
            work(*block)
    else:
        in_blocks(checked, len(outputs), _block_rows(outputs))


def _block_rows(outputs: Floats) -> int:
    return max(_BLOCK_VALUES // outputs.shape[1], 1)


def checked_outputs(study: Study, outputs: Any) -> Floats:
    """An `output_matrix`, checked throughout."""
    matrix = output_matrix(study, outputs)
    for _ in checked_blocks(study, matrix):
        pass
    return matrix


def other_column(study: Study, outputs: Any, name: str) -> Any:
    """A frame's column of this name in any letter case, unless it is one of the model's outputs."""
    header = arrays.header_of(outputs)
    found = [key for key in (() if header is None else header) if name_of(key).casefold() == name]
    own = set(map(name_of, study.scoring.columns or ())) if found else ()
    return next((outputs[key] for key in found if name_of(key) not in own), None)


def checked_labels(study: Study, labels: Any) -> Floats | Ints:
    """Class positions, or finite numbers."""
    if study.classes:
        return arrays.class_positions(labels, study.classes)
    values = arrays.column(labels, "labels")
    if study.label_range and (outside := values != values.clip(*study.label_range)).any():
        row = int(outside.argmax())
        problem = f"the label {values[row]:g} is outside the study's `label_range`"
        raise RowError(row, f"{problem} {list(study.label_range)}")
    return values


def checked_groups(study: Study, outputs: Any, group: Any, rows: int) -> Ints | None:
    """Each row's position among the study's groups, or -1. One `group` may stand for all rows."""
    if not study.groups:
        if group is not None:
            raise InputError("the study lists no `groups`, so it takes no `group`")
        return None
    if group is None and (group := other_column(study, outputs, "group")) is None:
        raise InputError("the study lists `groups`, so each row needs its `group`")
    distinct, codes = arrays.factorize(
        [group] if np.isscalar(group) else group, "groups", required=False
    )
    positions = group_positions(study, [name_of(name) for name in distinct], codes)
    if np.isscalar(group):
        return positions.repeat(rows)
    if len(positions) != rows:
        raise InputError(f"there are {rows:,} rows of outputs but {len(positions):,} groups")
    return positions


def group_positions(study: Study, names: Sequence[str], codes: Ints) -> Ints:
    places = {name: k for k, name in enumerate(study.groups or ())}
    refuse_near_misses("group", names, codes, list(places), "list both in the study's `groups`")
    return np.array([places.get(name, -1) for name in names], dtype=np.int64)[codes]


def refuse_near_misses(
    what: str, names: Sequence[str], codes: Ints, known: Sequence[str], remedy: str
) -> None:
    """A name that is nearly a known one would silently be taken for a stranger."""
    if strangers := set(names) - set(known):
        near = {loosely(name): name for name in known}
        for code, name in enumerate(names):
            if name in strangers and loosely(name) in near:
                raise RowError(
                    int((codes == code).argmax()),
                    f"the {what} is {name!r:.60}, which is nearly {near[loosely(name)]!r}. "
                    f"Spell them alike, or if they are two {what}s, {remedy}",
                )
