"""Bytes as they arrive from a pipe, a serial port or a growing file. Each is read in a thread."""

import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fedweave_core.errors import DataError, SettingsError
from fedweave_core.progress import log

STDIN = "-"

_BYTES_AT_ONCE = 1 << 16
_LOOK_SECONDS = 0.05
_RETRY_SECONDS = 1.0


@dataclass(frozen=True)
class Restart:
    """Another file of the same name follows, or a port that has come back."""

    old_lines: bytes = b""  # of that file, which serve only to show its layout


def arriving_bytes(address: str, *, baud: int | None, from_end: bool) -> Iterator[bytes | Restart]:
    """A pipe ends when its writer closes it. A port and a file never do."""
    if address == STDIN:
        return _until_closed(0)
    path = Path(address).expanduser()
    if not path.exists() or path.is_dir():
        raise DataError(f"{path} is no file, pipe or serial port.")
    if path.is_file():
        return _growing(path, from_end)
    return _port(path, baud) if stat.S_ISCHR(path.stat().st_mode) else _pipe(path)


def _until_closed(descriptor: int) -> Iterator[bytes]:
    return iter(lambda: os.read(descriptor, _BYTES_AT_ONCE), b"")


def _pipe(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as pipe:
        yield from _until_closed(pipe.fileno())


def _port(path: Path, baud: int | None) -> Iterator[bytes | Restart]:
    """Opened again when it has been unplugged."""
    import termios
    import tty

    if baud and not hasattr(termios, f"B{baud}"):
        raise SettingsError(f"A serial port cannot do {baud} baud. Try 9600 or 115200.")
    has_worked = is_there = False
    while True:
        try:
            # Without O_NONBLOCK, opening would wait for a modem's carrier.
            flags = os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK
            with os.fdopen(os.open(path, flags), "rb", 0) as port:
                if not port.isatty():
                    raise DataError(f"{path} is no serial port.")
                tty.setraw(port.fileno(), termios.TCSANOW)
                modes = termios.tcgetattr(port)
                modes[tty.CFLAG] |= termios.CLOCAL | termios.CREAD
                if baud:
                    modes[tty.ISPEED] = modes[tty.OSPEED] = getattr(termios, f"B{baud}")
                termios.tcsetattr(port, termios.TCSANOW, modes)
                os.set_blocking(port.fileno(), True)
                has_worked = is_there = True
                yield from _until_closed(port.fileno())
        except (OSError, termios.error):
            if not has_worked:
                raise
        if is_there:
            log.warning("%s is gone. Waiting for it to come back.", path)
            yield Restart()
        is_there = False
        time.sleep(_RETRY_SECONDS)


def _growing(path: Path, from_end: bool) -> Iterator[bytes | Restart]:
    """Follows the name, when a logger rotates the file or empties it."""
    while True:
        with path.open("rb", buffering=0) as file:
            if from_end:
                head, from_end = file.read(_BYTES_AT_ONCE), False
                yield Restart(head[: head.rfind(b"\n") + 1])
                start = file.seek(max(0, file.seek(0, os.SEEK_END) - _BYTES_AT_ONCE))
                file.seek(start + file.read().rfind(b"\n") + 1)
            while True:
                is_replaced = _is_replaced(path, file.fileno())
                yield from _until_closed(file.fileno())
                if is_replaced:
                    break
                time.sleep(_LOOK_SECONDS)
                yield b""  # lets the reader give up
        yield Restart()


def _is_replaced(path: Path, descriptor: int) -> bool:
    try:
        named = path.stat()
    except FileNotFoundError:  # the logger has yet to make the next one
        return False
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    return not os.path.samestat(named, os.fstat(descriptor)) or named.st_size < position
