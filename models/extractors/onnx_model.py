"""A user's own ONNX model, for any kind of modality."""

import warnings
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from fedweave_core.errors import DataError, SettingsError, needs_extra
from fedweave_core.schema import Int, Schema
from models.extractors import weights
from models.extractors.audio import Sound, SoundOptions
from models.extractors.base import ABSENT
from models.extractors.framing import IMAGENET_MEAN, IMAGENET_STD, Framing
from models.extractors.image import PictureOptions, Pictures
from models.extractors.pretrained import SingleFile, cores
from models.extractors.text import tokenizer

_DTYPES = {"float": "float32", "double": "float64"}
_BEATS_BANDS = 128
_BEATS_MEAN, _BEATS_STD = 15.41663, 6.55582
_BEATS_PATCH_SAMPLES = 2800  # 16 frames, the least that gives one row of patches


class OnnxOptions(Schema):
    output: str | None = None


class OnnxModel(SingleFile):
    """Runs one cell at a time, so a model exported with a batch of one works."""

    extra = "onnx"
    hint = "a .onnx file"

    def files(self) -> list[Path]:
        """The graph, and the weights that exporters write beside it."""
        beside = [self.source.with_name(self.source.name + end) for end in (".data", "_data")]
        return [self.source, *filter(Path.is_file, beside)]

    @cached_property
    def session(self) -> Any:
        with weights.loading(self.source), needs_extra("onnx"):
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = cores()
            available = onnxruntime.get_available_providers()
            wanted = ["CUDAExecutionProvider", "CPUExecutionProvider"]
            providers = [provider for provider in wanted if provider in available]
            return onnxruntime.InferenceSession(self.source, options, providers=providers)

    @property
    def shape(self) -> list[int | None]:
        """Of the first input. None is a size that the model leaves open."""
        declared = self.session.get_inputs()[0].shape
        return [size if isinstance(size, int) else None for size in declared]

    def run(self, first: np.ndarray, **named: np.ndarray) -> np.ndarray:
        """The output for a batch of one, averaged over tokens or over height and width."""
        feed = {}
        for position, declared in enumerate(self.session.get_inputs()):
            if position and declared.name not in named:
                raise SettingsError(
                    f"{self.source} takes the input '{declared.name}', which no "
                    f"{self.modality.kind} cell can give. Export the model without it."
                )
            dtype = declared.type.removeprefix("tensor(").removesuffix(")")
            feed[declared.name] = named.get(declared.name, first).astype(_DTYPES.get(dtype, dtype))
        name = self.options.output or self.session.get_outputs()[0].name
        try:
            output = np.asarray(self.session.run([name], feed)[0], np.float32)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise SettingsError(
                f"{self.source} fails on an input of shape {list(first.shape)}: {error}"
            ) from error
        return output.mean({3: (1,), 4: (2, 3)}.get(output.ndim, ())).ravel()


class OnnxArrayOptions(OnnxOptions):
    channels_first: bool = False


class OnnxArray(OnnxModel):
    """Takes a signal as [1, steps, channels], or a vector as [1, length]."""

    Options = OnnxArrayOptions

    def features(self, cell: np.ndarray) -> np.ndarray:
        batch = (cell.T if self.options.channels_first else cell)[None]
        sizes = zip(self.shape, batch.shape, strict=False)
        if any(wanted not in (None, given) for wanted, given in sizes):
            raise DataError(
                f"its shape is {list(batch.shape)}, but {self.source} takes {self.shape}"
            )
        return self.run(batch)


class OnnxPictureOptions(OnnxOptions, PictureOptions):
    size: Int = Field(224, ge=1, le=4096)
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STD


