"""Wall time on Flower, deployed on loopback and simulated, beside two rounds of empty messages."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from printing import table

import fedcredal as fc
from fedcredal.experiments.runtimes import deployed, run_flower
from fedcredal.flower.deploy.simulation import federation, simulating
from fedcredal.site.frames import checked_rows

ROWS = 2000

# It takes our app's name, so that deployed nodes fetch each message and reply to it.
DEFINITION = """
[project]
name = "fedcredal"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedcredal"
[tool.flwr.app.components]
serverapp = "empty:server"
clientapp = "empty:client"
"""
# Flower's strategies call `send_and_receive`, which sleeps for 3 s between pulls.
# Rounds that are polled are the harder comparison.
EMPTY = """
import pathlib, time
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()

@client.query("fedcredal")
def reply(message, context):
    return Message(RecordDict(), reply_to=message)

@server.main()
def main(grid, context):
    while len(nodes := list(grid.get_node_ids())) < {count}:
        time.sleep(0.1)
    for _ in range(2):
        messages = [Message(RecordDict(), node, "query.fedcredal") for node in nodes]
        if not {polled}:
            assert not any(reply.has_error() for reply in grid.send_and_receive(messages))
            continue
        ids = set(grid.push_messages(messages))
        while ids:
            time.sleep(0.2)
            replies = list(grid.pull_messages(list(ids)))
            assert not any(reply.has_error() for reply in replies)
            ids -= {{reply.metadata.reply_to_message_id for reply in replies}}
    pathlib.Path({done!r}).touch()
"""


def consortium(count, **keys):
    generator, names = np.random.default_rng(0), [f"site-{k:04}" for k in range(count)]
    study = fc.Study(score="absolute", epsilon=1, sites=names, **keys)
    return study, {
        s: checked_rows(study, np.zeros(ROWS), generator.normal(size=ROWS)) for s in names
    }


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def empty_rounds(flwr, count, polled, *options):
    done = flwr.home / "done"
    source = EMPTY.format(count=count, polled=polled, done=str(done))
    app = {"pyproject.toml": DEFINITION.encode(), "empty.py": source.encode()}
    flwr.wait(flwr.start(app, {}, *options), done.exists, 600)


def in_deployment(count, keepers=0):
    with tempfile.TemporaryDirectory() as folder:
        held = [fc.Keeper.create(Path(folder, f"{k}.keeper")) for k in range(keepers)]
        keys = {f"keeper {k}": keeper.public_key for k, keeper in enumerate(held)}
        pooled = {"guarantee": "pooled", "keepers": keys, "threshold_range": (0.5, 5)}
        study, sites = consortium(count, **pooled if keepers else {})
        files = {site: keeper.path for site, keeper in zip(sites, held, strict=False)}
        with deployed(study, sites, files) as coordinator:

            def empty(polled):
                with coordinator.flower() as flwr:
                    empty_rounds(flwr, count, polled)

            def run():
                coordinator.run(study, timeout=600, say=lambda line: None)

            times = []
            for work in (partial(empty, False), run, partial(empty, True)):
                time.sleep(3)  # The last run's process ends.
                times.append(seconds(work))
    return times[1], times[0], times[2]


def in_simulation(count):
    def empty(polled):
        with tempfile.TemporaryDirectory() as folder, simulating(Path(folder)) as flwr:
            empty_rounds(flwr, count, polled, *federation(count))

    study, sites = consortium(count)
    runs = partial(run_flower, study, sites, seed=0), partial(empty, False), partial(empty, True)
    return map(seconds, runs)


def row(name, count, run, *more):
    study, *empty = run(count, *more)
    cells = [cell for own in empty for cell in (f"{own:.1f}", f"{study / own:.2f}")]
    return name, f"{count:,}", f"{study:.1f}", *cells


def report():
    runs = [("Deployed", 3, in_deployment), ("Deployed", 10, in_deployment)]
    runs += [("Deployed, with 3 keepers", 10, in_deployment, 3)]
    runs += [("Simulated", 100, in_simulation), ("Simulated", 1000, in_simulation)]
    header = [
        "Runtime",
        "Sites",
        "The study, s",
        "Two empty rounds, s",
        "Ratio",
        "Polled, s",
        "Ratio",
    ]
    table("On Flower", header, (row(*run) for run in runs))
