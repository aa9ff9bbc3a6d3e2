"""What the coordinator runs."""

from pathlib import Path
from typing import Annotated

import typer

from fedcredal.cli.options import StudyArgument
from fedcredal.cli.outputs import check_output
from fedcredal.cli.printing import say, say_table
from fedcredal.errors import InputError

server = typer.Typer(help="Coordinate a Flower deployment.", no_args_is_help=True)

_Folder = Annotated[
    Path, typer.Option("--dir", envvar="FEDCREDAL_SERVER", help="The server's folder.")
]
_Site = Annotated[str, typer.Argument(metavar="SITE", help="The site's name.")]
_FOLDER = Path("fedcredal-server")


@server.command()
def init(
    address: Annotated[
        str, typer.Argument(metavar="HOST:PORT", help="Where the sites will reach this machine.")
    ],
    folder: _Folder = _FOLDER,
    listen: Annotated[
        str | None,
        typer.Option(help="The interface for sites. Default: all, unless HOST is local."),
    ] = None,
    control_port: Annotated[int, typer.Option(help="The SuperLink's own, on loopback.")] = 9093,
) -> None:
    """Make the server's folder, with its certificates."""
    from fedcredal.flower.keys import fingerprint
    from fedcredal.flower.server_folder import ServerFolder

    authority = ServerFolder.create(folder, address, listen, control_port).authority
    say(f"Send {authority} to each site, and compare this by phone:")
    say(f"  the certificate: {fingerprint(authority.read_bytes())}")


@server.command()
def start(folder: _Folder = _FOLDER) -> None:
    """Run the SuperLink until stopped, with TLS and node authentication."""
    from fedcredal.flower.superlink import serve

    serve(folder)


@server.command()
def register(
    site: _Site,
    key: Annotated[Path, typer.Argument(metavar="KEY", help="The site.pub that the site sent.")],
    folder: _Folder = _FOLDER,
) -> None:
    """Let a site connect, and tie its name to its key."""
    from fedcredal.flower.coordinator import coordinating
    from fedcredal.flower.keys import fingerprint, public_key

    pem = public_key(key)
    with coordinating(folder) as coordinator:
        coordinator.register(site, pem)
    say(f"Registered {site}. Its key: {fingerprint(pem)}")


@server.command()
def remove(site: _Site, folder: _Folder = _FOLDER) -> None:
    """Shut out a site's key for good."""
    from fedcredal.flower.coordinator import coordinating

    with coordinating(folder) as coordinator:
        coordinator.remove(site)
    say(f"Removed {site}. To come back it needs a new key.")


@server.command()
def sites(folder: _Folder = _FOLDER) -> None:
    """List the registered sites, and whether each is online."""
    from fedcredal.flower.coordinator import coordinating
    from fedcredal.flower.keys import fingerprint

    with coordinating(folder) as coordinator:
        rows = [(n.name, n.status, fingerprint(n.public_key)) for n in coordinator.sites()]
    say_table([("site", "status", "key"), *rows], "<<<")


@server.command()
def run(
    study: StudyArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to write the predictor.")],
    folder: _Folder = _FOLDER,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for the sites.")] = 600,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="SITE", help="Leave out a site, which is then not covered."),
    ] = None,
) -> None:
    """Put a study to its sites and write the predictor. A rerun costs the sites nothing."""
    from fedcredal.federation.study import Study
    from fedcredal.flower.coordinator import coordinating
    from fedcredal.flower.processes import exit_on_sigterm

    check_output(out, "predictor", [study])
    if out.is_dir() or not out.absolute().parent.is_dir():
        raise InputError(f"cannot write {out}: it must be a file in a folder that exists")
    agreed = Study.load(study)
    with exit_on_sigterm(), coordinating(folder) as coordinator:
        predictor = coordinator.run(
            agreed, timeout=timeout, say=say, without=without or ()
        ).predictor
    predictor.save(out)
    say(f"{predictor.summary()}\nWrote {out}")
