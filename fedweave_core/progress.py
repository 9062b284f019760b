"""The log and progress bars. Both go to stderr, so stdout holds only results."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

log = logging.getLogger("fedweave")

_SECONDS_BETWEEN_LINES = 10


def show_log() -> None:
    """Print the log, unless the program has already said where it goes."""
    if not log.hasHandlers():
        log.addHandler(_CurrentStderr())
        log.setLevel(logging.INFO)


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    """For a cause that is met again and again, such as a file that is opened for each window."""
    log.warning("%s", message)


class _CurrentStderr(logging.Handler):
    """Looks stderr up for each line, because Flower and progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. A terminal shows a bar; a log file gets a line now and then."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
            task = bar.add_task(escape(title), total=total, completed=done)
            yield lambda count: bar.advance(task, count)
        return

    last_line = time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %d/%d", title, done, total)

    yield advance
