"""A whole deployment on loopback: real processes, TLS, keys, ledgers and noise."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from fedcredal.errors import InputError
from fedcredal.federation.study import Study
from fedcredal.flower import keys, site_file
from fedcredal.flower.coordinator import Coordinator, NotRunningError, coordinating
from fedcredal.flower.processes import LOOPBACK, exit_on_sigterm, free_ports, last_lines, running
from fedcredal.flower.server_folder import ServerFolder

MOST_SITES = 50
_START_SECONDS = 600


@contextmanager
def rehearsal(
    study: Study, sites: Mapping[str, Mapping[str, Any]], say: Callable[[str], None]
) -> Iterator[Coordinator]:
    """A coordinator whose sites are all online. `sites` has each one's `table` and `columns`."""
    with ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedcredal-")))
        port, control_port = free_ports(2)
        server = ServerFolder.create(root / "server", f"{LOOPBACK}:{port}", None, control_port)
        processes: dict[Path, subprocess.Popen[bytes]] = {}

        def start(function: str, folder: Path) -> None:
            log = folder / "log"
            processes[log] = stack.enter_context(running(function, folder, log=log))

        def wait_until(ready: Callable[[list[str]], bool]) -> None:
            deadline = time.monotonic() + _START_SECONDS
            while time.monotonic() < deadline:
                for log, process in processes.items():
                    if process.poll() is not None:
                        raise InputError(f"a process did not start:\n{last_lines(log)}")
                with suppress(NotRunningError), coordinating(server.path) as coordinator:
                    if ready([node.status for node in coordinator.sites()]):
                        return
                time.sleep(0.5)
            raise InputError(f"the deployment did not start within {_START_SECONDS} s")

        say(f"Starting a SuperLink at {server.settings.address} and {len(sites)} SuperNodes.")
        start("fedcredal.flower.superlink:serve", server.path)
        common = {
            "superlink": server.settings.address,
            "ledger": "ledger.sqlite",
            "budget": {"epsilon": study.epsilon, "delta": study.delta},
        }
        folders = {site: root / f"site-{number}" for number, site in enumerate(sites)}
        for site, folder in folders.items():
            site_file.create(
                folder, study, server.authority, {"name": site, **common, **sites[site]}
            )
            start("fedcredal.flower.node:serve", folder)
        wait_until(lambda _: True)
        coordinator = stack.enter_context(coordinating(server.path))
        for site, folder in folders.items():
            coordinator.register(site, keys.public_key(folder / site_file.PUBLIC_KEY))
        wait_until(lambda statuses: set(statuses) == {"online"})
        yield coordinator
