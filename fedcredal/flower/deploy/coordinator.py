"""What the coordinator does on the SuperLink's host: register sites, and start runs."""

import fcntl
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fedcredal.assess.recheck import Recheck
from fedcredal.data.names import listed
from fedcredal.errors import InputError, TooFewRowsError
from fedcredal.flower.deploy.keys import public_key
from fedcredal.flower.deploy.processes import FlowerCommand
from fedcredal.flower.deploy.superlink import ServerFolder
from fedcredal.flower.server_app import Job
from fedcredal.loading import DOCUMENTS
from fedcredal.server.predictor import Predictor
from fedcredal.site.admission import site_name
from fedcredal.site.tally import Tally
from fedcredal.study.study import Study

if TYPE_CHECKING:
    from fedcredal.flower.internal.clients import RegisteredNode

T = TypeVar("T")

# Time for the ServerApp to start and to aggregate, beyond its waits for the sites.
_SPARE_SECONDS = 300


@dataclass(frozen=True)
class Coordinator:
    """The server's side of a deployment. It runs as the user who owns the server's folder."""

    folder: ServerFolder

    def sites(self) -> list["RegisteredNode"]:
        from fedcredal.flower.internal.clients import registered_nodes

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

    def run(self, study: Study, say: Callable[[str], None], **options: Any) -> Predictor:
        """Calibrate, with the options of a `Job`."""
        if not (options.get("sites") or study.sites):
            raise InputError('the study must name its sites, as in sites = ["north", "south"]')
        return self._result(study, say, options, Predictor.load)

    def recheck(
        self, predictor: Predictor, epsilon: float, say: Callable[[str], None], **options: Any
    ) -> list[Recheck | Tally]:
        return self._result(predictor, say, options | {"recheck": epsilon}, _rechecks)

    @contextmanager
    def flower(self) -> Iterator[FlowerCommand]:
        with tempfile.TemporaryDirectory(prefix="run-", dir=self.folder.path) as name:
            yield FlowerCommand(
                Path(name), self.folder.settings.control_address, self.folder.authority
            )

    def _result(
        self,
        subject: Study | Predictor,
        say: Callable[[str], None],
        options: dict[str, Any],
        read: Callable[[Path], T],
    ) -> T:
        """Run the ServerApp to its end, and return what it wrote."""
        with self.flower() as flwr:
            study, out, progress = (flwr.home / key for key in ("study", "out", "progress"))
            job = Job.of(options | {"progress": progress, "sealed": self.folder.sealed})
            asked = set(job.sites or subject.sites or ()) - set(job.without)
            if unknown := sorted(asked - {node.name for node in self.sites()}):
                raise InputError(f"no site was asked. Not registered: {listed(unknown)}")
            subject.save(study)
            config = {"study": str(study), "out": str(out), "job": job.model_dump_json()}
            app = {"pyproject.toml": files(__package__).joinpath("app.toml").read_bytes()}
            failure = out.with_suffix(".error")
            with progress.open("a+", encoding="utf-8") as lines:
                fcntl.flock(lines, fcntl.LOCK_EX)

                def done() -> bool:
                    over = out.exists() or failure.exists()
                    for line in lines.read().splitlines():
                        say(line)
                    return over

                flwr.wait(flwr.start(app, config), done, 8 * job.timeout + _SPARE_SECONDS)
            if failure.exists():
                too_few, text = json.loads(failure.read_bytes())
                raise (TooFewRowsError if too_few else InputError)(text)
            return read(out)


def _rechecks(file: Path) -> list[Any]:
    return [DOCUMENTS[kind].from_json(text) for kind, text in json.loads(file.read_bytes())]
