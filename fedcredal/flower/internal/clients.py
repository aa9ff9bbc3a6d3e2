"""Flower's HTTP clients, held to the one address that they are given."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import httpx
from flwr.proto.control_pb2 import ListNodesRequest
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.protobuf.client import ProtobufClient, ProtobufClientInterceptor

from fedcredal.errors import InputError
from fedcredal.flower.deploy.keys import trusting

Client = TypeVar("Client", bound=ProtobufClient)

_TIMEOUT_SECONDS = 30


def connect(
    kind: type[Client],
    address: str,
    certificate: Path,
    interceptors: Sequence[ProtobufClientInterceptor] = (),
    proxy: str | None = None,
) -> Client:
    """A client that, unlike Flower's, follows no redirect and ignores the environment's proxy."""
    tls = trusting(certificate)
    client = kind(f"https://{address}", interceptors=interceptors, verify=tls)
    client._client.close()  # Raises if Flower renames it, so that its own client is never used.
    client._client = httpx.Client(
        verify=tls, timeout=_TIMEOUT_SECONDS, trust_env=False, proxy=proxy
    )
    return client


class NotRunningError(InputError):
    """The SuperLink cannot be reached."""


class RegisteredNode(NamedTuple):
    name: str
    number: int
    status: str
    public_key: bytes


def registered_nodes(address: str, certificate: Path) -> list[RegisteredNode]:
    """The SuperLink's nodes. Flower's command `supernode list` would show no name or key."""
    try:
        with connect(ControlHttpClient, address, certificate) as client:
            nodes = client.ListNodes(ListNodesRequest()).nodes_info
    except httpx.TransportError as error:
        raise NotRunningError(
            f"cannot reach the SuperLink at {address} ({error}). Start it with `fedcredal server "
            "start`, and try again: no site pays twice for a study"
        ) from None
    return sorted(
        RegisteredNode(n.name, n.node_id, n.status, n.public_key)
        for n in nodes
        if n.status != "unregistered"
    )
