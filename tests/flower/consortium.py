"""A deployment on loopback, set up and run through the command line as its operators would."""

import os
import re
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import fedcredal as fc
from fedcredal.cli.main import main
from fedcredal.flower.deploy.coordinator import Coordinator
from fedcredal.flower.deploy.processes import free_ports
from fedcredal.flower.deploy.superlink import ServerFolder
from fedcredal.flower.internal.clients import NotRunningError
from fedcredal.site.ledger import Ledger

ROOT = Path(__file__).parents[2]
SITES = ["north", "south", "east"]
CLASSES = ["flu", "cold", "covid"]
STUDY = fc.Study(score="lac", classes=CLASSES, epsilon=1, sites=SITES)
MARKER = "MARKER7f3a9c"
MARKED_NUMBER = "0.3141592653"
PATIENCE = 240

# Loaded by every Python process under test. It notes each address that the process looks up or
# contacts, and stops the attempt if the address is not on this machine.
_WATCH = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host, port = arguments[1][:2]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
        host, port = arguments[0], 0
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    with open(os.environ["CONTACTS"], "a") as file:
        print(host, port, file=file)
    if host not in ("127.0.0.1", "::1", "localhost"):
        raise PermissionError(f"tests contact no other host: {host}")

sys.addaudithook(watch)
"""


def watched(folder):
    """An environment whose processes note their contacts, with none of Flower's switches set."""
    (folder / "watch").mkdir(exist_ok=True)
    (folder / "watch" / "sitecustomize.py").write_text(_WATCH)
    return {key: value for key, value in os.environ.items() if not re.match("FLWR_|RAY_", key)} | {
        "PYTHONPATH": os.pathsep.join([str(folder / "watch"), str(ROOT)]),
        "CONTACTS": str(folder / "contacts"),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    }


def contacts(folder):
    lines = (folder / "contacts").read_text().splitlines()
    return {(host, int(port)) for host, port in map(str.split, lines)}


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited too long for {what}"
        time.sleep(0.3)
    return found


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def command(*arguments):
    """Run a command in this process, and return its exit code."""
    try:
        main(list(map(str, arguments)))
    except SystemExit as stop:
        return stop.code
    return 0


def write_table(path, rows=1000, seed=0):
    generator = np.random.default_rng(seed)
    proba = generator.dirichlet([0.5] * 3, rows)
    proba[0] = [float(MARKED_NUMBER), 1 - float(MARKED_NUMBER), 0]
    labels = [CLASSES[generator.choice(3, p=row)] for row in proba]
    table = pl.DataFrame(proba, schema=CLASSES, orient="row")
    table.with_columns(label=pl.Series(labels), note=pl.lit(MARKER)).write_csv(path)


class Consortium:
    def __init__(self, root):
        self.root, self.server = root, root / "server"
        self.port, self.control_port = free_ports(2)
        self.address = f"127.0.0.1:{self.port}"
        self.env = watched(root)
        self.processes = {}
        assert not self.server_command("init", self.address, "--control-port", self.control_port)

    @property
    def coordinator(self):
        return Coordinator(ServerFolder.open(self.server))

    def server_command(self, *arguments):
        return command("server", *arguments, "--dir", self.server)

    def add_site(self, name, budget="50,1e-3", rows=1000, study=STUDY):
        """Write the site's table, keys and site file."""
        folder = self.root / name
        folder.mkdir()
        study.replace(sites={*SITES, name}).save(self.root / "study.toml")
        write_table(folder / f"{MARKER}.csv", rows, seed=list(name.encode()))
        assert not command(
            *("site", "init", self.root / "study.toml", folder / f"{MARKER}.csv", "--site", name),
            *("--superlink", self.address, "--certificate", self.server / "ca.crt"),
            *("--budget", budget, "--dir", folder, "--ledger", self.ledger(name).path),
        )
        return folder

    def register(self, name):
        assert not self.server_command("register", name, self.root / name / "site.pub")

    def ledger(self, name):
        return Ledger(self.root / name / f"{MARKER}.ledger")

    def paid_for(self, name, study):
        return [e.release for e in self.ledger(name).entries() if e.study == study.fingerprint]

    def start(self, name, *arguments, **env):
        with (self.root / f"{name}.log").open("ab") as log:
            self.processes[name] = psutil.Popen(
                list(map(str, arguments)), stdout=log, stderr=log, env=self.env | env
            )
        return self.processes[name]

    def start_server(self):
        self.start("server", ROOT / "server/start.sh", self.address, self.server)

    def start_site(self, name):
        self.start(name, ROOT / "sites/start.sh", self.root / name / "site.toml")

    def start_run(self, study, *options):
        """`fedcredal server run`, in a process of its own."""
        study.save(file := self.root / f"{study.name}.toml")
        arguments = ("server", "run", file, "-o", self.out(study), "--dir", self.server, *options)
        return self.start(study.name, sys.executable, "-m", "fedcredal", *arguments)

    def run(self, study, *options):
        """`fedcredal server run`, in this process."""
        study.save(file := self.root / f"{study.name}.toml")
        return self.server_command("run", file, "-o", self.out(study), *options)

    def out(self, study):
        return self.root / f"{study.name}.json"

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def statuses(self):
        """Each registered site's status, or None while the server is down."""
        assert self.processes["server"].poll() is None, self.log("server")
        with suppress(NotRunningError):
            return {node.name: node.status for node in self.coordinator.sites()}
        return None

    def await_server(self):
        until(lambda: self.statuses() is not None, "the server")

    def await_online(self, *names):
        def online():
            for name in self.processes.keys() & set(names):
                assert self.processes[name].poll() is None, self.log(name)
            statuses = self.statuses() or {}
            return all(statuses.get(name) == "online" for name in names)

        until(online, f"{names} to come online")

    def kill(self, name):
        """SIGKILL one process, and return the descendants that it had."""
        process = self.processes.pop(name)
        family = process.children(recursive=True) if process.poll() is None else []
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()
        return family

    def stop(self, name):
        self.processes[name].terminate()
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            self.processes[name].wait(PATIENCE)
        self.kill(name)

    def close(self):
        for name in list(self.processes):
            for process in self.kill(name):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
