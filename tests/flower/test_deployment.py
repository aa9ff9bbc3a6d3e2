"""One deployment of real processes, shared by these tests. Each test has its own study."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx
import numpy as np
import polars as pl
import psutil
import pytest

import fedcredal as fc
from fedcredal.flower.deploy.keys import site_keys, trusting, write_private
from fedcredal.flower.deploy.processes import free_ports
from fedcredal.flower.deploy.requirements import QUIET
from tests.flower.consortium import (
    CLASSES,
    MARKED_NUMBER,
    MARKER,
    PATIENCE,
    ROOT,
    SITES,
    STUDY,
    Consortium,
    alive,
    contacts,
    until,
    write_table,
)
from tests.flower.faulty_sites import FAULTS

pytestmark = pytest.mark.deployment

PROTOTYPE = fc.Study(
    name="prototype", score="prototype", features=CLASSES, radius=1, epsilon=4, sites=SITES
)


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    with closing(Consortium(tmp_path_factory.mktemp("consortium"))) as consortium:
        consortium.start_server()
        for name in SITES:
            folder = consortium.add_site(name, rows=3000)
            PROTOTYPE.save(folder / "prototype.toml")
            file = folder / "site.toml"
            both = '"study.toml", "prototype.toml"'
            file.write_text(file.read_text().replace('"study.toml"', both))
            consortium.start_site(name)
        consortium.await_server()
        for name in SITES:
            consortium.register(name)
        consortium.await_online(*SITES)
        yield consortium


def assert_made_from_the_ledgers(consortium, study, predictor, without=()):
    paid = [consortium.paid_for(name, study) for name in study.sites if name not in without]
    assert [len(releases) for releases in paid] == [1] * len(paid)
    expected = fc.aggregate(study, [releases[0] for releases in paid], without=without)
    assert predictor.to_json() == expected.to_json()
    assert not predictor.simulated


def test_three_sites_give_the_aggregate_of_the_releases_in_their_ledgers(consortium, capsys):
    study = STUDY.replace(name="first")
    assert consortium.run(study) == 0
    assert_made_from_the_ledgers(consortium, study, fc.load(consortium.out(study)))
    assert {f"{name}: answered" for name in SITES} <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize(
    "study",
    [
        STUDY.replace(name="pooled", guarantee="pooled"),
        STUDY.replace(name="classes", score="aps", guarantee="coverage", per_class=True),
        STUDY.replace(name="sensitivity", per_class={"flu": 0.1}, class_shares={"flu": 0.3}),
        STUDY.replace(name="pools", pools={"two": SITES[:2]}, confidence=0.9),
        STUDY.replace(name="e-values", score="nll", contour="evalue", cap=20, mean_loss=1),
        PROTOTYPE,
    ],
    ids=lambda study: study.name,
)
def test_every_kind_of_study_goes_through_the_same_apps(consortium, study):
    assert consortium.run(study) == 0
    assert_made_from_the_ledgers(consortium, study, fc.load(consortium.out(study)))


def test_after_kills_and_a_restart_the_rerun_completes_and_nobody_pays_twice(consortium):
    study = STUDY.replace(name="interrupted")
    # A write lock on a ledger lets its site answer the question, and stops it short of spending.
    locks = {name: sqlite3.connect(consortium.ledger(name).path) for name in ("north", "south")}
    for lock in locks.values():
        lock.execute("BEGIN IMMEDIATE")
    run = consortium.start_run(study)
    until(lambda: consortium.paid_for("east", study), "east to spend")
    for name in locks:
        files = consortium.processes[name].open_files
        until(lambda f=files: any(file.path.endswith(".ledger") for file in f()), "the request")

    consortium.kill("north")
    family = consortium.kill("server")
    assert family
    until(lambda: not alive(family), "the SuperLink to end with its parent")
    for lock in locks.values():
        lock.close()
    undelivered = until(lambda: consortium.paid_for("south", study), "south to spend")
    consortium.kill("south")
    assert not consortium.paid_for("north", study)
    assert run.wait(PATIENCE) == 1
    assert "the SuperLink" in consortium.log(study.name)

    # South comes back with a table that is now too small. East is left to reconnect by itself.
    table = consortium.root / "south" / f"{MARKER}.csv"
    original = table.read_bytes()
    write_table(table, rows=20)
    consortium.start_server()
    consortium.start_site("north")
    consortium.start_site("south")
    consortium.await_server()
    try:
        assert consortium.run(study) == 0
        predictor = fc.load(consortium.out(study))
        assert_made_from_the_ledgers(consortium, study, predictor)
        assert undelivered[0] in predictor.releases
        until(lambda: "the table has changed" in consortium.log("south"), "the operator's notice")
        assert "changed" not in consortium.log("server")
    finally:
        table.write_bytes(original)
        consortium.stop("south")
        consortium.start_site("south")
        consortium.await_online(*SITES)


def test_a_second_study_past_the_budget_is_refused_until_the_site_is_left_out(consortium, capsys):
    consortium.add_site("frugal", budget="1.5,1e-5")
    consortium.register("frugal")
    consortium.start_site("frugal")
    consortium.await_online("frugal")
    first, second = (STUDY.replace(name=name, sites=["north", "frugal"]) for name in ("a", "b"))
    assert consortium.run(first) == 0
    capsys.readouterr()

    assert consortium.run(second) == 1
    printed = capsys.readouterr()
    assert "'frugal' refused (over-budget)" in printed.err
    assert not consortium.paid_for("north", second)
    assert not consortium.out(second).exists()

    assert consortium.run(second, "--without", "frugal") == 0
    predictor = fc.load(consortium.out(second))
    assert predictor.missing == ("frugal",)
    assert_made_from_the_ledgers(consortium, second, predictor, without=["frugal"])
    assert len(consortium.ledger("frugal").entries()) == 1

    assert consortium.server_command("remove", "frugal") == 0
    until(lambda: "its key was removed" in consortium.log("frugal"), "the site to be shut out")
    consortium.kill("frugal")


def test_a_study_that_is_not_private_is_refused(consortium, capsys):
    study = STUDY.replace(name="exact", private=False)
    assert consortium.run(study) == 1
    assert capsys.readouterr().out.count("refused (not-private)") == 3
    assert not any(consortium.paid_for(name, study) for name in SITES)


def test_an_unregistered_key_is_refused_even_under_a_registered_name(consortium):
    file = consortium.add_site("stranger") / "site.toml"
    file.write_text(file.read_text().replace('name = "stranger"', 'name = "north"'))
    consortium.start_site("stranger")
    until(lambda: "does not accept this site's key" in consortium.log("stranger"), "the refusal")
    consortium.kill("stranger")
    assert "Connected" not in consortium.log("stranger")


def test_a_name_has_one_key_and_a_key_one_name(consortium, capsys):
    spare = consortium.add_site("spare") / "site.pub"
    assert consortium.server_command("register", "north", spare) == 1
    assert consortium.server_command("register", "west", consortium.root / "north/site.pub") == 1
    assert consortium.run(STUDY.replace(name="early", sites=["north", "spare"])) == 1
    errors = capsys.readouterr().err
    assert "site 'north' has another key" in errors
    assert "this key belongs to site 'north'" in errors
    assert "no site was asked. Not registered: 'spare'" in errors


_OTHER_APP = """
import json, os, pathlib
from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
import fedcredal as fc
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.flower import protocol
from fedcredal.site.releasing import ReleaseQuestion

