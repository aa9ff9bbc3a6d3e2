"""The server's rounds with the keepers: find them before anyone spends, then have each tally."""

import secrets
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedcredal.errors import InputError
from fedcredal.flower.exchange import Node, malformed
from fedcredal.flower.protocol import KeeperRequest, Lacking, Proof, Request
from fedcredal.flower.rounds import AGAIN, GRACE_SECONDS, Found, Rounds, problem_with
from fedcredal.inputs.names import listed
from fedcredal.keeping.keeper import CHALLENGE
from fedcredal.keeping.tally import Tally
from fedcredal.privacy.sealing import seal
from fedcredal.site.policy import Code
from fedcredal.study.site_document import SiteDocument


def collect(
    rounds: Rounds,
    request: Request,
    found: Mapping[str, Found],
    check: Callable[[Any], None] | None = None,
) -> list[Any]:
    """The sites' answers, and the keepers' tallies of those that are sealed.

    If the keepers have already added up a site with these, its kept answer is among them too.
    """
    check = check or request.question.check
    keepers = _Keepers(rounds, request.study.keepers or {})
    nodes = keepers.find(rounds.spent) if any(own.offer.seals for own in found.values()) else {}
    answers = rounds.ask(request, found, check)
    if not any(answer.sealed for answer in answers):
        return answers
    nodes = nodes or keepers.find(AGAIN)
    keepers.keep(answers)
    while isinstance(tallies := keepers.tally(nodes, answers), Lacking):
        answers += keepers.restored(tallies, answers, check)
    return answers + tallies


@dataclass(frozen=True)
class _Keepers:
    """`keys` has each keeper's public key, by its name in the study."""

    rounds: Rounds
    keys: Mapping[str, str]

    def find(self, advice: str) -> dict[str, Node]:
        """Each keeper's node, which has shown that it holds the key, and is ready."""
        self._check_folder(advice)
        names = {secrets.token_bytes(16): name for name in self.keys}
        challenges = tuple(seal(word, self.keys[name], CHALLENGE) for word, name in names.items())
        exchange = self.rounds.exchange(KeeperRequest(challenges=challenges))
        nodes: dict[str, Node] = {}
        unready: list[str] = []
        complete_at = float("inf")

        def finished() -> bool:
            nonlocal complete_at
            if len(nodes) + len(unready) < len(names):
                return False
            complete_at = min(complete_at, time.monotonic())
            overdue = len(nodes) == len(names) and time.monotonic() > complete_at + GRACE_SECONDS
            return overdue or not exchange.awaited

        for node, reply in exchange.replies(lambda _: True, finished, self.rounds.deadline()):
            if isinstance(reply, Proof) and (name := names.get(bytes.fromhex(reply.opened))):
                if name in nodes:
                    raise InputError(
                        f"the run cannot finish: two nodes, {nodes[name].id} and {node.id}, hold "
                        f"the keeper {name!r}, whose file must never be copied. {advice}"
                    )
                nodes[name] = node
            elif reply is Code.KEEPER_NOT_READY:
                unready.append(f" Node {node.name or node.id} {problem_with(reply, Proof)}.")
        if missing := sorted(self.keys.keys() - nodes.keys()):
            raise InputError(
                f"the run cannot finish: no node that is online and ready holds the keeper(s) "
                f"{listed(missing)}.{''.join(unready[:20])} {advice} A keeper cannot be left out: "
                "start its node, with `keeper` set to its file"
            )
        return dict(sorted(nodes.items()))

    def tally(
        self, nodes: Mapping[str, Node], answers: Sequence[SiteDocument]
    ) -> list[Tally] | Lacking:
        """One keeper after another, so that a batch which the first refuses binds no other."""
        tallies = []
        for name in list(nodes):
            key = self.keys[name]
            own = tuple(_with_share_of(key, answer) for answer in answers if answer.sealed)
            request = KeeperRequest(documents=own)
            if (reply := self.rounds.reply_of(nodes[name], request)) is None:
                nodes = self.find(AGAIN)  # It may have restarted as another node.
                reply = self.rounds.reply_of(nodes[name], request) or "went offline"
            if isinstance(reply, Lacking):
                return reply
            if not (isinstance(reply, Tally) and reply.keeper == key):
                problem = problem_with(reply, Tally) or malformed("it is another keeper's tally")
                raise InputError(f"the run cannot finish: keeper {name!r} {problem}. {AGAIN}")
            self.rounds.say(f"keeper {name}: tallied {len(own):,} answer(s)")
            tallies.append(reply)
        return tallies

    def keep(self, answers: Sequence[SiteDocument]) -> None:
        """Once it is tallied, an answer is needed for every later tally of its batch."""
        for answer in answers:
            if answer.sealed and (file := self._file(answer.mark.hex())):
                answer.save(file)

    def restored(
        self, lacking: Lacking, answers: Sequence[SiteDocument], check: Callable[[Any], None]
    ) -> list[SiteDocument]:
        """The kept answers that a keeper lacks."""
        first, restored = answers[0], []
        cause = (
            f"the run cannot finish: {listed(sorted(lacking.sites))} were tallied with these "
            "sites before, and cannot be left out."
        )
        anew = (
            "Or start afresh, which every site pays for: with a new `cohort` at each, or a study "
            "with another `name`"
        )
        for site, mark in lacking.sites.items():
            # Rechecks of different cohorts can stand side by side.
            if any(
                own.site == site
                and (own.kind != "recheck" or (own.sealed and own.mark.hex() == mark))
                for own in answers
            ):
                raise InputError(
                    f"{cause} Site {site!r} now gives another answer: put its `cohort` back. {anew}"
                )
            if not ((file := self._file(mark)) and file.is_file()):
                raise InputError(
                    f"{cause} Run it again with them online, and not in `without`, which costs "
                    f"nothing. A run that is given a `folder` keeps answers for this case. {anew}"
                )
            answer = type(first).load(file)
            if not answer.sealed or (answer.site, answer.mark.hex()) != (site, mark):
                raise InputError(f"{cause} {file} is not the answer that was kept there")
            try:
                check(answer)
            except InputError as error:
                raise InputError(
                    f"{cause} But {error}. Put it back in the study, and name it in `without` if "
                    f"it is offline. {anew}"
                ) from None
            self.rounds.say(f"{site}: stays in with its kept {answer.kind}, as it was tallied")
            restored.append(answer)
        return restored

    def _file(self, mark: str) -> Path | None:
        return self.rounds.folder / f"{mark}.json" if self.rounds.folder else None

    def _check_folder(self, advice: str) -> None:
        if folder := self.rounds.folder:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
            except OSError as error:
                raise InputError(
                    f"cannot keep sealed answers in {folder}: {error.strerror}. {advice}"
                ) from None


def _with_share_of(key: str, answer: SiteDocument) -> SiteDocument:
    """The other keepers' shares are blank. The mark does not cover them."""
    assert answer.sealed
    shares = zip(answer.sealed.keepers, answer.sealed.shares, strict=False)
    return answer.with_shares(tuple(share if own == key else "" for own, share in shares))
