"""Values that are sent or published as files."""

from typing import Any, ClassVar, Self

from fedcredal.files import PathLike, read_text, write_text
from fedcredal.inputs.values import Value, explained
from fedcredal.stored.envelope import MOST_BYTES, enveloped, unwrapped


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
