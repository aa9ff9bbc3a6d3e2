"""The frozen, validated values that studies, releases and predictors are made of."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from fedcredal.data.arrays import MOST_ROWS
from fedcredal.errors import InputError


def is_printable(text: str) -> bool:
    """Names have no-break spaces, and some scripts need the zero-width joiner and non-joiner."""
    plain = re.sub(r"[\xa0\u2000-\u200d\u202f\u3000]", "", text)
    return bool(plain.strip()) and plain.isprintable()


def _printable(text: str) -> str:
    if not is_printable(text):
        raise ValueError("must be one line of printable text, and not blank")
    return text.strip()


def composed(text: str) -> str:
    """One spelling of an accented letter, whichever way a system stored it."""
    return unicodedata.normalize("NFC", text)


def numeral(name: Any) -> Any:
    """A whole number as text, since Flower numbers its partitions. Anything else is unchanged."""
    return str(name) if isinstance(name, Integral) and not isinstance(name, bool) else name


RawName = Annotated[str, Field(max_length=200), AfterValidator(_printable)]
Name = Annotated[RawName, AfterValidator(composed)]
Fingerprint = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Level = Annotated[float, Field(gt=0, lt=1)]
RowCount = Annotated[int, Field(ge=1, le=MOST_ROWS)]
NoisyCount = Annotated[int, Field(gt=-(10**9), lt=10**9)]


class Value(BaseModel):
    """An immutable model, with no unknown keys and no NaN or infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


@contextmanager
def explained(subject: str) -> Iterator[None]:
    """Turn pydantic's report into an InputError that names each key at fault."""
    try:
        yield
    except ValidationError as error:
        problems = []
        for problem in error.errors()[:5]:
            key = ".".join(str(part)[:40] for part in problem["loc"])
            text = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                text = "is not a known key"
            elif key and isinstance(problem["input"], str | int | float):
                text += f" (got {problem['input']!r:.60})"
            problems.append(f"{key!r}: {text}" if key else text)
        raise InputError(f"{subject}: {'; '.join(problems)}") from None


def digest(content: Any) -> str:
    """The SHA-256 of JSON content, whatever its layout and the order of its keys."""
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()