class OnnxPictures(OnnxModel, Pictures):
    """Takes [1, 3, height, width] or [1, height, width, 3]."""

    Options = OnnxPictureOptions
    runs_on_one_core = False

    @property
    def _channels_last(self) -> bool:
        return self.shape[-1] == 3

    @cached_property
    def framing(self) -> Framing:
        if len(self.shape) != 4:
            raise SettingsError(f"{self.source} takes {self.shape}, not a batch of pictures.")
        options = self.options
        height, width = self.shape[1:3] if self._channels_last else self.shape[2:]
        return Framing(
            height or options.size,
            width or options.size,
            mean=options.mean,
            std=options.std,
            white_level=options.white_level,
        )

    def load(self) -> Callable[[np.ndarray], np.ndarray]:
        order = (0, 2, 3, 1) if self._channels_last else (0, 1, 2, 3)
        return lambda batch: np.stack([self.run(one[None]) for one in batch.transpose(order)])


class OnnxTextOptions(OnnxOptions):
    max_tokens: Int = Field(256, ge=3, le=8192)


class OnnxText(OnnxModel):
    """Takes `input_ids` of any length, made by the tokenizer.json beside the model."""

    Options = OnnxTextOptions

    def files(self) -> list[Path]:
        vocabulary = self.source.with_name("tokenizer.json")
        if not vocabulary.is_file():
            raise SettingsError(f"Put the model's tokenizer.json beside {self.source}.")
        return [*super().files(), vocabulary]

    def load(self) -> Callable[[str], list[int]]:
        return tokenizer(self.files()[-1].parent, self.options.max_tokens)

    def features(self, cell: str) -> np.ndarray:
        ids = np.array([self.network(cell)])
        if not ids.size:
            return ABSENT
        return self.run(
            ids, input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=0 * ids
        )


class OnnxSoundOptions(OnnxOptions, SoundOptions):
    sample_rate: Int = Field(16_000, ge=1000, le=384_000)
    input: Literal["waveform", "beats"] = "waveform"


class OnnxSound(OnnxModel, Sound):
    """Takes a waveform as [1, samples], or BEATs' filter bank as [1, frames, 128]."""

    Options = OnnxSoundOptions

    @property
    def rate(self) -> int:
        return self.options.sample_rate

    @property
    def _fixed_length(self) -> int | None:
        if self.options.input == "waveform":
            return self.shape[-1]
        frames = self.shape[1]
        return frames and 400 + 160 * (frames - 1)

    @property
    def piece_length(self) -> int:
        return self._fixed_length or super().piece_length

    def load(self) -> Callable[[np.ndarray], np.ndarray]:
        beats = self.options.input == "beats"
        length = self._fixed_length or (_BEATS_PATCH_SAMPLES if beats else 0)

        def run(piece: np.ndarray) -> np.ndarray:
            piece = np.pad(piece[: self._fixed_length], (0, max(0, length - len(piece))))
            if beats:
                return self.run(beats_filter_bank(piece, self.rate)[None])
            return self.run(piece.reshape([1] * (len(self.shape) - 1) + [-1]))

        return run


def beats_filter_bank(sound: np.ndarray, rate: int) -> np.ndarray:
    """Kaldi's log mel filter bank, normalised as BEATs does it."""
    with needs_extra("text"):
        from transformers import audio_utils

    bank = audio_utils.spectrogram(
        sound * 2**15,
        audio_utils.window_function(400, "povey", periodic=False),
        frame_length=400,
        hop_length=160,
        fft_length=512,
        power=2.0,
        center=False,
        preemphasis=0.97,
        mel_filters=_kaldi_filters(rate),
        mel_floor=np.finfo(np.float32).eps,
        log_mel="log",
        remove_dc_offset=True,
    )
    return (bank.T - _BEATS_MEAN) / (2 * _BEATS_STD)


@cache
def _kaldi_filters(rate: int) -> np.ndarray:
    from transformers.audio_utils import mel_filter_bank

    with warnings.catch_warnings(action="ignore"):  # Kaldi, too, leaves one narrow band empty
        return mel_filter_bank(
            257,
            _BEATS_BANDS,
            20,
            rate // 2,
            rate,
            mel_scale="kaldi",
            triangularize_in_mel_space=True,
        )
