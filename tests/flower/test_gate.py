"""The gate, in front of a mock SuperLink that notes what reaches it."""

import asyncio

import httpx
import pytest
from flwr.proto.fleet_pb2 import PushMessagesRequest

from fedcredal.flower.internal.gate import MOST_BYTES, gate


def through(path, body=b"", method="POST", **headers):
    reached = []

    def superlink(request):
        reached.append(request)
        return httpx.Response(200, content=b"answer")

    async def call():
        inner = httpx.AsyncClient(transport=httpx.MockTransport(superlink), base_url="https://link")
        async with httpx.AsyncClient(transport=httpx.ASGITransport(gate(inner))) as client:
            return await client.request(
                method, f"https://gate{path}", content=body, headers=headers
            )

    return asyncio.run(call()), reached


def test_a_fleet_call_passes_with_its_signature_and_no_other_header_or_query():
    headers = {"flwr-signature": "signed", "authorization": "other"}
    response, [request] = through("/v1/fleet/get-run?to=/v1/control", b"question", **headers)
    assert response.content == b"answer"
    assert (request.url, request.content) == ("https://link/v1/fleet/get-run", b"question")
    assert request.headers["flwr-signature"] == "signed"
    assert "authorization" not in request.headers


@pytest.mark.parametrize(
    "path",
    [
        "/v1/control/start-run",
        "/v1/runtime/acquire-task",
        "/v1/fleet/register-node",
        "/v1/fleet/%2e%2e/control/start-run",
        "/v1/fleet/get-run/",
        "/docs",
    ],
)
def test_no_other_path_reaches_the_superlink(path):
    response, reached = through(path)
    assert (response.status_code, reached) == (404, [])


@pytest.mark.parametrize(
    ("sender", "reply_to", "status"), [(7, "question", 200), (8, "question", 400), (7, "", 400)]
)
def test_a_node_can_push_only_replies_and_only_as_itself(sender, reply_to, status):
    message = {"metadata": {"src_node_id": sender, "reply_to_message_id": reply_to}}
    body = PushMessagesRequest(node={"node_id": 7}, messages_list=[message]).SerializeToString()
    response, reached = through("/v1/fleet/push-messages", body)
    assert (response.status_code, len(reached)) == (status, status == 200)


def test_a_body_past_the_limit_is_refused():
    response, reached = through("/v1/fleet/push-object", bytes(MOST_BYTES + 1))
    assert (response.status_code, reached) == (413, [])
