"""A round with the sites: first the question, which is free, and only then the request."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from flwr.serverapp import Grid

from fedcredal.errors import InputError
from fedcredal.flower.exchange import Exchange, Node, Visit, malformed
from fedcredal.flower.protocol import KeeperRequest, Offer, Reply, Request
from fedcredal.inputs.names import listed
from fedcredal.site.policy import MEANINGS, Code

# Nodes that are still to reply once every site is found might claim one of them too.
GRACE_SECONDS = 10.0
# A node that failed may be a missing site's. If it is not, that site has so long to connect.
LATE_SECONDS = 30.0
AGAIN = "Run it again, which costs the sites that answered nothing."
_WITHOUT = "To go on with no promise for such a site, leave it out (`without`, or --without)"


class Found(NamedTuple):
    node: Node
    offer: Offer


@dataclass(frozen=True)
class Rounds:
    """The server's rounds of questions to the sites.

    If nodes are `registered` under their sites' names, a named node can claim no other site.
    `spent` says what the run has cost so far, for the message if a round fails. Sealed answers
    are kept in the `folder`, if there is one. Simulated answers are refused, unless `simulated`.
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

    def exchange(self, request: Request | KeeperRequest) -> Exchange:
        return Exchange(self.grid, request, self.visit, self.check, self.say)

    def deadline(self) -> float:
        return time.monotonic() + self.timeout

    def question(
        self, request: Request, sites: Sequence[str] | None, others: Collection[int] = ()
    ) -> dict[str, Found]:
        """Each site's node and offer; with no `sites`, those of every node that is online.

        The `others` are nodes that are known to be none of these sites.
        """
        self.say(f"Asking, for free, if the sites would answer the {request.question.kind}.")
        exchange = self.exchange(replace(request, free=True))
        found: dict[str, Found] = {}
        problems: dict[str, str] = {}
        unmatched: list[str] = []
        # A node with no key restarts under a new id, and its old one seems online for a minute.
        doubted: set[int] = set()
        changed_at, wanted_sites, failed = time.monotonic(), set(sites or ()), 0
        deadline = self.deadline()

        def wanted(node: Node) -> bool:
            if node.id in others:
                return False
            return not (self.registered and node.name and sites) or node.name in wanted_sites

        def finished() -> bool:
            missing, quiet = len(wanted_sites - {*found, *problems}), time.monotonic() - changed_at
            if missing > failed or not exchange.done:
                return False
            if any(number in exchange.online for number in doubted - exchange.done):
                return False
            if missing:
                return not exchange.awaited and quiet > LATE_SECONDS
            return not exchange.awaited or bool(sites and quiet > GRACE_SECONDS)

        for node, reply in exchange.replies(wanted, finished, deadline):
            changed_at = time.monotonic()
            if reply is Code.NO_ROWS and node.name not in wanted_sites:
                continue
            bound = node.name if self.registered else ""
            problem = problem_with(reply, Offer, bound)
            if problem and node.name in wanted_sites:
                problems[node.name] = problem
            elif problem or not isinstance(reply, Offer):
                unmatched.append(f"{node.name or node.id} ({problem})")
                failed += reply is not Code.OTHER_APP
            elif sites and reply.site not in wanted_sites:
                unmatched.append(f"{node.name or node.id} (it is site {reply.site!r})")
            elif reply.site in found and node.id not in doubted:
                doubted.add(earlier := found[reply.site].node.id)
                exchange.done.discard(earlier)  # If it replies again, there are two.
                found[reply.site] = Found(node, reply)
            elif reply.site in found:
                both = f"{found[reply.site].node.id} and {node.id}"
                problems[reply.site] = f"is claimed by two nodes, {both}. Stop one of them"
            else:
                found[reply.site] = Found(node, reply)
        silent = exchange.awaited
        for node in silent:
            if node.id in doubted:
                problems[str(node.id)] = "is one of two nodes that claim a site. Stop one of them"
        for site in wanted_sites - {*found, *problems}:
            verb = "answer" if any(node.name == site for node in silent) else "connect"
            waited = time.monotonic() >= deadline
            problems[site] = (
                f"did not {verb} within {self.timeout:g} s" if waited else "was not found"
            )
        unmatched += [f"{n.name or n.id} (no reply)" for n in silent if n.name not in wanted_sites]
        if problems or not found or (unmatched and not sites):
            problems |= {
                site: refused(own.offer.code) for site, own in found.items() if own.offer.code
            }
            text = self.spent
            if unmatched:
                text += f" Online, but matched to no site: {'; '.join(unmatched[:20])}."
            raise self.failure(problems or {"the sites": "none was found"}, text)
        return found

    def ask(
        self, request: Request, found: Mapping[str, Found], check: Callable[[Any], None]
    ) -> list[Any]:
        """Each site's answer, which must be of the right kind, and pass the `check`."""
        self.say(f"Asking {len(found):,} site(s) for the {request.question.kind}.")
        answers: list[Any] = []
        problems: dict[str, str] = {}
        waiting, deadline, replied = dict(found), self.deadline(), set()
        while True:
            site_of = {own.node.id: site for site, own in waiting.items()}
            reply: Any
            for node, reply in self._replies(request, site_of, deadline):
                site = site_of[node.id]
                replied.add(node.id)
                stored = waiting.pop(site).offer.stored
                wrong = problem_with(reply, request.question.document, site)
                if problem := wrong or self._invalid(reply, check):
                    problems[site] = problem
                    continue
                answers.append(reply)
                earlier = f", with its {request.question.kind} of {reply.made or 'an earlier day'}"
                mark = " in a SIMULATION" if reply.simulated else ""
                self.say(f"{site}: answered{mark}{earlier if stored else ''}")
            if problems or not waiting or time.monotonic() >= deadline:
                break
            self.say(f"{listed(sorted(waiting))} went offline, and may come back as another node.")
            rest = replace(self, spent=AGAIN, timeout=ceil(deadline - time.monotonic()))
            waiting = rest.question(request, list(waiting), replied)
        late = "went offline" if time.monotonic() < deadline else self._silence()
        if problems := problems | dict.fromkeys(waiting, late):
            raise self.failure(problems, AGAIN)
        return answers

    def reply_of(self, node: Node, request: KeeperRequest) -> Reply | str | None:
        """One node's reply, or what is wrong with it. None if the node has gone offline."""
        deadline = self.deadline()
        if received := list(self._replies(request, [node.id], deadline)):
            return received[0][1]
        return None if time.monotonic() < deadline else self._silence()

    def _replies(
        self, request: Request | KeeperRequest, nodes: Collection[int], deadline: float
    ) -> Iterator[tuple[Node, Reply | str]]:
        """The replies of these nodes, until each has replied or is offline."""
        exchange = self.exchange(request)
        return exchange.replies(
            lambda node: node.id in nodes,
            lambda: all(n in exchange.done or n not in exchange.online for n in nodes),
            deadline,
        )

    def _silence(self) -> str:
        return f"did not answer within {self.timeout:g} s"

    def failure(self, problems: Mapping[str, str], advice: str) -> InputError:
        for site, problem in sorted(problems.items()):
            self.say(f"{site}: {problem}")
        causes: dict[str, list[str]] = {}
        for site, problem in sorted(problems.items()):
            causes.setdefault(problem, []).append(site)
        each = "; ".join(
            f"{listed(sites)} {problem}" for problem, sites in list(causes.items())[:20]
        )
        return InputError(f"the run cannot finish: {each}. {advice} {_WITHOUT}")

    def _invalid(self, reply: Any, check: Callable[[Any], None]) -> str | None:
        try:
            if reply.simulated and not self.simulated:
                raise InputError(f"the {reply.kind} is simulated")
            check(reply)
        except InputError as error:
            return malformed(error)
        return None


def refused(code: Code) -> str:
    return f"refused ({code}): {MEANINGS[code]}"


def problem_with(reply: Any, kind: type, site: str = "") -> str | None:
    if isinstance(reply, str):
        return refused(reply) if isinstance(reply, Code) else reply
    if not isinstance(reply, kind):
        return malformed(f"it is not the {kind.__name__.lower()} that was asked for")
    claimed = getattr(reply, "site", None)
    return malformed(f"it is in the name of site {claimed!r}") if site and claimed != site else None
