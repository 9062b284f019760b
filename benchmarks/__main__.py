"""Run one benchmark. Its last line is JSON; a `ratio` above 1 means fedweave is ahead."""

import argparse
import importlib
import json

from fedweave_core.quiet import silence_flower

NAMES = ("simulation", "flower", "images", "text", "deployment", "memory", "completion", "predict")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("options", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    silence_flower()
    result = importlib.import_module(f"benchmarks.{arguments.name}").main(arguments.options)
    print(json.dumps({"benchmark": arguments.name, **result}))
