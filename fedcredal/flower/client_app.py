"""The ClientApp: a site's step behind Flower's Message API."""

import logging
from collections.abc import Callable
from typing import TypeAlias

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedcredal.federation.releases import Release
from fedcredal.federation.study import Study
from fedcredal.flower import protocol
from fedcredal.flower.protocol import Code, Refusal

Step: TypeAlias = Callable[[Study, str], Release]
"""(study, site) -> the site's release. It may raise a Refusal."""

log = logging.getLogger("fedcredal.site")


def client_app(step_for: Callable[[Context], Step]) -> ClientApp:
    """An app that replies with a release or a code. Flower would send an exception's text."""
    app = ClientApp()

    @app.query(protocol.ACTION)
    def release(message: Message, context: Context) -> Message:
        try:
            study, site = protocol.read_request(message.content)
            content = protocol.reply(step_for(context)(study, site))
        except Refusal as refusal:
            log.warning("Refused a request (%s): %.500r", refusal.code, refusal.reason)
            content = protocol.reply(refusal.code)
        except Exception:
            log.exception("Could not answer. The server is told %r and no more", Code.FAILED.value)
            content = protocol.reply(Code.FAILED)
        return Message(content, reply_to=message)

    return app
