"""What a user may state about a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

ROLES = ("label", "site", "person", "group", "model")
NO_COLUMN = "-"
"""As a role's header: the table has no such column, whatever its headers suggest."""


@dataclass(frozen=True)
class Columns:
    """Where a file keeps things, and how it is written.

    `outputs` maps a class, or "prediction", to its header; `{"*": "p_*"}` maps them all.
    """

    label: str = "label"
    site: str = "site"
    person: str = "person"
    outputs: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    sheet: str | None = None
    group: str = "group"
    model: str = "model"
    decimal: Literal["point", "comma"] | None = None
    header_line: int | None = None
    quotes: bool = True
