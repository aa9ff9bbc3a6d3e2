"""The coordinator's folder, and Flower's SuperLink with TLS and node authentication.

A folder can be made without the `deploy` extra, so only `serve` imports what that brings.
"""

import os
import socket
import ssl
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import urlsplit

import tomlkit
from pydantic import model_validator

from fedcredal.data.files import read_toml
from fedcredal.data.values import Value, explained
from fedcredal.errors import InputError
from fedcredal.flower.deploy.keys import (
    Address,
    Port,
    certificates,
    fingerprint,
    private_folder,
    trusting,
    write_private,
)
from fedcredal.flower.deploy.processes import LOOPBACK, SUPERLINK, running
from fedcredal.flower.deploy.requirements import check_sqlite
from fedcredal.signals import exit_on_signals

if TYPE_CHECKING:
    import httpx

_SETTINGS = "server.toml"


class Settings(Value):
    """A server's settings. Sites connect to `address`, served on the interface `listen`."""

    version: Literal[1] = 1
    address: Address
    listen: str
    control_port: Port

    @model_validator(mode="after")
    def _two_ports(self) -> Self:
        if self.port == self.control_port:
            raise ValueError("the control port must differ from the port for sites")
        return self

    @property
    def port(self) -> int:
        return urlsplit(f"//{self.address}").port or 0

    @property
    def control_address(self) -> str:
        return f"{LOOPBACK}:{self.control_port}"


@dataclass(frozen=True)
class ServerFolder:
    """The folder with a server's settings, its certificates and the SuperLink's database."""

    path: Path
    settings: Settings

    @property
    def authority(self) -> Path:
        return self.path / "ca.crt"

    @property
    def certificate(self) -> Path:
        return self.path / "server.crt"

    @property
    def key(self) -> Path:
        return self.path / "server.key"

    @property
    def sealed(self) -> Path:
        """The folder of the sites' sealed answers."""
        return self.path / "sealed"

    @classmethod
    def open(cls, path: str | Path) -> "ServerFolder":
        file = Path(path) / _SETTINGS
        if not file.is_file():
            raise InputError(f"{path} has no {_SETTINGS}. Make one with `fedcredal server init`")
        with explained(str(file)):
            return cls(Path(path).absolute(), Settings.model_validate(read_toml(file)))

    @classmethod
    def create(
        cls, path: Path, address: str, listen: str | None, control_port: int
    ) -> "ServerFolder":
        given: dict[str, Any] = {"address": address, "listen": "", "control_port": control_port}
        with explained("invalid server settings"):
            settings = Settings(**given)
        host = urlsplit(f"//{address}").hostname or ""
        everywhere = "::" if ":" in host else "0.0.0.0"
        listen = listen or (LOOPBACK if host in (LOOPBACK, "localhost") else everywhere)
        folder = cls(path.absolute(), settings.model_copy(update={"listen": listen}))
        files = (folder.authority, folder.certificate, folder.key, folder.path / _SETTINGS)
        private_folder(path, *(file.name for file in files))
        contents = certificates(list(dict.fromkeys([host, LOOPBACK])))
        text = tomlkit.dumps(folder.settings.model_dump()).encode()
        for file, content in zip(files, (*contents, text), strict=True):
            write_private(file, content)
        return folder


def serve(path: str | Path) -> None:
    """Run the SuperLink behind the gate until stopped. If the SuperLink ends, so does the gate."""
    import httpx
    import uvicorn

    check_sqlite()
    folder = ServerFolder.open(path)
    settings = folder.settings
    os.umask(0o077)
    _listening(LOOPBACK, settings.control_port).close()
    upstream: dict[str, Any] = {
        "base_url": f"https://{settings.control_address}",
        "verify": trusting(folder.authority),
        "trust_env": False,
    }
    env = {"FLWR_HOME": str(folder.path / "flower")}
    with (
        exit_on_signals(),
        _listening(settings.listen, settings.port) as door,
        running(SUPERLINK, *_options(folder), env=env) as superlink,
    ):
        from fedcredal.flower.internal.gate import gate

        with httpx.Client(**upstream) as client:
            while superlink.poll() is None and not _healthy(client):
                time.sleep(0.2)
        server = uvicorn.Server(
            uvicorn.Config(
                gate(httpx.AsyncClient(**upstream, timeout=30)),
                ssl_certfile=folder.certificate,
                ssl_keyfile=folder.key,
                log_level="warning",
                proxy_headers=False,
                server_header=False,
                loop="asyncio",
                ws="none",
                timeout_graceful_shutdown=1,
            )
        )

        def end_with_superlink() -> None:
            while superlink.poll() is None:
                time.sleep(0.5)
            server.should_exit = True

        if superlink.poll() is None:
            threading.Thread(target=end_with_superlink, daemon=True).start()
            authority = fingerprint(folder.authority.read_bytes())
            print(f"Ready for sites at {settings.address}. Certificate: {authority}", flush=True)
            server.run([door])
        raise InputError("the SuperLink has stopped. Its log is above")


def _healthy(client: "httpx.Client") -> bool:
    import httpx

    try:
        return client.get("/health").is_success
    except httpx.TransportError as error:
        if _is_about_the_certificate(error):
            raise InputError(f"the SuperLink's certificate is not valid: {error}") from None
        return False


def _is_about_the_certificate(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__context__
    return error is not None


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port}: {error.strerror}. Is a server running already?"
        ) from None


def _options(folder: ServerFolder) -> list[str]:
    return [
        f"--host={LOOPBACK}",
        f"--port={folder.settings.control_port}",
        f"--ssl-ca-certfile={folder.authority}",
        f"--ssl-certfile={folder.certificate}",
        f"--ssl-keyfile={folder.key}",
        f"--database={folder.path / 'superlink.sqlite'}",
        "--enable-supernode-auth",
    ]
