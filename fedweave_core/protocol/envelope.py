"""Packets as Flower message content. Apart from `packet`, so that a worker needs no Flower.

Flower sends each record in a request of its own, and gives up on one that takes long. So a packet
travels in parts, whose size the server fits to each node's link.
"""

from flwr.app import ConfigRecord, RecordDict

SMALLEST_PART = 64 << 10  # bytes; 2 s at 256 kbit/s


def packet_record(data: bytes, part_bytes: int = SMALLEST_PART) -> RecordDict:
    """An encoded packet as message content."""
    parts = [
        (str(number), ConfigRecord({"data": data[start : start + part_bytes], "size": part_bytes}))
        for number, start in enumerate(range(0, len(data), part_bytes))
    ]
    if len(parts) > 1:  # they leave in this order, so the server can tell how far an upload is
        parts.sort(key=lambda part: part[1].object_id)
    return RecordDict(dict(parts))


def packet_bytes(content: RecordDict) -> bytes:
    """The inverse of `packet_record`. Raises ValueError for any other content."""
    try:
        parts = [content[str(number)]["data"] for number in range(len(content) or 1)]
        return b"".join(parts)  # type: ignore[arg-type]
    except (KeyError, TypeError):
        raise ValueError("the message holds no packet") from None


def reply_record(data: bytes, call: RecordDict) -> RecordDict:
    """As `packet_record`, in parts of the size that the call came in."""
    return packet_record(data, int(call["0"]["size"]))  # type: ignore[arg-type]
