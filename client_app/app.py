"""The ClientApp. A real node starts a process for each message, so this imports very little."""

import time

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client_app.hosting import node_hosting
from fedweave_core.protocol.envelope import packet_bytes, reply_record

TOGETHER_SECONDS = 5

app = ClientApp()


@app.train()
def answer(message: Message, context: Context) -> Message:
    """Every request of a run arrives here; `client_app.node` tells them apart."""
    if node_hosting(context.node_config).needs_worker:
        from client_app.worker.caller import call_worker as serve
    else:
        from client_app.node import serve
    reply = serve(packet_bytes(message.content), context.node_config)
    return Message(reply_record(reply, message.content), reply_to=message)


@app.query()
def be_nudged(message: Message, context: Context) -> Message:
    """`server_app.nodes.link_transport` says why. A node catches up if two replies come at once."""
    time.sleep(-time.time() % TOGETHER_SECONDS)
    return Message(RecordDict(), reply_to=message)
