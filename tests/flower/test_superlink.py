import socket
import ssl
import threading
from contextlib import suppress

import httpx
import pytest

from fedcredal.errors import InputError
from fedcredal.flower.deploy.keys import certificates, trusting
from fedcredal.flower.deploy.superlink import _healthy


def test_a_bad_certificate_is_an_error_and_a_dropped_connection_is_only_not_ready(tmp_path):
    _, certificate, key = certificates(["127.0.0.1"])
    (tmp_path / "own.pem").write_bytes(certificate + key)
    (tmp_path / "other.pem").write_bytes(certificates(["127.0.0.1"])[0])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "own.pem")

    def serve(door):
        door.accept()[0].close()
        with door.accept()[0] as connection, suppress(OSError):
            tls.wrap_socket(connection, server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as door:
        threading.Thread(target=serve, args=[door], daemon=True).start()
        address = f"https://127.0.0.1:{door.getsockname()[1]}"
        verify = trusting(tmp_path / "other.pem")
        with httpx.Client(base_url=address, verify=verify, trust_env=False) as client:
            assert not _healthy(client)
            with pytest.raises(InputError, match="certificate"):
                _healthy(client)
