"""A sweep's worker. It reads a job per line, and answers null or the reason it failed."""

import json
import os
import sys
import threading
import traceback
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from fedweave.running import run
from fedweave_core.errors import FedweaveError
from fedweave_core.settings import Settings


def main() -> None:
    jobs: SimpleQueue[dict[str, Any]] = SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    with os.fdopen(os.dup(1), "w") as replies:
        while job := jobs.get():
            with Path(job["log"]).open("ab") as log_file:
                for stream in (sys.stdout, sys.stderr):
                    stream.flush()
                    os.dup2(log_file.fileno(), stream.fileno())
            reason = _attempt(job)
            sys.stdout.flush()
            print(json.dumps(reason), file=replies, flush=True)


def _listen(jobs: SimpleQueue[dict[str, Any]]) -> None:
    """The pipe closes when the sweep ends, even if it is killed. A run resumes from there."""
    try:
        for line in sys.stdin:
            jobs.put(json.loads(line))
    finally:
        os._exit(0)


def _attempt(job: dict[str, Any]) -> str | None:
    try:
        run(Settings.parse(job["settings"]), out=job["out"], resume=True)
    except Exception as error:
        traceback.print_exc()
        return str(error) if isinstance(error, FedweaveError) and str(error) else repr(error)
    return None


if __name__ == "__main__":
    main()
