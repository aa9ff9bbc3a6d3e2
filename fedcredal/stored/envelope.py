"""Documents that are sent or published as files, and the JSON envelope that holds them."""

import json
import re
from typing import Any, ClassVar, Self

from fedcredal.data.files import PathLike, read_text, write_text
from fedcredal.data.values import Value, digest, explained
from fedcredal.errors import InputError

VERSION = 2
MOST_BYTES = 512_000_000
KINDS = ("release", "predictor", "survey", "recheck", "tally")
_NUMBER_LIST = re.compile(r"\[\n(?: *(?:[-+.e\d]+|null),?\n)+ *\]")


def enveloped(kind: str, content: dict[str, Any]) -> str:
    """Indented JSON that states its format and version, and ends in a checksum."""
    document = {"format": f"fedcredal-{kind}", "version": VERSION, **content}
    text = json.dumps({**document, "checksum": digest(document)}, indent=2)
    text = _NUMBER_LIST.sub(lambda found: f"[{' '.join(found[0][1:-1].split())}]", text)
    if len(text) >= MOST_BYTES:
        raise InputError(f"the {kind} would pass the limit of {MOST_BYTES:,} bytes. Set `levels`")
    return text + "\n"


def unwrapped(text: str, source: str, *kinds: str) -> tuple[str, dict[str, Any]]:
    """The kind and content of a document, which must be one of `kinds`, in today's format."""
    wanted = " or ".join(kinds[:2])
    try:
        document = json.loads(text)
        checksum = document.pop("checksum", None) if isinstance(document, dict) else None
        intact = checksum == digest(document)
    except (ValueError, RecursionError):
        raise InputError(
            f"{source} is not complete JSON: it is truncated or damaged, or is not a {wanted}"
        ) from None
    found = document.pop("format", None) if isinstance(document, dict) else None
    if found not in [f"fedcredal-{kind}" for kind in KINDS]:
        raise InputError(f"{source} is not a fedcredal {wanted}")
    if (kind := str(found).removeprefix("fedcredal-")) not in kinds:
        raise InputError(f"{source} is a {kind}, not a {wanted}")
    version = document.pop("version", None)
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{source} has format version {version}, which is newer than this fedcredal reads "
            f"({VERSION}). Upgrade fedcredal"
        )
    if version not in range(1, VERSION + 1) or not intact:
        raise InputError(
            f"{source} does not match its checksum: it was edited or damaged. Get a fresh copy"
        )
    if (kind, version) == ("predictor", 1):
        document["keeps_likeliest"] = bool(document.get("study", {}).get("per_class"))
    return kind, document


class Document(Value):
    """A value that is kept in a file of its own."""

    kind: ClassVar[str]

    def to_json(self) -> str:
        """The text of its file."""
        return enveloped(self.kind, self.model_dump(mode="json"))

    def save(self, path: PathLike) -> None:
        """Write its file, which `fedcredal.load` opens."""
        write_text(path, self.to_json())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.from_json(read_text(path, MOST_BYTES), str(path))

    @classmethod
    def from_json(cls, text: str, source: str = "the text") -> Self:
        return cls.from_content(unwrapped(text, source, cls.kind)[1], source)

    @classmethod
    def from_content(cls, content: dict[str, Any], source: str) -> Self:
        with explained(f"{source} is not a valid {cls.kind}"):
            return cls.model_validate(content)
