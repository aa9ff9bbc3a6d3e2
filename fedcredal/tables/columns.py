"""What a user may state about a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from fedcredal.inputs.names import NO_COLUMN as NO_COLUMN
from fedcredal.inputs.names import ROLES as ROLES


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
    censored: str = "censored"
    event: str = "event"

    @property
    def roles(self) -> dict[str, str]:
        return {role: getattr(self, role) for role in ROLES}
