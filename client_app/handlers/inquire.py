"""Say which model is on this device, and what privacy it has spent."""

from client_app.privacy.ledger import LedgerError, spending
from client_app.state.run_notes import keep_notes_of
from client_app.state.shelf import Shelf
from fedweave_core.node_config import NodeConfig
from fedweave_core.protocol.messages.inquire import Holding, Inquire


def inquire(request: Inquire, config: NodeConfig) -> Holding:
    shelf = Shelf(config)
    if request.runs is not None:
        keep_notes_of(config, request.runs)
    if request.models is not None:
        shelf.keep_copies_of(request.models)
    personalised = shelf.match_personal(wanted=request.personal)
    holding = Holding(
        name=config.node_name, sha256=shelf.sha256, personalised=personalised, light=config.light
    )
    try:
        return holding.model_copy(update={"privacy": spending(config)})
    except LedgerError as error:
        return holding.model_copy(update={"ledger_problem": str(error)})
