"""Who is who in a free round: the node of each site, and of each keeper."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from fedcredal.flower.exchange import Exchange, Node, malformed
from fedcredal.flower.protocol import KeeperRequest, Offer, Proof, Reply, Request
from fedcredal.site.policy import MEANINGS, Code

# Nodes that are still to reply once everyone is found might claim a site or a keeper too.
GRACE_SECONDS = 10.0
# A node that failed may be a missing site's. If it is not, that site has so long to connect.
LATE_SECONDS = 30.0


@dataclass
class Claims:
    """The node that has claimed each name, and what is wrong with any name."""

    nodes: dict[str, Node] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)


@dataclass
class RollCall:
    """The state of a free round, which looks for the `wanted` sites, or with None for any.

    The keepers that reply meanwhile are noted too, and if no site is wanted, they are waited for.
    `words` has each keeper's name, by what is in its challenge. If nodes are `registered` under
    their sites' names, a named node can claim no other site. The `others` are no wanted site.
    """

    request: Request
    wanted: Collection[str] | None
    words: Mapping[str, str]
    registered: bool
    others: Collection[Node]
    sites: Claims = field(default_factory=Claims)
    keepers: Claims = field(default_factory=Claims)
    offers: dict[str, Offer] = field(default_factory=dict)
    # The replies of nodes that are no wanted site, or of keepers that are not ready.
    unmatched: dict[Node, Reply | str] = field(default_factory=dict)
    # A node with no key restarts under a new id, and its old one seems online for a minute.
    doubted: set[int] = field(default_factory=set)
    heard_at: float = field(default_factory=time.monotonic)

    @property
    def missing(self) -> set[str]:
        if self.wanted == ():
            return {*self.words.values()} - {*self.keepers.nodes}
        return {*(self.wanted or ())} - {*self.sites.nodes, *self.sites.problems}

    @property
    def all_failed(self) -> bool:
        """Whether fedcredal's handler has failed at every node that has replied."""
        failed = [reply is Code.FAILED for reply in self.unmatched.values()]
        return not self.offers and bool(failed) and all(failed)

    def request_for(self, node: Node) -> Request | KeeperRequest | None:
        if self._may_be_site(node):
            return self.request
        return KeeperRequest(challenges=self.request.challenges) if self.words else None

    def take(self, exchange: Exchange, node: Node, reply: Reply | str) -> None:
        self.heard_at = time.monotonic()
        if isinstance(reply, Offer | Proof) and (keeper := self.words.get(reply.opened or "")):
            self._claim(exchange, self.keepers, keeper, node)
        if not self._may_be_site(node):
            if reply is Code.KEEPER_NOT_READY:
                self.unmatched[node] = reply
            return
        reply = Code.NO_ROWS if isinstance(reply, Proof) else reply
        problem = problem_with(reply, Offer, node.name if self.registered else "")
        if problem and node.name in (self.wanted or ()):
            self.sites.problems[node.name] = problem
        elif problem or not isinstance(reply, Offer):
            if reply is not Code.NO_ROWS:
                self.unmatched[node] = reply if isinstance(reply, str) else str(problem)
        elif self.wanted and reply.site not in self.wanted:
            self.unmatched[node] = reply
        else:
            self._claim(exchange, self.sites, reply.site, node)
            self.offers[reply.site] = reply

    def finished(self, exchange: Exchange) -> bool:
        if not exchange.done or (self.doubted - exchange.done) & exchange.online.keys():
            return False
        quiet = time.monotonic() - self.heard_at
        if not self.missing:
            return not exchange.awaited or (self.wanted is not None and quiet > GRACE_SECONDS)
        failures = [
            r for r in self.unmatched.values() if isinstance(r, str) and r != Code.OTHER_APP
        ]
        # A keeper that is not ready is known to be one of ours, so nobody else is waited for.
        late = self.wanted == () or quiet > LATE_SECONDS
        accounted_for = late and len(failures) >= len(self.missing)
        return not exchange.awaited and (self.all_failed or accounted_for)

    def _may_be_site(self, node: Node) -> bool:
        if self.wanted and self.registered and node.name:
            return node.name in self.wanted
        return self.wanted != () and node not in self.others

    def _claim(self, exchange: Exchange, claims: Claims, name: str, node: Node) -> None:
        earlier = claims.nodes.get(name, node).id
        if earlier != node.id and node.id in self.doubted:
            claims.problems[name] = f"is claimed by two nodes, {earlier} and {node.id}. Stop one"
        elif earlier != node.id:
            self.doubted.add(earlier)
            exchange.done.discard(earlier)  # If it replies again, there are two.
        claims.nodes[name] = node


def refused(code: Code) -> str:
    return f"refused ({code}): {MEANINGS[code]}"


def problem_with(reply: Any, kind: type, site: str = "") -> str | None:
    if isinstance(reply, str):
        return refused(reply) if isinstance(reply, Code) else reply
    if not isinstance(reply, kind):
        return malformed(f"it is not the {kind.__name__.lower()} that was asked for")
    claimed = getattr(reply, "site", None)
    return malformed(f"it is in the name of site {claimed!r}") if site and claimed != site else None
