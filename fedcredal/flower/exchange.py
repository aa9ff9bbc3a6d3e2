"""The waiting loop: it puts requests to nodes through a Flower Grid, and takes in the replies."""

import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple, Protocol

from flwr.app import Message
from flwr.serverapp import Grid

from fedcredal.errors import InputError
from fedcredal.flower import protocol
from fedcredal.flower.protocol import KeeperRequest, Offer, Reply, Request
from fedcredal.site.policy import Code

POLL_SECONDS = 0.1
STALL_SECONDS = 5.0
REPORT_SECONDS = 30.0
_BATCH = 16
# Flower's error codes for a message, a reply or a node that is unavailable.
_LOST = (3, 4, 5)


class Node(NamedTuple):
    """A connected node. `session` changes when it starts anew, and forgets what it was asked."""

    id: int
    name: str = ""
    session: str = ""


def online(grid: Grid) -> dict[int, Node]:
    """The connected nodes, by number. Older versions of Flower give no names."""
    if not hasattr(grid, "get_nodes"):
        return {number: Node(number) for number in grid.get_node_ids()}
    return {n.node_id: Node(n.node_id, n.name, n.last_activated_at) for n in grid.get_nodes()}


@dataclass(frozen=True)
class Visit:
    """One call of `calibrate` or `recheck`, for which nodes keep their rows under its `name`.

    The `holders` have had the weights, and are not sent them again unless they ask.
    """

    name: str = field(default_factory=lambda: secrets.token_hex(8))
    holders: set[Node] = field(default_factory=set)


class Round(Protocol):
    """What to ask of each node, what has come back, and whether that is enough."""

    def request_for(self, node: Node) -> Request | KeeperRequest | None: ...

    def take(self, exchange: "Exchange", node: Node, reply: Reply | str) -> None:
        """Note a node's reply, or what is wrong with it."""

    def finished(self, exchange: "Exchange") -> bool: ...


@dataclass
class _Sent:
    """A message to a node. It has no `id` if it was lost, and no weights if it is `brief`."""

    node: Node
    id: str | None
    brief: bool
    pulling: bool = False


@dataclass
class _Pull:
    messages: Sequence[_Sent]
    started: float = inf


