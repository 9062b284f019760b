"""One device on each SuperNode."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from .task import accuracy, load, make_network

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    config = context.run_config
    network = make_network(config["folder"], message.content["arrays"])
    features, present, labels = load(config["folder"], f"train-{_device(context)}")
    optimiser = torch.optim.SGD(network.parameters(), lr=config["learning-rate"])
    for batch in torch.randperm(len(labels)).split(config["batch-size"]):
        logits, own_loss = network(features[batch], present[batch])
        optimiser.zero_grad()
        (torch.nn.functional.cross_entropy(logits, labels[batch]) + own_loss.mean()).backward()
        optimiser.step()
    content = {
        "arrays": ArrayRecord(network.state_dict()),
        "metrics": MetricRecord({"num-examples": len(labels)}),
    }
    return Message(RecordDict(content), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    folder = context.run_config["folder"]
    network = make_network(folder, message.content["arrays"])
    metrics = MetricRecord(accuracy(network, folder, f"val-{_device(context)}"))
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def _device(context: Context) -> object:
    return context.node_config.get("name", context.node_config.get("partition-id"))
