"""The sites' answers, and the keepers' tallies of them. What would fail is found before paying."""

import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fedcredal.data.names import listed
from fedcredal.errors import InputError
from fedcredal.flower.exchange import malformed
from fedcredal.flower.protocol import KeeperRequest, Lacking, Offer, Request
from fedcredal.flower.rounds import AGAIN, Rounds, problem_with
from fedcredal.site.policy import Code
from fedcredal.site.tally import Tally
from fedcredal.study.release import SiteDocument
from fedcredal.study.wording import counted

_AFRESH = (
    "Or start afresh, which every site pays for: with a new `cohort` at each, or a study with "
    "another `name`"
)
_BAD_SHARE = (
    "No keeper has tallied it. Run it again with that site left out (`without`, or --without), "
    "which costs the sites that answered nothing"
)


def collect(
    rounds: Rounds,
    request: Request,
    offers: Mapping[str, Offer],
    check: Callable[[Any], None] | None = None,
) -> list[Any]:
    """The sites' answers, and the keepers' tallies of those that are sealed.

    If the keepers have already added up a site with these, its kept answer is among them too.
    """
    batch = _Batch(rounds, request, check or request.question.check, sites=offers.keys())
    if any(offer.seals for offer in offers.values()):
        batch.check_folder()
        rounds.find_keepers(request)
    # Only a stored answer can have been tallied before, and it is sent again for nothing.
    if stored := {site: offer for site, offer in offers.items() if offer.seals and offer.stored}:
        batch.add(stored)
        batch.tallies(free=True)
    if rest := {site: offer for site, offer in offers.items() if site not in stored}:
        batch.add(rest)
        batch.rounds = replace(rounds, spent=AGAIN)
        batch.tallies(free=True)  # A share that one keeper cannot open must not bind the others.
    tallies = batch.tallies(free=False)
    return batch.answers + tallies


@dataclass
class _Batch:
    """The `answers` so far to a request, which is put to the `sites`."""

    rounds: Rounds
    request: Request
    check: Callable[[Any], None]
    sites: Collection[str]
    answers: list[Any] = field(default_factory=list)

    def check_folder(self) -> None:
        if folder := self.rounds.folder:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
            except OSError as error:
                raise InputError(
                    f"cannot keep sealed answers in {folder}: {error.strerror}. {self.rounds.spent}"
                ) from None

    def add(self, offers: Mapping[str, Offer]) -> None:
        """Ask these sites. Sealed answers are kept, as every later tally will need them."""
        for answer in self.rounds.ask(self.request, offers, self.check):
            self.answers.append(answer)
            if answer.sealed and self.rounds.folder:
                answer.save(self.rounds.folder / f"{answer.mark.hex()}.json")

    def tallies(self, *, free: bool) -> list[Tally]:
        """Ask all the keepers at once. If it is `free`, they only say whether they would tally."""
        if not (sealed := [answer for answer in self.answers if answer.sealed]):
            return []
        keys, tallies = dict(sorted((self.request.study.keepers or {}).items())), []
        requests = {
            name: KeeperRequest(documents=tuple(_with_share_of(key, a) for a in sealed), free=free)
            for name, key in keys.items()
        }
        for name, reply in self.rounds.ask_keepers(self.request, requests).items():
            if isinstance(reply, Lacking) and reply.sites:
                self.answers += [self._kept(reply, site) for site in reply.sites]
                return self.tallies(free=free)
            if isinstance(reply, Tally) and reply.keeper == keys[name]:
                self.rounds.say(f"keeper {name}: tallied {counted(len(sealed), 'answer')}")
                tallies.append(reply)
            elif not (free and isinstance(reply, Lacking)):
                problem = problem_with(reply, Tally) or malformed("it is another keeper's tally")
                advice = _BAD_SHARE if reply is Code.BAD_SHARES else self.rounds.spent
                raise InputError(f"the run cannot finish: keeper {name!r} {problem}. {advice}")
        return tallies

    def _kept(self, lacking: Lacking, site: str) -> SiteDocument:
        """The kept answer of a site that a keeper lacks."""
        mark, first, folder = lacking.sites[site], self.answers[0], self.rounds.folder
        cause = (
            f"the run cannot finish: {listed(sorted(lacking.sites))} were tallied with these "
            f"sites before, and cannot be left out. {self.rounds.spent}"
        )
        if first.kind == "recheck":  # Those of different cohorts can stand side by side.
            twice = any(answer.sealed and answer.mark.hex() == mark for answer in self.answers)
        else:
            twice = site in self.sites or any(answer.site == site for answer in self.answers)
        if twice:
            raise InputError(
                f"{cause} Site {site!r} now gives another answer: put its `cohort` back. {_AFRESH}"
            )
        if not (folder and (file := folder / f"{mark}.json").is_file()):
            raise InputError(
                f"{cause} Run it again with them online, and not in `without`, which costs "
                f"nothing. A run that is given a `folder` keeps answers for this case. {_AFRESH}"
            )
        answer = type(first).load(file)
        if not answer.sealed or (answer.site, answer.mark.hex()) != (site, mark):
            raise InputError(f"{cause} {file} is not the answer that was kept there")
        try:
            self.check(answer)
        except InputError as error:
            raise InputError(
                f"{cause} But {error}. Put it back in the study, and name it in `without` if "
                f"it is offline. {_AFRESH}"
            ) from None
        self.rounds.say(f"{site}: stays in with its kept {answer.kind}, as it was tallied")
        return answer


def _with_share_of(key: str, answer: SiteDocument) -> SiteDocument:
    """The other keepers' shares are blank. The mark does not cover them."""
    assert answer.sealed
    shares = zip(answer.sealed.keepers, answer.sealed.shares, strict=False)
    return answer.with_shares(tuple(share if keeper == key else "" for keeper, share in shares))
