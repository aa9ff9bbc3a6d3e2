"""What the coordinator does on the SuperLink's host: register sites, and start runs."""

import fcntl
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedcredal.errors import InputError, TooFewRowsError
from fedcredal.flower.deploy.flower_command import FlowerCommand
from fedcredal.flower.deploy.keys import public_key
from fedcredal.flower.deploy.server_folder import ServerFolder
from fedcredal.inputs.names import listed
from fedcredal.keeping.tally import Tally
from fedcredal.monitoring.recheck import Recheck
from fedcredal.monitoring.rechecking import RecheckQuestion
from fedcredal.server.predictor import Predictor
from fedcredal.site.admission import site_name
from fedcredal.stored.envelope import unwrapped
from fedcredal.study.study import Study

if TYPE_CHECKING:
    from fedcredal.flower.internal.control import RegisteredNode

# Time for the ServerApp to start and to aggregate, beyond its waits for the sites.
_SPARE_SECONDS = 300


@dataclass(frozen=True)
class Coordinator:
    """The server's side of a deployment. It runs as the user who owns the server's folder."""

    folder: ServerFolder

    def sites(self) -> list["RegisteredNode"]:
        from fedcredal.flower.internal.control import registered_nodes

        return registered_nodes(self.folder.settings.control_address, self.folder.authority)

    def register(self, site: str, key_file: Path) -> None:
        """Tie a name to a public key. Doing so twice is harmless."""
        site, key = site_name(site), public_key(key_file)
        known = {node.name: node.public_key for node in self.sites()}
        if site in known and known[site] != key:
            raise InputError(f"site {site!r} has another key. `fedcredal server remove` it first")
        if holders := [name for name in known if known[name] == key and name != site]:
            raise InputError(f"this key belongs to site {holders[0]!r}")
        if site not in known:
            with self.flower() as flwr:
                flwr("supernode", "register", f"--name={site}", key_file.absolute())

    def remove(self, site: str) -> None:
        if not (nodes := [node for node in self.sites() if node.name == site]):
            raise InputError(f"no site is registered as {site!r}")
        with self.flower() as flwr:
            for node in nodes:
                flwr("supernode", "unregister", node.number)

    def run(
        self,
        study: Study,
        *,
        timeout: float,
        say: Callable[[str], None],
        without: Sequence[str] = (),
        sites: Sequence[str] = (),
        survey: bool = False,
    ) -> Predictor:
        """Calibrate by asking `sites`, which by default are those that the study names."""
        if not (sites or study.sites):
            raise InputError('the study must name its sites, as in sites = ["north", "south"]')
        config = {"survey": survey, "sites": json.dumps(sites)}
        with self._result(
            study.save, sites or study.sites or (), without, timeout, say, config
        ) as out:
            return Predictor.load(out)

    def recheck(
        self,
        predictor: Predictor,
        epsilon: float,
        *,
        labels: bool = True,
        timeout: float,
        say: Callable[[str], None],
        without: Sequence[str] = (),
    ) -> list[Recheck | Tally]:
        RecheckQuestion.of(predictor, epsilon, labels)
        config = {"recheck": epsilon, "labels": labels}
        with self._result(predictor.save, predictor.sites, without, timeout, say, config) as out:
            return list(map(_recheck_or_tally, json.loads(out.read_bytes())))

    @contextmanager
    def flower(self) -> Iterator[FlowerCommand]:
        with tempfile.TemporaryDirectory(prefix="run-", dir=self.folder.path) as name:
            yield FlowerCommand(
                Path(name), self.folder.settings.control_address, self.folder.authority
            )

    @contextmanager
    def _result(
        self,
        save: Callable[[Path], None],
        sites: Any,
        without: Sequence[str],
        timeout: float,
        say: Callable[[str], None],
        config: dict[str, Any],
    ) -> Iterator[Path]:
        """Run the ServerApp to its end, and yield the file that it wrote."""
        if not 0 < timeout < 10**7:
            raise InputError("the time-out must be a positive number of seconds, below 10 million")
        if unknown := sorted(set(sites) - set(without) - {node.name for node in self.sites()}):
            raise InputError(f"no site was asked. Not registered: {listed(unknown)}")
        with self.flower() as flwr:
            study, out, progress = (flwr.home / key for key in ("study", "out", "progress"))
            save(study)
            config |= {
                "study": str(study),
                "out": str(out),
                "progress": str(progress),
                "caller": str(progress),
                "sealed": str(self.folder.sealed),
            }
            config |= {"timeout": timeout, "without": json.dumps(without)}
            app = {"pyproject.toml": files(__package__).joinpath("app.toml").read_bytes()}
            failure = out.with_suffix(".error")
            with progress.open("a+", encoding="utf-8") as lines:
                fcntl.flock(lines, fcntl.LOCK_EX)

                def done() -> bool:
                    over = out.exists() or failure.exists()
                    for line in lines.read().splitlines():
                        say(line)
                    return over

                flwr.wait(flwr.start(app, config), done, 6 * timeout + _SPARE_SECONDS)
            if failure.exists():
                too_few, text = json.loads(failure.read_bytes())
                raise (TooFewRowsError if too_few else InputError)(text)
            yield out


def _recheck_or_tally(text: str) -> Recheck | Tally:
    kind, _ = unwrapped(text, "the run's result", Recheck.kind, Tally.kind)
    return Tally.from_json(text) if kind == Tally.kind else Recheck.from_json(text)
