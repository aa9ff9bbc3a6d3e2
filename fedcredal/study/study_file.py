"""The text of a study file, with a comment above each key."""

import json
import re
import textwrap
from collections.abc import Mapping
from typing import Any

_HEADING = "# Everything here is public. Every site must use the same settings.\n"
_TABLES = ("shape", "site_epsilon", "sites", "pools", "keepers")
_EXAMPLES = {
    "name": 'name = "round 1"',
    "model": 'model = "risk model 2.1"',
    "sites": '[sites]\nnorth = 1200\nsouth = "unknown"',
}


def study_text(
    keys: Mapping[str, Any], descriptions: Mapping[str, str], *, has_cutoffs: bool = False
) -> str:
    """Keys that most studies should set are shown as examples if they are not."""
    parts, examples = [_HEADING], dict(_EXAMPLES)
    if has_cutoffs and "threshold_range" not in keys:
        examples["cutoff_range"] = "cutoff_range = [0.01, 0.1]"
    for key in sorted(descriptions, key=lambda key: key in _TABLES):
        if key not in keys and key not in examples:
            continue
        notes = textwrap.wrap(descriptions[key], 96)
        if key not in keys:
            notes, lines = [*notes, *examples[key].splitlines()], []
        elif key in _TABLES:
            lines = [f"[{key}]", *(setting(*pair) for pair in keys[key].items())]
        else:
            lines = [setting(key, keys[key])]
        parts.append("".join(f"{line}\n" for line in (*(f"# {note}" for note in notes), *lines)))
    return "\n".join(parts)


def setting(key: str, value: Any) -> str:
    """A study holds printable text, finite numbers and lists, which TOML spells as JSON does."""
    name = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
    if isinstance(value, dict):
        return f"{name} = {{ {', '.join(setting(*pair) for pair in value.items())} }}"
    return f"{name} = {json.dumps('unknown' if value is None else value, ensure_ascii=False)}"
