"""How format version 1 spelled a study when it took its fingerprint."""

from collections.abc import Mapping
from typing import Any

from fedcredal.inputs.values import composed

_NAMES = ("name", "model", "score", "embedding")
SPELLED_KEYS = (*_NAMES, "features", "sites", "alpha", "levels")


def as_first_spelled(keys: Mapping[str, Any], typed: Mapping[str, Any]) -> dict[str, Any]:
    """A study's `keys`, with names and rates as they were `typed`: not composed, nor rounded."""
    texts = [typed[key] for key in _NAMES if key in typed]
    texts += [*typed.get("features", ()), *typed.get("sites", ())]
    spelling = {composed(text): text for text in (str(text).strip() for text in texts)}
    old = dict(keys) | {key: spelling[keys[key]] for key in _NAMES if key in typed}
    old["alpha"] = float(typed.get("alpha", keys["alpha"]))
    if "levels" in typed:
        old["levels"] = sorted({old["alpha"], *map(float, typed["levels"])})
    if "features" in keys:
        old["features"] = [spelling.get(name, name) for name in keys["features"]]
    if "sites" in keys:
        old["sites"] = {spelling.get(site, site): rows for site, rows in keys["sites"].items()}
    return old
