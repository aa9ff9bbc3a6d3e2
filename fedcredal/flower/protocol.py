"""All that passes between the server and a site: a request one way, a document or a code back."""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, TypeAlias

from flwr.app import ArrayRecord, ConfigRecord, Error, RecordDict

from fedcredal.assess.recheck import Recheck
from fedcredal.assess.rechecking import RecheckQuestion
from fedcredal.data.values import Fingerprint, Name, RowCount, Value, explained
from fedcredal.errors import InputError
from fedcredal.loading import DOCUMENTS
from fedcredal.site.policy import MEANINGS, Code, Refusal
from fedcredal.site.question import Question
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.surveying import Survey, SurveyQuestion
from fedcredal.site.tally import Tally
from fedcredal.stored.envelope import Document
from fedcredal.study.keys import MOST_KEEPERS
from fedcredal.study.release import Release, SiteDocument
from fedcredal.study.study import MOST_BYTES, Study

APP = "fedcredal/fedcredal"
ACTION = "fedcredal"
QUERY = f"query.{ACTION}"
ARRAYS = "arrays"
"""The key of the model's weights in a request, as in Flower's own strategies."""
_RECORD = "fedcredal-3"
MOD_ADVICE = (
    "Make `mod = fedcredal.flower.CalibrationMod()`, put it first in the ClientApp's `mods`, and "
    "give `register` `mod=mod`"
)
# Flower's error codes for an app that raised an exception, and for a mod that refused a message.
_APP_RAISED, _MOD_REFUSED = 2, 6


class Offer(Value):
    """A site's answer to the question before spending. All of it is public.

    `code` says why it would refuse. `stored` says that it has answered before, on the day `made`.
    `seals` says that its answer will need the keepers. If the node also holds a keeper,
    `opened` is as in a Proof.
    """

    site: Name
    rows: RowCount | None = None
    code: Code | None = None
    stored: bool = False
    made: date | None = None
    seals: bool = False
    opened: str | None = None


class Proof(Value):
    """A keeper's word that it is ready, with the challenge that only its key could open."""

    opened: str


class Lacking(Value):
    """The `sites` without which a keeper cannot tally a batch, with their marks."""

    sites: dict[Name, Fingerprint]


Reply: TypeAlias = Release | Survey | Recheck | Tally | Offer | Proof | Lacking | Code
_VALUES: dict[str, type[Offer | Proof | Lacking]] = {
    kind.__name__.lower(): kind for kind in (Offer, Proof, Lacking)
}


QUESTIONS: dict[str, type[Question[Any]]] = {
    kind.kind: kind for kind in (ReleaseQuestion, SurveyQuestion, RecheckQuestion)
}


@dataclass(frozen=True)
class Request:
    """A question on its way to a site.

    If it is `free`, the site only says whether it would answer, and spends nothing. If
    `arrays_sent`, the weights came with an earlier request of the same visit. A node that holds a
    keeper opens one of the `challenges`, so the keepers need no round of their own.
    """

    question: Question[Any]
    free: bool = False
    arrays: ArrayRecord | None = None
    arrays_sent: bool = False
    challenges: tuple[bytes, ...] = ()

    @property
    def study(self) -> Study:
        return self.question.study

    @property
    def weighted(self) -> bool:
        """Whether the server's weights give the outputs."""
        return self.arrays is not None or self.arrays_sent

    def without_arrays(self) -> "Request":
        return replace(self, arrays=None, arrays_sent=self.weighted)

    def content(self) -> RecordDict:
        fields: dict[str, Any] = {"free": self.free, "arrays_sent": self.arrays_sent}
        fields["challenges"] = list(self.challenges)
        fields[self.question.kind] = json.dumps(self.question.model_dump(mode="json"))
        weights = {} if self.arrays is None else {ARRAYS: self.arrays}
        return RecordDict({_RECORD: ConfigRecord(fields), **weights})

    @classmethod
    def read(cls, content: RecordDict) -> "Request":
        """Parse a request. Anything more than a request holds, such as a seed, is refused."""
        arrays = content.array_records.get(ARRAYS)
        try:
            match _fields(content, extra=arrays is not None):
                case {"free": bool(free), "arrays_sent": bool(sent), "challenges": sealed, **rest}:
                    [(kind, text)] = rest.items()
                    if len(str(text)) > MOST_BYTES:
                        raise ValueError("the question is too long")
                    question = QUESTIONS[kind](**json.loads(str(text)))
                    if arrays is not None and question.study.model != model_name(arrays):
                        raise ValueError("the study's `model` is not the digest of the weights")
                    return cls(question, free, arrays, sent and arrays is None, _challenges(sealed))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise Refusal(Code.BAD_REQUEST, str(error)) from None
        raise Refusal(Code.BAD_REQUEST, "the request is not a question")


