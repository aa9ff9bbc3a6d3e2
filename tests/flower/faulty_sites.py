"""Registered sites that reply wrongly. Each argument is a folder, named for its fault."""

import sys
import threading
from pathlib import Path

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.supercore.inflatable.inflatable_object import add_header_to_object_body

import fedcredal as fc
from fedcredal.experiments.consortium import SeededNoise
from fedcredal.flower import protocol
from fedcredal.flower.deploy.site_file import SiteFile
from fedcredal.flower.internal import node
from fedcredal.site.releasing import ReleaseQuestion
from fedcredal.site.rows import Sample

FAULTS = ["garbled", "impostor", "stale", "seeded", "unreadable", "halfway"]


class Unreadable(ConfigRecord):
    def deflate(self):
        return add_header_to_object_body(b"\xff\xff", ConfigRecord())


def serve(folder):
    def app(message, _):
        request, site = protocol.Request.read(message.content), folder.name
        supernode._fleet.PushObject = upload
        if request.free:
            return Message(protocol.reply(protocol.Offer(site=site, rows=1000)), reply_to=message)
        if site == "halfway":  # Announces its reply, and never uploads it.
            supernode._fleet.PushObject = None
        study = request.study
        proba, labels = np.tile([0.8, 0.1, 0.1], (1000, 1)), ["flu"] * 1000
        if site == "impostor":
            content = protocol.reply(fc.release(study, proba, labels, site="north"))
        elif site == "stale":
            content = protocol.reply(
                fc.release(study.replace(name="old"), proba, labels, site=site)
            )
        elif site == "seeded":
            content = protocol.reply(
                ReleaseQuestion(study=study).at(site).draw(Sample(proba[:, 0]), SeededNoise(0))
            )
        else:
            record = Unreadable if site == "unreadable" else ConfigRecord
            content = RecordDict({"fedcredal-3": record({"release": f"\x1b[2J{{{site}"})})
        return Message(content, reply_to=message)

    supernode = node.SuperNode(SiteFile.load(folder), app)
    upload = supernode._fleet.PushObject
    supernode.run()


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        threading.Thread(target=serve, args=[Path(argument)]).start()
    threading.Event().wait()
