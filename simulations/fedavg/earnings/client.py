"""A region's ClientApp. Its node's `partition-id`, from 0 to 3, says which region it is."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

import fedcredal as fc
from earnings.task import REGIONS, STUDY, region, trained
from fedcredal.flower import register

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    features, labels = region(int(context.node_config["partition-id"]), "training")
    [weights] = message.content["arrays"].to_numpy_ndarrays()
    reply = {
        "arrays": ArrayRecord([trained(weights, features, labels)]),
        "metrics": MetricRecord({"num-examples": len(labels)}),
    }
    return Message(RecordDict(reply), reply_to=message)


def rows(message: Message, context: Context) -> tuple:
    """The site's name, and the final model's outputs and the labels on rows it never saw."""
    number = int(context.node_config["partition-id"])
    features, labels = region(number, "calibration")
    [weights] = message.content["arrays"].to_numpy_ndarrays()
    return REGIONS[number], features @ weights, labels


register(app, rows, studies=[STUDY], ledger=fc.Ledger("~/earnings-ledger.sqlite", budget=10))
