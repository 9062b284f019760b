"""Fill missing images from the disk cache, and ask the service for the rest."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from client_app.completion.client import Client, Route, ServiceFailed, connect
from client_app.data.feature_cache import content_keys, open_cache
from fedweave_core.cached_file import keep, recall
from fedweave_core.completion import completion_pb2 as pb
from fedweave_core.errors import SettingsError, needs_extra
from fedweave_core.features import Features
from fedweave_core.node_config import NodeConfig
from fedweave_core.paths import cache_dir
from fedweave_core.progress import log, progress
from fedweave_core.protocol.declaration import CompletionOutcome
from fedweave_core.samples import Cell, SampleTable
from fedweave_core.settings import Settings
from models.compute import needs_torch
from models.extractors import make_extractor

Embed = Callable[[list[int]], np.ndarray]  # from positions in the features to what is uploaded


def fill(
    features: Features,
    table: SampleTable,
    rows: Sequence[int],
    settings: Settings,
    node: NodeConfig,
) -> Features:
    """`features` with an image for each row that has only the text, as far as the service goes."""
    options = settings.completion
    modalities = {**settings.modalities, **table.modalities}
    image, text = options.modality("image", modalities), options.modality("text", modalities)
    nothing = np.zeros(len(rows), bool)
    missing = features.present.get(text, nothing) & ~features.present.get(image, nothing)
    if not missing.any():
        return features

    route = Route.permitted(options, node)
    method = getattr(pb, options.method.upper())
    fingerprint = (
        features.fingerprints.get(image)
        or make_extractor(modalities[image], models_dir=node.models_dir).fingerprint
    )
    keys = _sample_keys(table.cells[text])
    waiting = defaultdict(list)
    for position in np.flatnonzero(missing).tolist():
        waiting[bytes(8) if method == pb.MEAN else keys[rows[position]]].append(position)

    def embedder(service: pb.Description) -> Embed:
        if method == pb.MEAN:  # it needs no text, so none is sent
            return lambda positions: np.zeros((len(positions), *service.embedding_shape))
        if service.HasField("text_extractor"):
            return lambda positions: features.values[text][positions]
        if modalities[text].kind != "text":
            raise SettingsError(f"Stable Diffusion needs text, but '{text}' is not of that kind.")
        remedy = "A light device can complete with feature-diffusion."
        with needs_torch("Stable Diffusion's text encoder", remedy), needs_extra("text"):
            from client_app.completion.prompts import PromptEncoder
        encode = PromptEncoder(service.prompt_encoder, node.models_dir)
        return lambda positions: encode([str(table.cells[text][rows[p]]) for p in positions])

    answers: dict[int, np.ndarray] = {}
    with connect(route, options.time_limit) as client:
        service, failure = _handshake(client, route, fingerprint, method)
        try:
            if service:
                _check_text_extractor(service, features.fingerprints[text])
                online = None if failure else client
                for key, vector in _completions(online, service, method, waiting, embedder):
                    answers.update(dict.fromkeys(waiting[key], vector))
        except ServiceFailed as error:
            failure = error

    filled = {position: vector for position, vector in answers.items() if vector.size}
    log.info("Completed %d of %d missing images (%s).", len(filled), missing.sum(), options.method)
    if blank := len(answers) - len(filled):
        log.warning("%d images were blanked by the service's safety filter and stay masked.", blank)
    if unanswered := missing.sum() - len(answers):
        log.warning("Training goes on with %d images masked. %s", unanswered, failure)
    outcome = CompletionOutcome(
        missing=int(missing.sum()),
        completed=len(filled),
        failure=str(failure)[:1000] if unanswered else "",
    )
    features = replace(features, completion=outcome)
    return _merged(features, image, fingerprint, filled) if filled else features


def _completions(
    client: Client | None,
    service: pb.Description,
    method: pb.Method,
    waiting: dict[bytes, list[int]],
    embedder: Callable[[pb.Description], Embed],
) -> Iterator[tuple[bytes, np.ndarray]]:
    """What the cache holds, then the rest, each batch stored as soon as it arrives."""
    name = _digest(service.model_id, service.image_extractor.fingerprint, method).hex()
    with open_cache(f"completion-{name}") as cache:
        cached = dict(cache.read(list(waiting)))
        yield from cached.items()
        todo = [key for key in waiting if key not in cached]
        if not (todo and client):
            return
        embed = embedder(service)
        with progress("Completing images", len(waiting), len(cached)) as advance:
            for first in range(0, len(todo), service.max_batch):
                batch = todo[first : first + service.max_batch]
                embeddings = embed([waiting[key][0] for key in batch])
                seeds = [int.from_bytes(key[:8]) for key in batch]
                replies = client.complete(service, method, embeddings, seeds)
                fresh = dict(zip(batch, replies, strict=True))
                cache.write(fresh)
                yield from fresh.items()
                advance(len(batch))


def _sample_keys(cells: Sequence[Cell]) -> list[bytes]:
    """A cache key and seed per sample, from its text. Each repeat of a text gets its own."""
    seen: Counter[object] = Counter()
    keys = []
    for content in content_keys(cells):
        seen[content] += 1
        keys.append(_digest(content, seen[content]))
    return keys


def _handshake(
    client: Client, route: Route, fingerprint: str, method: pb.Method
) -> tuple[pb.Description | None, ServiceFailed | None]:
    """The service's description. If it is down, its last one, which still finds the cache."""
    path = (
        cache_dir() / "completion-v1" / f"{_digest(route.address, fingerprint).hex()}.description"
    )
    try:
        service = client.describe(fingerprint, method)
    except ServiceFailed as failure:
        last = recall(path)
        return pb.Description.FromString(last) if last else None, failure
    keep(path, service.SerializeToString())
    return service, None


def _check_text_extractor(service: pb.Description, ours: str) -> None:
    theirs = service.text_extractor
    if service.HasField("text_extractor") and theirs.fingerprint != ours:
        raise SettingsError(
            f"The completion service takes features of the text extractor {theirs.fingerprint} "
            f"{theirs.settings}, but this run uses {ours}. Use that extractor, or fit the "
            "service with this run's experiment file."
        )


def _merged(
    features: Features, image: str, fingerprint: str, filled: dict[int, np.ndarray]
) -> Features:
    vectors = np.stack(list(filled.values()))
    count = len(next(iter(features.present.values())))
    real = features.present.get(image, np.zeros(count, bool))
    values = np.zeros((count, vectors.shape[1]), np.float32)
    if image in features.values and features.values[image].shape[1]:
        if features.values[image].shape != values.shape:
            raise SettingsError(
                f"The completion service makes {vectors.shape[1]} features, but '{image}' has "
                f"{features.values[image].shape[1]}. Fit it on pairs like this run's data."
            )
        values[:] = features.values[image]
    values[list(filled)] = vectors
    completed = np.isin(np.arange(count), list(filled))
    return replace(
        features,
        values={**features.values, image: values},
        present={**features.present, image: real | completed},
        fingerprints={**features.fingerprints, image: fingerprint},
        completed={**features.completed, image: completed},
    )


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:16]
