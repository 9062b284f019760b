"""What a device installs. The version ranges are those of pyproject.toml."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from completion_service.backend import FITTED_FILE
from fedweave.deployment.libraries import TRANSFORMER, to_extract, to_identify
from fedweave.deployment.record import CompletionService, FleetError
from fedweave.deployment.setup import DeviceSetup
from fedweave.flower.app_bundle import project_files
from fedweave_core.errors import suggest
from fedweave_core.modality import Modality, with_sound
from fedweave_core.settings import Settings
from models.extractors import is_built_in
from models.heads import is_portable, load_head

_NOT_ON_EVERY_DEVICE = {"pip", "seglearn", "torch"}
# What a plug-in is likely to import, going by the extra of its kind.
_FOR_A_PLUG_IN = {
    "image": {"huggingface-hub", "onnx", "onnxruntime", "timm", "torchvision"},
    "video": {"huggingface-hub", "onnx", "onnxruntime", "timm", "torchvision"},
    "text": {"huggingface-hub", "onnx", "onnxruntime", "tokenizers", "transformers"},
}


def device_requirements(
    device: DeviceSetup,
    settings: Settings,
    service: CompletionService | None,
    weights: Path | None,
    *,
    gpu: bool,
) -> list[str]:
    """The lines of an unpinned requirements.txt. With `gpu`, torch may be a CUDA build."""
    if device.light and not is_portable(load_head(settings.head)):
        raise FleetError(
            f"The head '{settings.head}' needs torch, which a light device lacks. Leave out "
            "--light, or give the experiment a built-in head or a `PortableHead`."
        )
    names = set() if device.light else {"torch"}
    own = modalities_of(device, settings)
    for name, modality in own.items():
        needed = to_extract(modality, weights, gpu=gpu and not device.light)
        if device.light and "torch" in needed:
            raise FleetError(
                f"The extractor of '{name}' needs torch, which a light device lacks. Leave out "
                "--light, list its other modalities with --modality, or give the experiment the "
                "default extractor or an ONNX model."
            )
        if not (device.light or is_built_in(modality)):
            needed |= _FOR_A_PLUG_IN.get(modality.kind, set())
        names |= needed
    if image := completed_image(own, settings):
        needed = to_identify(image, weights)
        needed |= TRANSFORMER if _encodes_prompts(settings, service) else set()
        if device.light and "torch" in needed:
            raise FleetError(
                "To complete images this way, a device with text needs torch. Leave out --light, "
                "or serve a model from `fedweave completion fit`."
            )
        names |= needed

    project = tomllib.loads(project_files()["pyproject.toml"].read_text())["project"]
    ranges = _by_name(project["dependencies"])
    names |= ranges.keys() - _NOT_ON_EVERY_DEVICE
    for extra in project["optional-dependencies"].values():
        ranges = _by_name(extra) | ranges
    return [ranges[name] for name in sorted(names)] + device.packages


def modalities_of(device: DeviceSetup, settings: Settings) -> dict[str, Modality]:
    """What the device extracts, with the sound of its videos."""
    for name in device.modalities:
        if name not in settings.modalities:
            raise FleetError(
                f"The experiment has no modality '{name}'. {suggest(name, settings.modalities)}"
            )
    names = device.modalities or settings.modalities
    return with_sound({name: settings.modalities[name] for name in names})


def completed_image(own: dict[str, Modality], settings: Settings) -> Modality | None:
    """The modality that this device asks the completion service for, with or without a camera."""
    options, modalities = settings.completion, settings.modalities
    if options.method == "mask" or options.modality("text", modalities) not in own:
        return None
    return modalities[options.modality("image", modalities)]


def _encodes_prompts(settings: Settings, service: CompletionService | None) -> bool:
    """Stable Diffusion takes its own text encoder's output. A service elsewhere may be that."""
    is_fitted = service and (Path(service.model) / FITTED_FILE).exists()
    return settings.completion.method == "diffusion" and not is_fitted


def _by_name(lines: list[str]) -> dict[str, str]:
    return {Requirement(line).name: line for line in lines}
