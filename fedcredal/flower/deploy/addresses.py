"""What the site file and the server's settings have in common."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from fedcredal.errors import InputError


def _host_and_port(address: str) -> str:
    parts = urlsplit(f"//{address}")
    plain = parts.netloc == address and address.isascii() and not {"@", " "} & set(address)
    if not (plain and parts.hostname and parts.port):
        raise ValueError("must be HOST:PORT, such as link.example.org:9092")
    return address


Address = Annotated[str, AfterValidator(_host_and_port)]
Port = Annotated[int, Field(ge=1, le=65535)]


def private_folder(folder: Path, *new: str) -> None:
    """Make a folder for its owner alone, in which the files `new` do not exist yet."""
    if taken := [name for name in new if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} already exists, and is never replaced")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
