"""A whole deployment on loopback: real processes, TLS, keys, ledgers and noise."""

import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from fedcredal.flower.deploy import site_file
from fedcredal.flower.deploy.coordinator import Coordinator
from fedcredal.flower.deploy.processes import LOOPBACK, free_ports, running, wait_until
from fedcredal.flower.deploy.superlink import ServerFolder
from fedcredal.flower.internal.clients import NotRunningError
from fedcredal.signals import exit_on_signals
from fedcredal.study.study import Study


@contextmanager
def rehearsal(study: Study, sites: Mapping[str, Mapping[str, Any]]) -> Iterator[Coordinator]:
    """A coordinator whose sites are all online. `sites` has keys for each one's site file."""
    with ExitStack() as stack:
        stack.enter_context(exit_on_signals())
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedcredal-")))
        port, control_port = free_ports(2)
        server = ServerFolder.create(root / "server", f"{LOOPBACK}:{port}", None, control_port)
        coordinator = Coordinator(server)
        logs: dict[subprocess.Popen[bytes], Path] = {}

        def start(function: str, folder: Path) -> None:
            logs[stack.enter_context(running(function, folder, log=folder / "log"))] = (
                folder / "log"
            )

        def all_online() -> bool:
            with suppress(NotRunningError):
                return all(node.status == "online" for node in coordinator.sites())
            return False

        start("fedcredal.flower.deploy.superlink:serve", server.path)
        common = {
            "superlink": server.settings.address,
            "ledger": "ledger.sqlite",
        }
        folders = {site: root / f"site-{number}" for number, site in enumerate(sites)}
        for site, folder in folders.items():
            budget = {"epsilon": study.roster.epsilon_at(site), "delta": study.delta}
            site_file.create(
                folder,
                study,
                server.authority,
                {"name": site, "budget": budget, **common, **sites[site]},
            )
            start("fedcredal.flower.internal.node:serve", folder)
        wait_until(all_online, logs)  # None is registered yet, so this waits for the server.
        for site, folder in folders.items():
            coordinator.register(site, folder / site_file.PUBLIC_KEY)
        wait_until(all_online, logs)
        yield coordinator
