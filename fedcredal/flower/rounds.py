"""The server's rounds: first a roll call, which is free, and only then the request.

The roll call finds the node of each site and of each keeper, and whether each site would answer.
"""

import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from fedcredal.data.names import listed
from fedcredal.errors import InputError
from fedcredal.flower.exchange import Exchange, Node, Round, Visit, malformed
from fedcredal.flower.protocol import KeeperRequest, Offer, Proof, Reply, Request
from fedcredal.privacy.sharing import hpke, seal
from fedcredal.site.keeper import CHALLENGE
from fedcredal.site.policy import MEANINGS, Code
from fedcredal.study.wording import counted

# Nodes that are still to reply once everyone is found might claim a site or a keeper too.
GRACE_SECONDS = 10.0
# A node that failed may be a missing site's. If it is not, that site has this long to connect.
LATE_SECONDS = 30.0
AGAIN = "Run it again, which costs the sites that answered nothing."
_WITHOUT = "To go on with no promise for such a site, leave it out (`without`, or --without)"
_ALL_FAILED = (
    "did not answer, because every node that is online failed. Mend what their logs name, most "
    "often in `rows`, and run it again"
)


@dataclass
class Claims:
    """The node that has claimed each name, and what is wrong with any name."""

    nodes: dict[str, Node] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)


