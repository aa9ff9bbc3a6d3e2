"""What the coordinator does through the SuperLink's Control API: register sites, run a study."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import httpx
from flwr.app import UserConfig
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import Status, SubStatus
from flwr.common.serde import user_config_to_proto
from flwr.proto import control_pb2 as control
from flwr.proto.fab_pb2 import Fab
from flwr.proto.node_pb2 import NodeInfo
from flwr.proto.run_pb2 import Run
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.error import FlowerError

from fedcredal.errors import InputError
from fedcredal.federation.loading import load_predictor
from fedcredal.federation.predictor import Predictor
from fedcredal.federation.site import site_name
from fedcredal.federation.study import Study
from fedcredal.flower.clients import connect
from fedcredal.flower.server_app import expected_sites
from fedcredal.flower.server_folder import ServerFolder

_POLL_SECONDS = 0.5
# Time for the ServerApp to start and to aggregate, beyond the wait for sites.
_SPARE_SECONDS = 300


class NotRunningError(InputError):
    """The SuperLink cannot be reached."""


class Result(NamedTuple):
    """`bytes_out` and `bytes_in` are the messages to and from all sites, as Flower counts them."""

    predictor: Predictor
    bytes_out: int
    bytes_in: int


class Coordinator:
    """Works on the SuperLink's host, as the user who owns its folder."""

    def __init__(self, control_api: ControlHttpClient, folder: ServerFolder) -> None:
        self._control = control_api
        self._folder = folder

    def sites(self) -> list[NodeInfo]:
        nodes = self._control.ListNodes(control.ListNodesRequest()).nodes_info
        return sorted((n for n in nodes if n.status != "unregistered"), key=lambda n: n.name)

    def register(self, site: str, key: bytes) -> None:
        """Tie a name to a public key. Doing so twice is harmless."""
        site = site_name(site)
        known = {node.name: node.public_key for node in self.sites()}
        if site in known and known[site] != key:
            raise InputError(f"site {site!r} has another key. `fedcredal server remove` it first")
        if holders := [name for name in known if known[name] == key and name != site]:
            raise InputError(f"this key belongs to site {holders[0]!r}")
        if site not in known:
            self._control.RegisterNode(control.RegisterNodeRequest(public_key=key, name=site))

    def remove(self, site: str) -> None:
        if not (nodes := [node for node in self.sites() if node.name == site]):
            raise InputError(f"no site is registered as {site!r}")
        for node in nodes:
            self._control.UnregisterNode(control.UnregisterNodeRequest(node_id=node.node_id))

    def run(
        self,
        study: Study,
        *,
        timeout: float,
        say: Callable[[str], None],
        without: Sequence[str] = (),
        sites: Sequence[str] = (),
    ) -> Result:
        """Run the ServerApp. It asks `sites`, by default those that the study names."""
        if not 0 < timeout < 10**7:
            raise InputError("the time-out must be a positive number of seconds, below 10 million")
        sites = sites or expected_sites(study, without)
        if unknown := sorted(set(sites) - {node.name for node in self.sites()}):
            raise InputError(f"no site was asked. Not registered: {', '.join(map(repr, unknown))}")
        with tempfile.TemporaryDirectory(prefix="run-", dir=self._folder.path) as name:
            paths = {key: Path(name, key) for key in ("study", "out", "progress")}
            study.save(paths["study"])
            paths["progress"].touch()
            config: UserConfig = {key: str(path) for key, path in paths.items()}
            config |= {
                "timeout": timeout,
                "without": json.dumps(without),
                "sites": json.dumps(sites),
            }
            app = {"pyproject.toml": files(__package__).joinpath("app.toml").read_bytes()}
            with paths["progress"].open(encoding="utf-8") as progress:

                def relay() -> None:
                    for line in progress.read().splitlines():
                        say(line)

                run = self.run_app(app, config, timeout + _SPARE_SECONDS, relay)
            if run.status.sub_status != SubStatus.COMPLETED:
                reason = run.status.details.removeprefix("ServerApp failed with exception: ")
                raise InputError(reason or "the run was stopped")
            return Result(load_predictor(paths["out"]), run.bytes_sent, run.bytes_recv)

    def run_app(
        self, app: Mapping[str, bytes], config: UserConfig, timeout: float, tick: Callable[[], None]
    ) -> Run:
        """Run the Flower app made of these files to its end. If interrupted, stop it."""
        bundle = build_fab_from_files(app)[0]
        request = control.StartRunRequest(
            fab=Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle),
            override_config=user_config_to_proto(config),
        )
        run_id, deadline = self._control.StartRun(request).run_id, time.monotonic() + timeout
        try:
            while time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                run = self._control.ListRuns(control.ListRunsRequest(run_id=run_id)).run_dict[
                    run_id
                ]
                tick()
                if run.status.status == Status.FINISHED:
                    return run
            raise InputError("the run did not finish. See the SuperLink's log")
        except BaseException:
            with suppress(httpx.HTTPError):
                self._control.StopRun(control.StopRunRequest(run_id=run_id))
            raise


@contextmanager
def coordinating(path: Path) -> Iterator[Coordinator]:
    folder = ServerFolder.open(path)
    address = folder.settings.control_address
    try:
        with connect(ControlHttpClient, address, folder.authority) as client:
            yield Coordinator(client, folder)
    except httpx.TransportError as error:
        raise NotRunningError(
            f"cannot reach the SuperLink at {address} ({error}). Start it with `fedcredal server "
            "start`, and try again: no site pays twice for a study"
        ) from None
    except httpx.HTTPStatusError as error:
        found = FlowerError.from_json(error.response.text)
        raise InputError(f"the SuperLink refused: {found.message if found else error}") from None