pathlib.Path({folder!r}, f"imported-by-{{os.getpid()}}").touch()
client = ClientApp()
server = ServerApp()

@server.main()
def main(grid, context):
    [node] = [node.node_id for node in grid.get_nodes() if node.name == "north"]
    request = protocol.Request(ReleaseQuestion(study=fc.Study.load({study!r})))
    plain, seeded = request.content(), request.content()
    seeded["fedcredal-3"]["seed"] = 0
    asks = [(plain, "train"), (seeded, protocol.QUERY)]
    messages = [Message(content, node, kind) for content, kind in asks]
    replies = grid.send_and_receive(messages, timeout={patience})
    codes = {{
        r.metadata.message_type: r.error.reason if r.has_error() else protocol.read_reply(r.content)
        for r in replies
    }}
    pathlib.Path({folder!r}, "codes").write_text(json.dumps(codes))
"""


@pytest.mark.parametrize(("name", "code"), [("other", "other-app"), ("fedcredal", "bad-request")])
def test_another_app_is_refused_and_its_code_never_reaches_a_site(consortium, tmp_path, name, code):
    """The second app takes our app's name, and gets no further than our app's own checks."""
    (study := STUDY.replace(name=f"from-{name}")).save(file := tmp_path / "study.toml")
    definition = (
        f'[project]\nname = "{name}"\nversion = "1.0.0"\n[tool.flwr.app]\npublisher = "fedcredal"\n'
        '[tool.flwr.app.components]\nserverapp = "sent:server"\nclientapp = "sent:client"\n'
    )
    source = _OTHER_APP.format(folder=str(tmp_path), study=str(file), patience=PATIENCE)
    fetched = consortium.log("server").count("GetFab")
    with consortium.coordinator.flower() as flwr:
        app = {"pyproject.toml": definition.encode(), "sent.py": source.encode()}
        flwr.wait(flwr.start(app, {}), (tmp_path / "codes").exists, PATIENCE)
    codes = json.loads(until((tmp_path / "codes").read_text, "the codes"))
    assert codes == {"train": "other-app", "query.fedcredal": code}
    assert len(list(tmp_path.glob("imported-by-*"))) == 1  # The ServerApp's own process.
    assert consortium.log("server").count("GetFab") == fetched
    assert not consortium.paid_for("north", study)


def test_faulty_sites_are_named_and_break_nothing_else(consortium, capsys):
    folders = [consortium.add_site(name) for name in FAULTS]
    for folder in folders:
        consortium.register(folder.name)
    consortium.start("faulty", sys.executable, ROOT / "tests/flower/faulty_sites.py", *folders)
    consortium.await_online(*FAULTS)
    study = STUDY.replace(name="faults", sites=["north", *FAULTS])
    # This run must wait out its time, so it gets more only if the machine is too busy.
    for timeout in (14, 60):
        capsys.readouterr()
        assert consortium.run(study, "--timeout", timeout) == 1
        printed = capsys.readouterr()
        if printed.out.count("did not") == 1 and "north: answered" in printed.out:
            break
    consortium.kill("faulty")
    outcomes = dict(line.split(": ", 1) for line in printed.out.splitlines() if ": " in line)
    assert outcomes.pop("north").startswith("answered")
    assert outcomes.pop("halfway") == f"did not answer within {timeout} s"
    causes = {
        "garbled": "not complete JSON",
        "impostor": "in the name of site 'north'",
        "stale": "for another study",
        "seeded": "is simulated",
        "unreadable": "not a Flower message",
    }
    for name, cause in causes.items():
        assert outcomes[name].startswith("sent a malformed reply")
        assert cause in outcomes[name]
    assert all(repr(name) in printed.err for name in FAULTS)


def test_a_site_that_is_offline_costs_the_others_nothing(consortium, capsys):
    consortium.add_site("absent")
    consortium.register("absent")
    study = STUDY.replace(name="incomplete", sites=["north", "absent"])
    assert consortium.run(study, "--timeout", 3) == 1
    assert "'absent' did not connect within 3 s" in capsys.readouterr().err
    assert not consortium.paid_for("north", study)


def test_after_the_command_is_killed_the_run_ends_and_a_late_site_pays_nothing(consortium):
    consortium.add_site("late")
    consortium.register("late")
    study = STUDY.replace(name="abandoned", sites=["north", "late"])
    consortium.start_run(study)
    until(lambda: "Waiting up to" in consortium.log(study.name), "the run to start")
    consortium.kill(study.name)
    with consortium.coordinator.flower() as flwr:
        until(lambda: all("finished" in run["status"] for run in flwr("list")["runs"]), "its end")
    consortium.start_site("late")
    consortium.await_online("late")
    assert consortium.run(STUDY.replace(name="later", sites=["late"])) == 0
    consortium.stop("late")
    assert not consortium.paid_for("late", study) + consortium.paid_for("north", study)


def test_a_survey_and_a_recheck_go_through_the_deployment(consortium, tmp_path, capsys):
    folder = consortium.add_site("shaped")
    study = fc.Study(
        name="two rounds", score="absolute", epsilon=1, prediction_range=(1, 10), sites=["shaped"]
    )
    study.save(folder / "study.toml")

    def restart(seed, factor, line=""):
        generator = np.random.default_rng(seed)
        x = generator.uniform(1, 10, 6000)
        table = pl.DataFrame(
            {"prediction": x, "label": factor * x * generator.lognormal(0, 0.4, 6000)}
        )
        table.write_csv(folder / f"{MARKER}.csv")
        (folder / "site.toml").write_text(line + (folder / "site.toml").read_text())
        consortium.start_site("shaped")
        consortium.await_online("shaped")

    consortium.register("shaped")
    restart(0, 1)
    assert consortium.run(study, "--survey") == 0
    assert fc.load(consortium.out(study)).study.shape
    consortium.stop("shaped")
    restart(1, 2, 'cohort = "Q2"\n')
    assert (
        consortium.server_command(
            "recheck", consortium.out(study), "--epsilon", 0.5, "-o", tmp_path
        )
        == 5
    )
    consortium.stop("shaped")
    assert "no longer holds at shaped" in capsys.readouterr().out
    assert [fc.load(path).cohort for path in tmp_path.iterdir()] == ["Q2"]
    assert [e.kind for e in consortium.ledger("shaped").entries()] == [
        "survey",
        "release",
        "recheck",
    ]


def test_fedavg_and_calibration_on_stock_unnamed_nodes_finish_beside_ours(consortium, tmp_path):
    """Our three nodes are online, and are asked to train too."""
    env = QUIET | {"HOME": str(tmp_path), "CONTACTS": str(tmp_path / "contacts")}
    with consortium.coordinator.flower() as flwr:
        numbers = []
        for k in range(4):
            private, public = site_keys()
            write_private(tmp_path / f"{k}.key", private)
            (tmp_path / f"{k}.pub").write_bytes(public)
            numbers.append(flwr("supernode", "register", tmp_path / f"{k}.pub")["node-id"])
            consortium.start(
                *(
                    f"region {k}",
                    "flower-supernode",
                    "--superlink",
                    f"127.0.0.1:{consortium.control_port}",
                ),
                *("--root-certificates", consortium.server / "ca.crt", "--host", "127.0.0.1"),
                *("--auth-supernode-private-key", tmp_path / f"{k}.key", "--port", *free_ports(1)),
                *("--node-config", f"partition-id={k}"),
                **env,
            )
        try:
            config = f"rounds=1 nodes=7 out='{tmp_path / 'p.json'}'"
            run = flwr("run", "--run-config", config, ROOT / "simulations/fedavg")["run-id"]
            flwr.wait(run, (tmp_path / "p.json").exists, 2 * PATIENCE)
        finally:
            family = [process for k in range(4) for process in consortium.kill(f"region {k}")]
            for number in numbers:
                flwr("supernode", "unregister", number)
    predictor = fc.load(tmp_path / "p.json")
    paid = [entry.release for entry in fc.Ledger(tmp_path / "earnings-ledger.sqlite").entries()]
    assert sorted(paid, key=lambda release: release.site) == list(predictor.releases)
    assert predictor.sites == ("Midwest", "Northeast", "South", "West")
    assert "(other-app): ('example/earnings'" in consortium.log("north")
    until(lambda: not alive(family), "the stock SuperNodes' children to end")


def test_plain_flwr_run_works_with_our_nodes_and_a_stock_supernode(consortium, tmp_path):
    folder = consortium.add_site("stock")
    consortium.register("stock")
    quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    quiet["FLWR_HOME"] = str(tmp_path)
    consortium.start(
        *("stock", "flower-supernode", "--superlink", consortium.address),
        *("--root-certificates", folder / "ca.crt", "--host", "127.0.0.1"),
        *("--auth-supernode-private-key", folder / "site.key", "--port", *free_ports(1)),
        *("--node-config", f'site-file="{folder / "site.toml"}"'),
        **quiet,
        CONTACTS=str(tmp_path / "contacts"),
    )
    (tmp_path / "config.toml").write_text(
        f'[superlink.fedcredal]\naddress = "127.0.0.1:{consortium.control_port}"\n'
        f'root-certificates = "{consortium.server / "ca.crt"}"\n'
    )
    (study := STUDY.replace(name="plain", sites=["north", "stock"])).save(tmp_path / "study.toml")
    config = f'study="{tmp_path / "study.toml"}" out="{consortium.out(study)}"'
    done = subprocess.run(
        ["flwr", "run", ROOT / "server", "fedcredal", "--stream", "--run-config", config],
        env=consortium.env | quiet,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    family = consortium.kill("stock")
    assert "stock: answered" in done.stdout, done.stdout + done.stderr
    assert_made_from_the_ledgers(consortium, study, fc.load(consortium.out(study)))
    until(lambda: not alive(family), "the stock SuperNode's children to end")


def test_a_marker_in_a_table_and_in_a_failure_never_reaches_the_server(consortium, capsys):
    study, ledger = STUDY.replace(name="marked"), consortium.ledger("east").path
    kept = ledger.rename(ledger.with_name("kept"))
    ledger.write_text("Not a ledger, so that east fails with an error that quotes this path.")
    try:
        assert consortium.run(study) == 1
    finally:
        kept.replace(ledger)
    assert f"cannot use the ledger {ledger}" in consortium.log("east")
    assert consortium.run(study) == 0
    printed = capsys.readouterr()
    assert "east: refused (failed)" in printed.out

    files = [path for path in consortium.server.rglob("*") if path.is_file()]
    files += [consortium.root / "server.log", consortium.out(study)]
    seen = b"".join([*(path.read_bytes() for path in files), "".join(printed).encode()])
    database = b"".join(path.read_bytes() for path in consortium.server.glob("superlink.sqlite*"))
    assert b"east: refused (failed)" in database  # So a search of its bytes does find text.
    assert MARKER.encode() not in seen
    assert MARKED_NUMBER.encode() not in seen


def test_sites_reach_the_fleet_api_over_tls_and_nothing_else(consortium):
    headers = {"content-type": "application/protobuf"}
    tls = trusting(consortium.server / "ca.crt")
    with httpx.Client(verify=tls, headers=headers, trust_env=False, timeout=PATIENCE) as client:

        def status(port, path):
            return client.post(f"https://127.0.0.1:{port}/v1/{path}").status_code

        assert status(consortium.control_port, "control/list-nodes") == 200
        assert status(consortium.port, "control/list-nodes") == 404
        assert status(consortium.port, "fleet/pull-messages") == 401
        with pytest.raises(httpx.TransportError):
            client.post(f"http://{consortium.address}/v1/fleet/pull-messages")


def test_no_process_contacts_or_listens_on_an_address_that_it_was_not_given(consortium):
    given = {("127.0.0.1", consortium.port), ("127.0.0.1", consortium.control_port)}
    assert consortium.run(STUDY.replace(name="watched")) == 0
    assert contacts(consortium.root) - {("127.0.0.1", 0)} == given

    def listening(name):
        process = consortium.processes[name]
        found = set()
        for member in alive([process, *process.children(recursive=True)]):
            sockets = member.net_connections()
            found |= {tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}
        return found

    assert listening("server") == given
    assert not listening("north")
    assert not consortium.processes["north"].children()


def test_keys_and_settings_are_for_their_owner_alone(consortium):
    north = consortium.root / "north"
    server = [consortium.server / name for name in ("", "server.key", "superlink.sqlite")]
    for path in (*server, north / "site.key", north / "site.toml", consortium.ledger("north").path):
        assert path.stat().st_mode & 0o077 == 0, path


def test_a_second_server_on_the_same_ports_says_so(consortium, capsys):
    mask = os.umask(0o022)
    try:
        assert consortium.server_command("start") == 1
    finally:
        os.umask(mask)
    assert "Is a server running already?" in capsys.readouterr().err
