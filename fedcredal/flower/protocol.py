"""All that passes between the server and a site: a study one way, a release or a code back."""

import json
from enum import StrEnum

from flwr.app import ConfigRecord, RecordDict

from fedcredal.errors import InputError
from fedcredal.federation.releases import Release
from fedcredal.federation.study import Study

APP = "fedcredal/fedcredal"
ACTION = "release"
QUERY = f"query.{ACTION}"
_RECORD = "fedcredal-1"
_MOST_STUDY_CHARACTERS = 4_000_000


class Code(StrEnum):
    """Why a site gave no release. No code depends on what the site's rows hold."""

    OTHER_APP = "other-app"
    BAD_REQUEST = "bad-request"
    OTHER_SITE = "other-site"
    NOT_PRIVATE = "not-private"
    NOT_OFFERED = "not-offered"
    TOO_FEW_ROWS = "too-few-rows"
    OVER_BUDGET = "over-budget"
    FAILED = "failed"


MEANINGS = {
    Code.OTHER_APP: "it runs the fedcredal app and no other",
    Code.BAD_REQUEST: "it cannot read the study. It may need a newer fedcredal",
    Code.OTHER_SITE: "its site file has another name than its key is registered under",
    Code.NOT_PRIVATE: "it answers private studies only",
    Code.NOT_OFFERED: "its site file does not offer this study. Its own log says why",
    Code.TOO_FEW_ROWS: "it has too few rows for this study. See `fedcredal plan`",
    Code.OVER_BUDGET: "the study would take it past its privacy budget",
    Code.FAILED: "something went wrong there. Its own log says what",
}


class Refusal(Exception):
    """A site's refusal. The code is sent to the server, and the reason stays at the site."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason


def request(study: Study, site: str) -> RecordDict:
    keys = json.dumps(study.model_dump(mode="json", exclude_none=True))
    return RecordDict({_RECORD: ConfigRecord({"study": keys, "site": site})})


def read_request(content: RecordDict) -> tuple[Study, str]:
    """The study and the site that it is put to. Anything more, such as a seed, is refused."""
    try:
        match _fields(content):
            case {"study": str(keys), "site": str(site), **rest} if not rest:
                if len(keys) <= _MOST_STUDY_CHARACTERS:
                    return Study(**json.loads(keys)), site
    except (ValueError, TypeError, RecursionError) as error:
        raise Refusal(Code.BAD_REQUEST, str(error)) from None
    raise Refusal(Code.BAD_REQUEST, "the request is not a study and a site's name")


def reply(answer: Release | Code) -> RecordDict:
    if isinstance(answer, Code):
        return RecordDict({_RECORD: ConfigRecord({"code": answer.value})})
    return RecordDict({_RECORD: ConfigRecord({"release": answer.to_json()})})


def read_reply(content: RecordDict) -> Release | Code:
    match _fields(content):
        case {"release": str(text), **rest} if not rest:
            return Release.from_json(text, "the reply")
        case {"code": str(code), **rest} if not rest and code in MEANINGS:
            return Code(code)
    raise InputError("the reply is neither a release nor a known code")


def _fields(content: RecordDict) -> dict[str, object]:
    return dict(content.config_records.get(_RECORD, {})) if len(content) == 1 else {}
