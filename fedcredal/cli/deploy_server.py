"""`fedcredal server`: what the coordinator of a Flower deployment runs."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedcredal.cli.deploy_site import ready_for_flower
from fedcredal.cli.monitoring import EpsilonOption, NoLabelsOption, show
from fedcredal.cli.options import Command, JsonOption, PredictorArgument, StudyArgument
from fedcredal.cli.overwriting import check_output
from fedcredal.cli.printing import note, say, say_table, warn
from fedcredal.errors import InputError

if TYPE_CHECKING:
    from fedcredal.flower.deploy.coordinator import Coordinator

server = typer.Typer(help="Coordinate a Flower deployment.", no_args_is_help=True)

_Folder = Annotated[
    Path, typer.Option("--dir", envvar="FEDCREDAL_SERVER", help="The server's folder.")
]
_Site = Annotated[str, typer.Argument(metavar="SITE", help="The site's name.")]
_Timeout = Annotated[float, typer.Option(help="Seconds to wait for the sites.")]
_Without = Annotated[
    list[str] | None, typer.Option(metavar="SITE", help="Leave out a site. Repeatable.")
]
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
    from fedcredal.flower.deploy.keys import fingerprint
    from fedcredal.flower.deploy.superlink import ServerFolder

    authority = ServerFolder.create(folder, address, listen, control_port).authority
    say(f"Send {authority} to each site, and compare this by phone:")
    say(f"  the certificate: {fingerprint(authority.read_bytes())}")


@server.command()
def start(folder: _Folder = _FOLDER) -> None:
    """Run the SuperLink until stopped, with TLS and node authentication."""
    ready_for_flower("`fedcredal server`")
    from fedcredal.flower.deploy.superlink import serve

    serve(folder)


@server.command()
def register(
    site: _Site,
    key: Annotated[Path, typer.Argument(metavar="KEY", help="The site.pub that the site sent.")],
    folder: _Folder = _FOLDER,
) -> None:
    """Let a site connect, and tie its name to its key."""
    from fedcredal.flower.deploy.keys import fingerprint, public_key

    pem = public_key(key)
    _coordinator(folder).register(site, key)
    say(f"Registered {site}. Its key: {fingerprint(pem)}")


@server.command()
def remove(site: _Site, folder: _Folder = _FOLDER) -> None:
    """Shut out a site's key for good."""
    _coordinator(folder).remove(site)
    say(f"Removed {site}. To come back it needs a new key.")


@server.command()
def sites(folder: _Folder = _FOLDER) -> None:
    """List the registered sites, and whether each is online."""
    from fedcredal.flower.deploy.keys import fingerprint

    rows = [(n.name, n.status, fingerprint(n.public_key)) for n in _coordinator(folder).sites()]
    say_table([("site", "status", "key"), *rows], "<<<")


@server.command(cls=Command)
def run(
    study: StudyArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="Where to write the predictor.")],
    folder: _Folder = _FOLDER,
    timeout: _Timeout = 600,
    without: _Without = None,
    survey: Annotated[
        bool, typer.Option("--survey", help="First learn the intervals' shape.")
    ] = False,
) -> None:
    """Put a study to its sites and write the predictor.

    Nobody spends unless every site can answer and any keepers are ready. A rerun costs nothing.
    """
    from fedcredal.server.aggregation import cautions
    from fedcredal.study.study import Study

    check_output(out, "predictor", [study])
    if out.is_dir() or not out.absolute().parent.is_dir():
        raise InputError(f"cannot write {out}: it must be a file in a folder that exists")
    agreed, coordinator = Study.load(study), _coordinator(folder)
    predictor = coordinator.run(
        agreed, timeout=timeout, say=say, without=without or (), survey=survey
    )
    predictor.save(out)
    for caution in cautions(predictor):
        warn(caution)
    say(f"{predictor.summary()}\nWrote {out}")


@server.command(cls=Command)
def recheck(
    predictor: PredictorArgument,
    epsilon: EpsilonOption,
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for the rechecks.")],
    folder: _Folder = _FOLDER,
    timeout: _Timeout = 600,
    without: _Without = None,
    no_labels: NoLabelsOption = False,
    as_json: JsonOption = False,
) -> None:
    """Have each site recheck a predictor on its current cohort, and `monitor` the whole folder.

    The exit code is 5 if a member is significantly short of its target, and else 6 if one is
    changed or unclear.
    """
    from fedcredal.assess.monitor import monitor
    from fedcredal.data.values import digest
    from fedcredal.server.predictor import Predictor
    from fedcredal.site.batches import apart
    from fedcredal.study.wording import counted

    rule, coordinator = Predictor.load(predictor), _coordinator(folder)
    out.mkdir(parents=True, exist_ok=True)
    tell = note if as_json else say
    answers = coordinator.recheck(
        rule, epsilon, labels=not no_labels, timeout=timeout, say=tell, without=without or ()
    )
    rechecks, tallies = apart(answers)
    paths: dict[Path, Any] = {
        out / f"tally-{digest(tally.to_json())[:8]}.json": tally for tally in tallies
    }
    for made in rechecks:
        name = re.sub(r"[^\w-]", "_", f"{made.site[:40]}-{(made.cohort or '')[:40]}")
        name += "" if made.labelled else "-no-labels"
        paths[out / f"{name}-{digest([made.site, made.cohort, made.predictor])[:8]}.json"] = made
    for path, document in paths.items():
        check_output(path, document.kind, [predictor])
        document.save(path)
    beside = " and the keepers' tallies" if tallies else ""
    tell(f"Wrote {counted(len(rechecks), 'recheck')}{beside} to {out}.")
    show(monitor(rule, _rechecks_in(out, rule.fingerprint)), rule.study, as_json=as_json)


def _rechecks_in(folder: Path, predictor: str) -> list[Any]:
    """A folder's rechecks of one predictor, and their tallies. Other files are passed over."""
    from fedcredal.assess.recheck import Recheck
    from fedcredal.loading import load
    from fedcredal.site.tally import Tally

    found = {}
    for path in sorted(folder.glob("*.json")):
        with suppress(InputError):
            document = load(path)
            found[document.to_json()] = document
    rechecks = [d for d in found.values() if isinstance(d, Recheck) and d.predictor == predictor]
    marks = {made.mark.hex() for made in rechecks if made.sealed}
    tallies = [
        tally
        for tally in found.values()
        if isinstance(tally, Tally) and all(marks >= {*s.sites.values()} for s in tally.sums)
    ]
    return [*rechecks, *tallies]


def _coordinator(folder: Path) -> "Coordinator":
    ready_for_flower("`fedcredal server`")
    from fedcredal.flower.deploy.coordinator import Coordinator
    from fedcredal.flower.deploy.superlink import ServerFolder

    return Coordinator(ServerFolder.open(folder))
