"""A commented study file, drafted from a table's header. No row is read into it."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import tomlkit

from fedcredal.errors import InputError
from fedcredal.federation.study import Study
from fedcredal.federation.study_table import Columns
from fedcredal.inputs.cells import cell_name

_NO_CLASS = re.compile(
    r"(.*[ _.])?(id|index|key|date|time|year|age|sex|gender|name|weight|fold|split|notes?)"
    r"|unnamed.*|row|[xy]|prob(ability)?|score|pred(icted)?|target|outcome|truth",
    re.IGNORECASE,
)
_COMMENTS = {
    "name": "Any text. A site answers a study once, so a second round needs a new name.",
    "model": "Which model, and which version, every site must use.",
    "score": "Classes: lac (smallest sets), aps or raps. Numbers: absolute, normalized or cqr.",
    "classes": "The labels. A table has one probability column for each, named after it.",
    "alpha": "The miss rate: 0.1 asks for 90% coverage.",
    "epsilon": "The privacy loss at each site. Smaller is more private, and needs more rows.",
    "delta": "The chance that the privacy bound fails. Only `superset` spends it.",
    "guarantee": "superset: covers at every site, whatever noise is drawn.\n"
    "coverage: covers at every site on average over the noise; tighter, and needs fewer rows.\n"
    "pooled: covers the pooled population only, and no single site.",
    "unit": 'What privacy protects: a "row", or a "person" (tables then need that column).',
    "per_class": "true also covers within each class, and needs more rows.",
    "sites": 'Who takes part, with public numbers of rows (or people), or "unknown".\n'
    "With sizes here, no site spends on a study that a smaller one cannot answer.",
}
_EXAMPLES = {
    "name": 'name = "round 1"',
    "model": 'model = "risk model 2.1"',
    "sites": '[sites]\nnorth = 1200\nsouth = "unknown"',
}


def guessed_keys(
    header: Sequence[str], columns: Columns, score: str | None, classes: Sequence[str] | None
) -> dict[str, Any]:
    """The score, classes and unit that a header implies. Refuses to guess where it is unclear."""
    names = [cell_name(name) for name in header]
    folded = {name.casefold() for name in [*names, *columns.outputs]}
    roles = {name.casefold() for name in (columns.label, columns.site, columns.person)}
    keys: dict[str, Any] = {"unit": "person" if columns.person.casefold() in folded else "row"}
    others = [name for name in names if name and name.casefold() not in roles]
    if classes:
        return keys | {"score": score or "lac", "classes": list(classes)}
    if score is None and {"lower", "upper"} <= folded:
        score = "cqr"
    elif score is None and {"prediction", "scale"} <= folded:
        score = "normalized"
    elif score is None and "prediction" in folded:
        score = "absolute" if sum(not _NO_CLASS.fullmatch(name) for name in others) < 3 else None
    if score in ("absolute", "normalized", "cqr"):
        return keys | {"score": score}
    if doubt := _doubt(others, has_label=columns.label.casefold() in folded):
        raise InputError(
            f"the header does not settle the classes: {doubt}. Name them, as in --classes "
            "flu,cold; or for regression give --score absolute"
        )
    return keys | {"score": score or "lac", "classes": others}


def _doubt(names: list[str], *, has_label: bool) -> str | None:
    if len(names) < 2:
        return "there are fewer than two columns that could hold probabilities"
    if not has_label:
        return "no column is named 'label', so any could be the label (see --column label=HEADER)"
    if odd := [n for n in names if _NO_CLASS.fullmatch(n) or n.casefold() == "prediction"]:
        return f"{odd[0]!r:.40} may be a class or some other column"
    if len({name.lstrip("-").isdigit() for name in names}) > 1:
        return "some columns are numbered and some are named"
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    prefix = "".join(letters[0] for letters in shared)
    if re.fullmatch(r".*[_.:].*|p(rob|roba|red)?", prefix, re.IGNORECASE):
        return f"the columns start with {prefix!r:.40}, which may or may not be part of the labels"
    return None


def drafted(study: Study) -> str:
    """The text of a study file, with a comment above each key."""
    keys = study.model_dump(mode="json", exclude_none=True)
    if study.sites:
        keys["sites"] = {site: rows or "unknown" for site, rows in study.sites.items()}
    parts = ["# Everything here is public, and every site must use the same settings.\n"]
    for key, comment in _COMMENTS.items():
        if key in keys or key in _EXAMPLES:
            notes = comment if key in keys else f"{comment}\n{_EXAMPLES[key]}"
            setting = tomlkit.dumps({key: keys[key]}) if key in keys else ""
            parts.append("".join(f"# {line}\n" for line in notes.splitlines()) + setting)
    return "\n".join(parts)
