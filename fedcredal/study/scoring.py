"""A model's outputs, labels and groups, checked against a study."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fedcredal.conformal.custom_scores import ScoreFunction
from fedcredal.conformal.prototype import Embedding
from fedcredal.errors import InputError, RowError
from fedcredal.inputs import arrays, batches
from fedcredal.inputs.names import find_columns, listed, loosely, name_of
from fedcredal.study.layout import Layout, completed, enough_alone
from fedcredal.study.study import Study
from fedcredal.tasks.censored_times import CensoredTimes
from fedcredal.tasks.losses import LossFunction
from fedcredal.types import Floats, Ints

Scorer: TypeAlias = ScoreFunction | LossFunction | Embedding
"""The function behind a custom score, a loss, or a prototype's embedding."""


def output_matrix(study: Study, outputs: Any) -> Floats:
    """(rows, columns), in the study's order. The values are not yet checked."""
    names, header = study.scoring.columns, arrays.header_of(outputs)
    batches.check_not_ragged(outputs, len(names or ()))
    if header is not None and names and _has_names(study, header):
        bare = all(find_columns(header, names)) and not Layout(study, header).is_complete
        layout = Layout(study, header, renamed={"*": "*"} if bare else None)
        values = arrays.stacked(outputs, [layout.key(name) for name in layout.output_names])
        return completed(study, values, layout.only)
    values = (
        arrays.numbers(outputs, "outputs") if header is None else arrays.stacked(outputs, header)
    )
    if enough_alone(study) and values.ndim and values.shape[1:] in ((), (1,)):
        return completed(study, values.reshape(-1, 1), _lone_output(study, outputs))
    return completed(study, arrays.matrix(values, names), None)


def output_names(study: Study, outputs: Any) -> list[Any]:
    """The headers that a frame's outputs may have. If they are read by position, that is all."""
    names, header = study.scoring.columns, arrays.header_of(outputs)
    if header is None:
        return []
    return list(names if names and _has_names(study, header) else header)


def _has_names(study: Study, header: Any) -> bool:
    """Whether a frame's columns are found by name. Those numbered 0, 1, ... may be positions."""
    names = [name_of(name) for name in study.scoring.columns or ()]
    if list(header) != list(range(len(header))):
        return True
    if not arrays.is_numbered(header):
        return any(name.isdigit() for name in names)
    in_order = names == [str(k) for k in range(len(names))]
    if len(header) > 1 and not in_order and any(name.isdigit() for name in names):
        raise InputError(
            "the columns of the outputs are numbered 0, 1, ..., which could be positions or "
            f"the classes {listed(names)}. Name the columns, or give an array"
        )
    return len(header) > 1 and in_order


def _lone_output(study: Study, outputs: Any) -> int:
    """Which output one number a row is: the one that a series is named after, or else the last."""
    names, choices = study.scoring.columns or (), enough_alone(study)
    name = getattr(outputs, "name", None)  # pandas also names a series 0 by itself.
    found = find_columns([name] if isinstance(name, str) else [], names)
    if named := [k for k, places in enumerate(found) if places]:
        if named[0] not in choices:
            raise InputError(f"the study needs the output {study.side!r}, and was given {name!r}")
        return named[0]
    if isinstance(study.per_class, dict) and list(study.per_class) == [name_of(names[0])]:
        raise InputError(
            f"one number a row could be the probability of {names[0]!r}, which `per_class` lists, "
            f"or of the second class, {names[1]!r}. Name the column, as in "
            f"{{{names[0]!r}: risks}}, or give both columns"
        )
    return choices[-1]


def other_column(study: Study, outputs: Any, name: str) -> Any:
    """A frame's column of this name in any letter case, unless it is one of the model's outputs."""
    if (header := arrays.header_of(outputs)) is None:
        return None
    layout = Layout(study, header)
    return outputs[layout.key(name)] if layout.role(name) else None


def checked_labels(study: Study, outputs: Any, labels: Any, censored: Any) -> Floats | Ints:
    """The labels, with each row's `censored` from the argument or else from a frame."""
    for frame in (labels, outputs):
        if censored is None and (header := arrays.header_of(frame)) is not None:
            layout = Layout(study, header)
            censored = frame[layout.key("censored")] if "censored" in layout.labels() else None
    if censored is None:
        return study.task.labels(labels)
    if not isinstance(study.task, CensoredTimes):
        raise InputError("`censored` needs a study with a `horizon`, up to which times are covered")
    return study.task.labels(labels, censored)


def labels_from(study: Study, columns: Floats) -> Floats | Ints:
    """The labels, from the numbers in the columns that a Layout names."""
    if isinstance(study.task, CensoredTimes):
        return study.task.labels(*columns.T)
    return study.task.labels(columns if study.targets or study.classes else columns[:, 0])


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
