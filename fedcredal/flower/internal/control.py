"""The one Control call for which Flower has no command: `supernode list` shows no name or key."""

from pathlib import Path
from typing import NamedTuple

import httpx
from flwr.proto.control_pb2 import ListNodesRequest
from flwr.supercore.control import ControlHttpClient

from fedcredal.errors import InputError
from fedcredal.flower.internal.clients import connect


class NotRunningError(InputError):
    """The SuperLink cannot be reached."""


class RegisteredNode(NamedTuple):
    name: str
    number: int
    status: str
    public_key: bytes


def registered_nodes(address: str, certificate: Path) -> list[RegisteredNode]:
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