@dataclass
class RollCall:
    """The state of a free round, which looks for the `wanted` sites, or for any if that is None.

    The keepers that reply meanwhile are noted too. If no site is wanted, it waits for the keepers.
    `words` maps the secret word in each keeper's challenge to that keeper's name. If nodes are
    `registered` under their sites' names, a named node can claim no other site. The `others` are
    nodes that are known to be none of the wanted sites.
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


def _refused(code: Code) -> str:
    return f"refused ({code}): {MEANINGS[code]}"


def refusals(offers: Mapping[str, Offer]) -> dict[str, str]:
    """Why each site that would refuse would do so."""
    return {site: _refused(offer.code) for site, offer in offers.items() if offer.code}


def problem_with(reply: Any, kind: type, site: str = "") -> str | None:
    """What is wrong with a reply that should be of this `kind`, and from this `site`."""
    if isinstance(reply, str):
        return _refused(reply) if isinstance(reply, Code) else reply
    if not isinstance(reply, kind):
        return malformed(f"it is not the {kind.__name__.lower()} that was asked for")
    claimed = getattr(reply, "site", None)
    return malformed(f"it is in the name of site {claimed!r}") if site and claimed != site else None


@dataclass
class _Delivery:
    """The state of a round that puts a request to each of some known nodes, by its number."""

    requests: Mapping[int, Request | KeeperRequest]
    replies: dict[int, Reply | str] = field(default_factory=dict)

    def request_for(self, node: Node) -> Request | KeeperRequest | None:
        return self.requests.get(node.id)

    def take(self, exchange: Exchange, node: Node, reply: Reply | str) -> None:
        self.replies[node.id] = reply

    def finished(self, exchange: Exchange) -> bool:
        return not (self.requests.keys() - self.replies.keys()) & exchange.online.keys()


@dataclass(frozen=True)
class Rounds:
    """The server's rounds of questions to the sites and the keepers.

    If nodes are `registered` under their sites' names, a named node can claim no other site.
    `spent` says what the run has cost so far, for the message if a round fails. Sealed answers
    are kept in the `folder`, if there is one. Simulated answers are refused, unless `simulated`.
    `sites` has the node at which each site was last found, and `keepers` has the node of each
    keeper that showed its key in the last free round.
    """

    grid: Grid
    timeout: float = 600.0
    say: Callable[[str], None] = lambda line: None
    registered: bool = False
    simulated: bool = False
    check: Callable[[], None] = lambda: None
    spent: str = "Nothing was spent."
    folder: Path | None = None
    visit: Visit = field(default_factory=Visit)
    sites: dict[str, Node] = field(default_factory=dict)
    keepers: dict[str, Node] = field(default_factory=dict)

    def question(
        self, request: Request, sites: Sequence[str] | None, others: Collection[Node] = ()
    ) -> dict[str, Offer]:
        """Each site's offer. With no `sites`, every node that is online is asked for one.

        The `others` are nodes that are known to be none of these sites.
        """
        self.say(f"Asking, for free, if the sites would answer the {request.question.kind}.")
        started = time.monotonic()
        call, silent = self._roll_call(request, sites or None, others)
        problems = call.sites.problems
        for site in call.missing:
            verb = "answer" if any(node.name == site for node in silent) else "connect"
            waited = time.monotonic() >= started + self.timeout
            problems[site] = self._late(verb) if waited else "was not found"
        for node in (node for node in silent if node.id in call.doubted):
            problems[str(node.id)] = "is one of two nodes that claim a site. Stop one of them"
        strangers = {node: "no reply" for node in silent if node.name not in (sites or ())}
        unmatched = _described(call.unmatched | strangers)
        if not problems and call.offers and (sites or not unmatched):
            self.sites.update(call.sites.nodes)
            return call.offers
        if call.all_failed:
            problems |= dict.fromkeys(call.missing or ["the sites"], _ALL_FAILED)
        problems |= refusals(call.offers)
        online = f" Online, but matched to no site: {unmatched}." if unmatched else ""
        raise self.failure(problems or {"the sites": "none was found"}, self.spent + online)

    def find_keepers(self, request: Request) -> None:
        """Wait for any of the study's keepers that the question did not find."""
        if self.keepers.keys() >= (request.study.keepers or {}).keys():
            return
        hpke()
        call, _ = self._roll_call(request, ())
        if call.missing:
            unready = f" Not ready: {_described(call.unmatched)}." if call.unmatched else ""
            raise InputError(
                f"the run cannot finish: no node that is online and ready holds the key of "
                f"{listed(sorted(call.missing))}.{unready} {self.spent} A keeper cannot be left "
                "out: start its node, with `keeper` set to its file"
            )

    def ask(
        self, request: Request, offers: Mapping[str, Offer], check: Callable[[Any], None]
    ) -> list[Any]:
        """Each site's answer, which must be of the right kind, and pass the `check`."""
        self.say(f"Asking {counted(len(offers), 'site')} for the {request.question.kind}.")
        replies: dict[str, Any] = self._put(request, dict.fromkeys(offers, request), self.sites)
        problems = {}
        for site, reply in replies.items():
            wrong = problem_with(reply, request.question.document, site)
            if problem := wrong or self._invalid(reply, check):
                problems[site] = problem
                continue
            earlier = f", with its {request.question.kind} of {reply.made or 'an earlier day'}"
            mark = " in a SIMULATION" if reply.simulated else ""
            self.say(f"{site}: answered{mark}{earlier if offers[site].stored else ''}")
        if problems:
            raise self.failure(problems, AGAIN)
        return list(replies.values())

    def ask_keepers(
        self, request: Request, requests: Mapping[str, KeeperRequest]
    ) -> dict[str, Reply | str]:
        """Each keeper's reply to its own request, or what is wrong with it."""
        self.find_keepers(request)
        return self._put(request, requests, self.keepers)

    def failure(self, problems: Mapping[str, str], advice: str) -> InputError:
        causes: dict[str, list[str]] = {}
        for site, problem in sorted(problems.items()):
            self.say(f"{site}: {problem}")
            causes.setdefault(problem, []).append(site)
        each = "; ".join(
            f"{listed(sites)} {problem}" for problem, sites in list(causes.items())[:20]
        )
        without = "" if _ALL_FAILED in causes else f" {_WITHOUT}"
        return InputError(f"the run cannot finish: {each}. {advice}{without}")

    def _wait(self, state: Round) -> list[Node]:
        """Hold a round, and return the nodes that are online and did not reply."""
        exchange = Exchange(self.grid, state, self.visit, self.check, self.say)
        exchange.run(time.monotonic() + self.timeout)
        return exchange.awaited

    def _roll_call(
        self, request: Request, sites: Collection[str] | None, others: Collection[Node] = ()
    ) -> tuple[RollCall, list[Node]]:
        words, challenges = _challenges(request.study.keepers or {})
        free = replace(request, free=True, challenges=challenges)
        silent = self._wait(call := RollCall(free, sites, words, self.registered, others))
        for name, problem in call.keepers.problems.items():
            raise InputError(
                f"the run cannot finish: the keeper {name!r} {problem}: its file must never be "
                f"copied. {self.spent}"
            )
        self.keepers.clear()
        self.keepers.update(call.keepers.nodes)
        return call, silent

    def _put(
        self,
        request: Request,
        requests: Mapping[str, Request | KeeperRequest],
        nodes: dict[str, Node],
    ) -> dict[str, Reply | str]:
        """The reply of each site, or of each keeper.

        `nodes` is `self.sites` or `self.keepers`. One that goes offline is looked for again, which
        brings that mapping up to date.
        """
        replies: dict[str, Reply | str] = {}
        waiting, deadline, rest = list(requests), time.monotonic() + self.timeout, self
        while True:
            rest._wait(sent := _Delivery({nodes[name].id: requests[name] for name in waiting}))
            replies |= {
                n: sent.replies[nodes[n].id] for n in waiting if nodes[n].id in sent.replies
            }
            waiting, left = [n for n in waiting if n not in replies], deadline - time.monotonic()
            if not waiting or left <= 0:
                return {name: replies.get(name, self._late("answer")) for name in requests}
            self.say(f"{listed(sorted(waiting))} went offline, and may come back as another node.")
            rest = replace(self, spent=AGAIN, timeout=ceil(left))
            if nodes is self.keepers:
                nodes.clear()
                rest.find_keepers(request)
            else:
                rest.question(request, waiting, [nodes[site] for site in replies])

    def _late(self, verb: str) -> str:
        return f"did not {verb} within {self.timeout:g} s"

    def _invalid(self, reply: Any, check: Callable[[Any], None]) -> str | None:
        try:
            if reply.simulated and not self.simulated:
                raise InputError(f"the {reply.kind} is simulated")
            check(reply)
        except InputError as error:
            return malformed(error)
        return None


def _challenges(keys: Mapping[str, str]) -> tuple[dict[str, str], tuple[bytes, ...]]:
    """Each keeper's name by a random word, and those words sealed to the keepers' keys."""
    words = {secrets.token_hex(16): name for name in keys}
    try:
        return words, tuple(seal(bytes.fromhex(w), keys[n], CHALLENGE) for w, n in words.items())
    except InputError:  # A server that cannot seal needs no keeper if no site seals either.
        return {}, ()


def _described(replies: Mapping[Node, Reply | str]) -> str:
    notes = (
        (node, f"it is site {r.site!r}" if isinstance(r, Offer) else problem_with(r, Offer))
        for node, r in list(replies.items())[:20]
    )
    return "; ".join(f"{node.name or node.id} ({note})" for node, note in notes)
