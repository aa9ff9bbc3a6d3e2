"""When two names of a class or a column are the same name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fedcredal.errors import InputError

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def name_of(value: Any) -> str:
    """One spelling for 1, 1.0 and " 1", and for True, "TRUE" and "true"."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def positions(header: Sequence[Any], wanted: Sequence[Any]) -> list[int]:
    """Where each wanted column stands in `header`."""
    places = defaultdict(list)
    for position, name in enumerate(header):
        places[name_of(name)].append(position)
    for name in wanted:
        if len(places[name_of(name)]) > 1:
            raise InputError(f"more than one column is named {name!r}")
        if not places[name_of(name)]:
            shown = ", ".join(repr(str(other)) for other in header[:20])
            raise InputError(f"no column is named {name!r}. The columns are {shown}")
    return [places[name_of(name)][0] for name in wanted]
