"""Sound: MFCC statistics, or a pretrained encoder."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from fedweave_core.errors import SettingsError, needs_extra
from fedweave_core.samples import Cell, MediaFile, Unreadable, Waveform
from fedweave_core.schema import Float, Int, Schema
from models.compute import torch_device
from models.extractors import weights
from models.extractors.base import ABSENT, Extractor
from models.extractors.pretrained import Pretrained, load_transformer, on_all_cores

_MEL_BANDS = 40
_RANGE_DB = 50  # below the loudest band: hides what bit depth and lossy codecs change
_CONTOURS = 4
_FRAMES_AT_ONCE = 2048
_SHORTEST_SECONDS = 0.1  # encoders need a few frames


def _samples(cell: MediaFile | Waveform, rate: int) -> np.ndarray:
    with needs_extra("audio"):
        from models.extractors.streams import read_sound

    return read_sound(cell, rate)


class MfccOptions(Schema):
    sample_rate: Int = Field(16_000, ge=8000, le=384_000)
    coefficients: Int = Field(20, ge=1, le=_MEL_BANDS)


class Mfcc(Extractor):
    """Statistics and slow contours of the MFCCs, with loud frames counting for more."""

    Options = MfccOptions

    def extract(self, cells: Sequence[Cell]) -> list[np.ndarray | Unreadable]:
        return on_all_cores(self.attempt, cells)

    def features(self, cell: MediaFile | Waveform) -> np.ndarray:
        sound = _samples(cell, self.options.sample_rate)
        if not sound.size:
            return ABSENT
        power = mel_power(sound, self.options.sample_rate)
        mfcc = cepstrum(power)[:, : self.options.coefficients]
        weight = (power.sum(1) + 1e-20) ** 0.25  # so that silence around a sound matters little
        weight /= weight.sum()
        mean = weight @ mfcc
        centred, change = mfcc - mean, np.diff(mfcc, axis=0, prepend=mfcc[:1])
        progress = weight.cumsum() - weight / 2
        contours = weight * np.cos(np.pi * np.arange(1, _CONTOURS + 1)[:, None] * progress)
        spreads = np.sqrt([weight @ centred**2, weight @ change**2])
        rows = [mean, weight @ change, *spreads, centred.min(0), centred.max(0)]
        return np.concatenate([*rows, *(contours @ centred)], dtype=np.float32)


def mel_power(sound: np.ndarray, rate: int) -> np.ndarray:
    """Frames of 25 ms, every 10 ms, by mel bands."""
    length = rate // 40
    size = 1 << (length - 1).bit_length()
    window, filters = np.hanning(length + 1)[:-1], _mel_filters(rate, size)
    padded = np.pad(sound, length // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, length)[:: rate // 100]
    blocks = np.split(frames, range(_FRAMES_AT_ONCE, len(frames), _FRAMES_AT_ONCE))
    return np.concatenate([np.abs(np.fft.rfft(b * window, size)) ** 2 @ filters for b in blocks])


def cepstrum(power: np.ndarray) -> np.ndarray:
    """The MFCCs of `mel_power`, as `librosa.feature.mfcc` defines them."""
    floor = max(power.max() * 10 ** (-_RANGE_DB / 10), 1e-10)
    bands = np.arange(_MEL_BANDS)
    cosines = np.cos(np.pi / _MEL_BANDS * np.outer(bands + 0.5, bands))
    return 10 * np.log10(np.maximum(power, floor)) @ (cosines / np.linalg.norm(cosines, axis=0))


@cache
def _mel_filters(rate: int, size: int) -> np.ndarray:
    """Frequencies by bands: triangles of unit area on Slaney's scale, which is librosa's."""
    step = np.log(6.4) / 27  # the scale is linear up to 15 mels at 1 kHz, and then logarithmic
    mels = np.linspace(0, 15 + np.log(rate / 2000) / step, _MEL_BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(size, 1 / rate)[:, None]
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    return triangles.clip(0) * 2 / (high - low)


class SoundOptions(Schema):
    seconds: Float = Field(10.0, ge=_SHORTEST_SECONDS, le=30)


class Sound(Pretrained):
    """A transformers encoder, averaged over pieces of `seconds`. `network` takes one piece."""

    Options: ClassVar[type[Schema]] = SoundOptions
    extra = "audio,text"
    batch_size = 16

    @cached_property
    def _processor(self) -> dict[str, Any]:
        if (path := self.source / "preprocessor_config.json").exists():
            return weights.read_json(path)
        both = weights.read_json(self.source / "processor_config.json")
        return both.get("feature_extractor") or both.get("audio_processor", {})

    @property
    def rate(self) -> int:
        if "sampling_rate" not in self._processor:
            raise SettingsError(f"{self.model} is not an audio model: it names no sampling rate.")
        return self._processor["sampling_rate"]

    @property
    def piece_length(self) -> int:
        return round(self.options.seconds * self.rate)

    def identity(self) -> Any:
        keys = ("do_normalize", "mean", "std", "feature_size", "hop_length", "max_length")
        return [super().identity(), self.rate, [self._processor.get(key) for key in keys]]

    def features(self, cell: MediaFile | Waveform) -> np.ndarray:
        sound = _samples(cell, self.rate)
        if not sound.size:
            return ABSENT
        pieces = np.array_split(sound, -(-len(sound) // self.piece_length))
        shortest = round(_SHORTEST_SECONDS * self.rate)
        padded = (np.pad(piece, (0, max(0, shortest - len(piece)))) for piece in pieces)
        return np.mean([self.network(piece) for piece in padded], axis=0)

    def load(self) -> Callable[[np.ndarray], np.ndarray]:
        from transformers import AutoFeatureExtractor

        processor = AutoFeatureExtractor.from_pretrained(self.source, trust_remote_code=False)
        model = load_transformer(self.source)
        family = model.config.model_type
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        if family == "clap":  # it would crop a longer piece at random
            if self.piece_length > processor.nb_max_samples:
                raise SettingsError(f"CLAP takes `seconds: {processor.max_length_s}` at most.")
            encoder = model.get_audio_features

        def run(piece: np.ndarray) -> np.ndarray:
            inputs = processor(piece, sampling_rate=self.rate, return_tensors="pt")
            output = encoder(**inputs.to(torch_device()))
            if family in ("clap", "audio-spectrogram-transformer"):
                return getattr(output, "pooler_output", output)[0].cpu().numpy()
            states = output.last_hidden_state[0]
            if family == "whisper":  # it pads every piece to 30 s
                states = states[: -(-len(states) * len(piece) // processor.n_samples)]
            return states.mean(0).cpu().numpy()

        return run
