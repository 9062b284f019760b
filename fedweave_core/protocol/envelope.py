"""Packets as Flower message content. Apart from `packet`, so that a worker needs no Flower."""

from flwr.app import Array, ArrayRecord, RecordDict

_RECORD = "fedweave"


def packet_record(data: bytes) -> RecordDict:
    """An encoded packet as message content. Flower makes requests per array, so there is one."""
    packed = Array(dtype="uint8", shape=(len(data),), stype=_RECORD, data=data)
    return RecordDict({_RECORD: ArrayRecord({_RECORD: packed})})


def packet_bytes(content: RecordDict) -> bytes:
    """The inverse of `packet_record`. Raises ValueError for any other content."""
    try:
        return content.array_records[_RECORD][_RECORD].data
    except KeyError:
        raise ValueError("the message holds no packet") from None
