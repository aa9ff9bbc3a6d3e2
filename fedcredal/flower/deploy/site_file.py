"""A site's own settings. Nothing that the server sends can change them."""

from pathlib import Path
from typing import Annotated, Any, Literal

import tomlkit
from pydantic import AfterValidator, ConfigDict, Field, StrictFloat, ValidationInfo

from fedcredal.data.files import read_toml, replacing
from fedcredal.data.names import Columns
from fedcredal.data.values import Name, Value, explained
from fedcredal.errors import InputError
from fedcredal.flower.deploy import keys
from fedcredal.site.ledger import Ledger
from fedcredal.study.study import Study

SITE_FILE = "site.toml"
PUBLIC_KEY = "site.pub"


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(str(info.context)) / path.expanduser()


_Path = Annotated[Path, AfterValidator(_beside_the_file)]


class _Budget(Value):
    epsilon: Annotated[StrictFloat, Field(gt=0, lt=1e9)]
    delta: Annotated[StrictFloat, Field(ge=0, lt=1)]


class SiteFile(Value):
    """A deployed site's settings, which docs/deployment.md describes.

    Paths are relative to the file's folder.
    """

    model_config = ConfigDict(validate_default=True)

    version: Literal[1] = 1
    name: Name
    superlink: keys.Address
    table: _Path
    studies: Annotated[tuple[_Path, ...], Field(min_length=1)]
    budget: _Budget
    ledger: _Path
    ledger_identity: str | None = None
    cohort: Name | None = None
    model: Name | None = None
    certificate: _Path = Path("ca.crt")
    key: _Path = Path("site.key")
    variants: bool = True
    columns: Columns = Columns()
    scorer: _Path | None = None
    keeper: _Path | None = None
    own_noise: bool = False
    proxy: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None

    @classmethod
    def load(cls, path: Path) -> "SiteFile":
        path = path / SITE_FILE if path.is_dir() else path
        with explained(str(path)):
            return cls.model_validate(read_toml(path), context=path.absolute().parent)


def create(folder: Path, study: Study, certificate: Path, settings: dict[str, Any]) -> bool:
    """Make a folder with a site file, a new key pair, and copies of the study and certificate.

    The site is tied to its ledger. If there was none, one is started, and the result is true.
    """
    settings = {
        "version": 1,
        "studies": ["study.toml"],
        "certificate": "ca.crt",
        "key": "site.key",
    } | settings
    with explained("invalid site"):
        file = SiteFile.model_validate(settings, context=folder)
    keys.trusting(certificate)
    private, public = keys.site_keys()
    files = {
        "site.key": private,
        PUBLIC_KEY: public,
        "ca.crt": keys.read_pem(certificate).encode(),
    }
    # The study and the certificate may be in the folder already.
    if (copy := folder / "ca.crt").is_file() and keys.read_pem(copy) == keys.read_pem(certificate):
        del files["ca.crt"]
    if (copy := folder / "study.toml").exists() and Study.load(copy) != study:
        raise InputError(f"{copy} is another study, and is never replaced")
    keys.private_folder(folder, *files, SITE_FILE)
    ledger = Ledger(file.ledger)
    started = ledger.start()
    files[SITE_FILE] = tomlkit.dumps({"ledger_identity": ledger.identity} | settings).encode()
    if not copy.exists():
        study.save(copy)
    for name, content in files.items():
        keys.write_private(folder / name, content)
    return started


def replace_key(file: SiteFile) -> Path:
    """Write a new key pair in place of the site's own, and return the public key's file."""
    public_file = file.key.with_suffix(".pub")
    if file.key.exists() and "PRIVATE KEY" not in keys.read_pem(file.key):
        raise InputError(f"{file.key} is not a private key, and is not replaced")
    for path, content in zip((file.key, public_file), keys.site_keys(), strict=True):
        with replacing(path) as draft:
            draft.chmod(0o600)
            draft.write_bytes(content)
    return public_file