@dataclass
class Exchange:
    """One round in progress, which puts a request to each node and waits for its reply.

    A stock node handles one message at a time, so a slow one is left alone. The request is put
    again only if Flower reports it lost, or the node has restarted. `check` may raise to end the
    wait. Messages go in batches. If a batch fails, each of its nodes goes `alone` from then on.
    """

    grid: Grid
    round: Round
    visit: Visit
    check: Callable[[], None]
    say: Callable[[str], None]
    pending: dict[int, _Sent] = field(default_factory=dict)
    done: set[int] = field(default_factory=set)
    alone: set[int] = field(default_factory=set)
    online: dict[int, Node] = field(default_factory=dict)
    pulls: dict[Future[dict[str, Reply | str | None]], _Pull] = field(default_factory=dict)

    @property
    def awaited(self) -> list[Node]:
        """The nodes that are online, and still to reply."""
        return [sent.node for number, sent in self.pending.items() if number in self.online]

    def run(self, deadline: float) -> None:
        """Wait until the round is finished, or until the deadline."""
        pool, pause, reported = ThreadPoolExecutor(32), POLL_SECONDS, time.monotonic()
        self.online, listed = online(self.grid), time.monotonic()
        try:
            while not self.round.finished(self) and time.monotonic() < deadline:
                self.check()
                self._push()
                idle = {n: sent for n, sent in self.pending.items() if sent.id and not sent.pulling}
                for batch in self._batches(list(idle)):
                    pull = _Pull([idle[number] for number in batch])
                    for sent in pull.messages:
                        sent.pulling = True
                    self.pulls[pool.submit(self._pull, pull)] = pull
                # Each pull takes time from the SuperLink, which is what the sites wait for.
                wait(self.pulls, POLL_SECONDS)
                self._collect()
                if self.round.finished(self):
                    return
                time.sleep(pause := min(1.1 * pause, 10 * POLL_SECONDS))
                self._collect()
                if time.monotonic() > listed + 10 * POLL_SECONDS:
                    self.online, listed = online(self.grid), time.monotonic()
                if time.monotonic() > reported + REPORT_SECONDS:
                    reported = time.monotonic()
                    self.say(f"Still waiting. Replies so far: {len(self.done):,}.")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _batches(self, numbers: Sequence[int]) -> list[list[int]]:
        together = [number for number in numbers if number not in self.alone]
        batches = [together[k : k + _BATCH] for k in range(0, len(together), _BATCH)]
        return batches + [[number] for number in numbers if number in self.alone]

    def _is_due(self, node: Node) -> bool:
        if sent := self.pending.get(node.id):
            return not sent.pulling and (sent.id is None or sent.node != node)
        return node.id not in self.done and self.round.request_for(node) is not None

    def _push(self) -> None:
        for batch in self._batches(
            [node.id for node in self.online.values() if self._is_due(node)]
        ):
            self.check()
            receivers = [self.online[number] for number in batch]
            ids: list[str | None] = list(self.grid.push_messages([*map(self._message, receivers)]))
            if len(ids) != len(batch):
                self.alone.update(batch)
                ids = [None] * len(batch)
            for node, id in zip(receivers, ids, strict=True):
                self.pending[node.id] = _Sent(node, id, brief=node in self.visit.holders)

    def _message(self, node: Node) -> Message:
        request = self.round.request_for(node)
        assert request
        if isinstance(request, Request) and node in self.visit.holders:
            request = request.without_arrays()
        # The secret makes the message's id one that no other node can guess, and reply to.
        group = f"{self.visit.name} {secrets.token_hex(16)}"
        return Message(request.content(), node.id, protocol.QUERY, group_id=group)

    def _pull(self, pull: _Pull) -> dict[str, Reply | str | None]:
        """The replies that have come, by the id of their request. None is for one that is lost."""
        pull.started, ids = time.monotonic(), [str(sent.id) for sent in pull.messages]
        try:
            replies = list(self.grid.pull_messages(ids))
        except Exception as error:
            if type(error).__module__.partition(".")[0] in ("httpx", "grpc"):
                return {}
            # Flower raises whatever it meets in bytes that it cannot read, and drops the batch.
            if len(ids) == 1:
                return {ids[0]: malformed("it is not a Flower message")}
            self.alone.update(sent.node.id for sent in pull.messages)
            return {}
        return {
            ids[0] if len(ids) == 1 else reply.metadata.reply_to_message_id: _read(reply)
            for reply in replies
        }

    def _collect(self) -> None:
        for future, pull in list(self.pulls.items()):
            # A pull blocks while a reply is half uploaded, which must not hold up the other nodes.
            stalled = len(pull.messages) > 1 and time.monotonic() > pull.started + STALL_SECONDS
            if not ((done := future.done()) or stalled):
                continue
            del self.pulls[future]
            for sent in pull.messages:
                sent.pulling = False
                if not done:
                    self.alone.add(sent.node.id)
                elif sent.id in future.result():
                    self._receive(sent, future.result()[sent.id])

    def _receive(self, sent: _Sent, reply: Reply | str | None) -> None:
        if reply is Code.NO_WEIGHTS and sent.brief:
            self.visit.holders.discard(sent.node)
            sent.id = None
        elif reply is None:
            sent.id = None
        else:
            if isinstance(reply, Offer):
                self.visit.holders.add(sent.node)
            del self.pending[sent.node.id]
            self.done.add(sent.node.id)
            self.round.take(self, sent.node, reply)


def _read(reply: Message) -> Reply | str | None:
    if not reply.has_error():
        try:
            return protocol.read_reply(reply.content)
        except InputError as error:
            return malformed(error)
        except Exception:
            return malformed("it is not a Flower message")
    if reply.error.code in _LOST:
        return None
    return protocol.read_error(reply.error)


def malformed(reason: object) -> str:
    return f"sent a malformed reply: {str(reason)!a:.300}"
