"""Putting a study to each site through a Flower Grid, and checking what comes back."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import httpx
from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedcredal.errors import InputError
from fedcredal.federation.admission import check_release
from fedcredal.federation.releases import Release
from fedcredal.federation.study import Study
from fedcredal.flower import protocol
from fedcredal.flower.protocol import MEANINGS, Code

Outcome: TypeAlias = Release | str
"""A site's release, or why there is none."""

_POLL_SECONDS = 0.5
_LOST = (
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
    ErrorCode.NODE_UNAVAILABLE,
)


class Node(NamedTuple):
    """A connected node. `session` changes when it starts anew, and forgets what it was asked."""

    id: int
    session: str = ""


@dataclass
class _Pending:
    node: Node | None = None
    asked_at: float = 0.0
    messages: list[str] = field(default_factory=list)
    pull: Future[Outcome | None] | None = None


@dataclass(frozen=True)
class Collection:
    """One study's round. `connected` gives the node of each site that is online.

    A site sends the same release however often it is asked, so a request that may have been
    lost is put again, after `patience` seconds at the latest.
    """

    grid: Grid
    study: Study
    connected: Callable[[], Mapping[str, Node]]
    patience: float = 30.0
    simulated: bool = False

    def outcomes(self, sites: Sequence[str], timeout: float) -> Iterator[tuple[str, Outcome]]:
        """Each site's outcome, as it arrives."""
        pending = {site: _Pending() for site in sites}
        deadline = time.monotonic() + timeout
        # A pull blocks while a reply is half uploaded, which must not hold up the other sites.
        pool = ThreadPoolExecutor(32)
        try:
            while pending and time.monotonic() < deadline:
                self._ask(pending)
                for site, state in pending.items():
                    if state.pull is None and state.messages:
                        state.pull = pool.submit(self._pull, site, state.messages)
                time.sleep(_POLL_SECONDS)
                for site, state in list(pending.items()):
                    if state.pull and state.pull.done():
                        outcome, state.pull = state.pull.result(), None
                        if outcome is not None:
                            del pending[site]
                            yield site, outcome
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        for site, state in pending.items():
            yield site, f"did not {'answer' if state.node else 'connect'} within {timeout:g} s"

    def _ask(self, pending: Mapping[str, _Pending]) -> None:
        nodes, now = self.connected(), time.monotonic()
        for site, state in pending.items():
            node = nodes.get(site)
            if node and (node != state.node or now - state.asked_at > self.patience):
                message = Message(protocol.request(self.study, site), node.id, protocol.QUERY)
                state.messages += filter(None, self.grid.push_messages([message]))
                state.node, state.asked_at = node, now

    def _pull(self, site: str, messages: list[str]) -> Outcome | None:
        """One message at a time, so that a reply cannot be taken for another site's."""
        for message in tuple(messages):
            try:
                for reply in self.grid.pull_messages([message]):
                    if not (reply.has_error() and reply.error.code in _LOST):
                        return self._checked(site, reply)
                    messages.remove(message)
            except httpx.HTTPError:
                continue
            except InputError as error:
                return f"sent a malformed reply: {str(error)!a:.300}"
            except Exception:  # Flower raises whatever it meets in bytes that it cannot inflate.
                return "sent a malformed reply: it is not a Flower message"
        return None

    def _checked(self, site: str, reply: Message) -> Outcome:
        answer = Code.FAILED if reply.has_error() else protocol.read_reply(reply.content)
        if isinstance(answer, Code):
            return f"refused ({answer}): {MEANINGS[answer]}"
        if answer.site != site:
            raise InputError(f"the release is in the name of site {answer.site!r}")
        if answer.simulated and not self.simulated:
            raise InputError("the release is simulated")
        check_release(self.study, answer)
        return answer
