import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock

import httpx
import pytest

from fedcredal.flower.internal import clients, node
from fedcredal.flower.internal.node import checked


@pytest.mark.slow
def test_a_node_follows_no_redirect_and_takes_no_proxy_from_the_environment(idle, monkeypatch):
    paths = []

    class Redirect(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(307)
            self.send_header("location", f"https://{idle.address}/elsewhere")
            self.end_headers()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(idle.server / "server.crt", idle.server / "server.key")
    monkeypatch.setenv("https_proxy", f"http://{idle.address}")
    monkeypatch.setenv("no_proxy", "none")
    with HTTPServer(("127.0.0.1", idle.port), Redirect) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with pytest.raises(httpx.HTTPStatusError, match="307"):
                checked(idle.root / "north")[0]._poll()
        finally:
            server.shutdown()
    assert paths == ["/v1/fleet/activate-node"]


def test_a_node_does_not_start_if_flower_renames_its_http_client(idle, monkeypatch):
    build = clients.ProtobufClient.__init__

    def renamed(self, *arguments, **keys):
        build(self, *arguments, **keys)
        self._session = self.__dict__.pop("_client")

    monkeypatch.setattr(clients.ProtobufClient, "__init__", renamed)
    with pytest.raises(AttributeError, match="_client"):
        checked(idle.root / "north")


def test_flowers_telemetry_is_off_whatever_the_environment_says(idle):
    code = "from fedcredal.cli.deploy_site import ready_for_flower as ready\nready('A site')\n"
    code += "import flwr.supercore.telemetry as t\nprint(t.FLWR_TELEMETRY_ENABLED)"
    env = idle.env | {"FLWR_TELEMETRY_ENABLED": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "0\n"


def test_after_a_failure_a_node_joins_anew_so_that_the_server_asks_again(idle, monkeypatch):
    monkeypatch.setattr(node, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(node.SuperNode, "_send_heartbeats", lambda self: None)
    supernode = checked(idle.root / "north")[0]
    supernode._fleet = fleet = Mock()
    fleet.ActivateNode.return_value.node_id = 7
    fleet.PullMessages.side_effect = [httpx.ReadTimeout("lost"), KeyboardInterrupt]
    with pytest.raises(KeyboardInterrupt):
        supernode.run()
    calls = [name for name, *_ in fleet.method_calls]
    assert calls == ["ActivateNode", "PullMessages", "DeactivateNode"] * 2
