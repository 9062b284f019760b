"""From texts to all-MiniLM-L6-v2 features: fedweave beside sentence-transformers' `encode`."""

import argparse
import ast
import sysconfig
from functools import partial
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

from benchmarks.extraction import cold_starts, fedweave_features, public_folder, race
from fedweave_core.readers import read_samples
from fedweave_core.settings import Settings
from models.extractors import DEFAULT_MODELS

MODEL = DEFAULT_MODELS["minilm"]


def _docstrings() -> list[str]:
    """English of all lengths that every machine has: the standard library's docstrings."""
    texts = []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        texts += [ast.get_docstring(n) or "" for n in nodes if isinstance(n, ast.FunctionDef)]
    return texts


def _tweets(folder: Path) -> list[str]:
    table = read_samples(Settings(dataset="mvsa-single", data=folder))
    return [cell for cell in table.cells["text"] if isinstance(cell, str)]


def main(options: list[str]) -> dict:
    parser = argparse.ArgumentParser(prog="python -m benchmarks text", description=__doc__)
    parser.add_argument("--texts", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--docstrings", action="store_true", help="even where tweets are at hand")
    arguments = parser.parse_args(options)

    tweets = None if arguments.docstrings else public_folder("mvsa-single")
    # fedweave extracts a repeated text once, which would flatter it.
    distinct = sorted({text.strip() for text in (_tweets(tweets) if tweets else _docstrings())})
    order = np.random.default_rng(0).permutation(len(distinct))
    texts = [distinct[index] for index in order if distinct[index]][: arguments.texts]

    model = SentenceTransformer(MODEL, device="cpu")
    model.encode(texts[:8])
    fedweave_features("text", texts[:1])
    contenders = {
        "sentence_transformers": partial(model.encode, texts, show_progress_bar=False),
        "fedweave": partial(fedweave_features, "text", texts),
    }
    baseline = (
        "from sentence_transformers import SentenceTransformer;"
        f"SentenceTransformer({MODEL!r}, local_files_only=True).encode(['A short note'])"
    )
    return {
        **race(contenders, arguments.repeats),
        "inputs": "mvsa-single" if tweets else "docstrings",
        "cold_start_seconds": cold_starts("text", "'A short note'", baseline),
    }