@dataclass(frozen=True)
class KeeperRequest:
    """What the server asks of a keeper: to open one of the `challenges`, or to tally `documents`.

    It names no study. A keeper adds the noise that each site sealed, whatever the question was.
    If it is `free`, the keeper only says what the documents lack, and commits to nothing.
    """

    challenges: tuple[bytes, ...] = ()
    documents: tuple[SiteDocument, ...] = ()
    free: bool = False

    def content(self) -> RecordDict:
        fields: dict[str, Any] = {"challenges": list(self.challenges)}
        if self.documents:
            texts = [document.model_dump_json() for document in self.documents]
            fields = {"tally": self.documents[0].kind, "documents": texts, "free": self.free}
        return RecordDict({_RECORD: ConfigRecord(fields)})


def read_request(content: RecordDict) -> Request | KeeperRequest:
    try:
        match _fields(content):
            case {"challenges": sealed, **rest} if not rest:
                return KeeperRequest(challenges=_challenges(sealed))
            case {
                "tally": str(kind),
                "documents": [_, *_] as texts,
                "free": bool(free),
                **rest,
            } if not rest:
                read = QUESTIONS[kind].document.model_validate_json
                return KeeperRequest(documents=tuple(read(str(text)) for text in texts), free=free)
    except (ValueError, KeyError) as error:
        raise Refusal(Code.BAD_REQUEST, str(error)) from None
    return Request.read(content)


def model_name(arrays: ArrayRecord) -> str:
    """Names a model by its weights, so that new weights make a new study."""
    hasher = hashlib.sha256()
    for key, array in sorted(arrays.items()):
        hasher.update(json.dumps([key, array.dtype, list(array.shape), len(array.data)]).encode())
        hasher.update(array.data)
    return f"weights {hasher.hexdigest()[:32]}"


def reply(answer: Reply) -> RecordDict:
    if isinstance(answer, Document):
        return RecordDict({_RECORD: ConfigRecord({answer.kind: answer.to_json()})})
    text = answer.value if isinstance(answer, Code) else answer.model_dump_json()
    return RecordDict({_RECORD: ConfigRecord({type(answer).__name__.lower(): text})})


def read_reply(content: RecordDict) -> Reply:
    """Parse a reply. Records that the site's mods have added are ignored."""
    match list(content.config_records.get(_RECORD, {}).items()):
        case [("code", str(code))] if code in MEANINGS:
            return Code(code)
        case [(kind, str(text))] if kind in _VALUES:
            with explained(f"the {kind} is not valid"):
                return _VALUES[kind].model_validate_json(text)
        case [(kind, str(text))] if kind in DOCUMENTS:
            return DOCUMENTS[kind].from_json(text, "the reply")
    raise InputError("the reply is neither an answer nor a known code")


def read_error(error: Error) -> Code | str:
    """What an error from Flower means. Our handler sends none, so its cause lies around that."""
    if error.reason == Code.OTHER_APP:
        return Code.OTHER_APP
    if error.code == _MOD_REFUSED:
        return f"has a mod that refused the request. {MOD_ADVICE}"
    if error.code == _APP_RAISED:
        return (
            "failed outside fedcredal's handler, and its own log says why. Does it call "
            f"`register`? Has it a `client_fn`, or mods? {MOD_ADVICE}"
        )
    return Code.FAILED


def _challenges(given: object) -> tuple[bytes, ...]:
    if isinstance(given, list) and len(given) <= MOST_KEEPERS and {*map(type, given)} <= {bytes}:
        return tuple(given)
    raise ValueError("the challenges are not a short list of bytes")


def _fields(content: RecordDict, *, extra: bool = False) -> dict[str, object]:
    return dict(content.config_records.get(_RECORD, {})) if len(content) == 1 + extra else {}
