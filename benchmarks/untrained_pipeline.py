"""Stable Diffusion pipelines of the real classes, without downloaded weights."""

from typing import Any

import torch
from diffusers import (
    AutoencoderKL,
    DPMSolverMultistepScheduler,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

# Where version 1.5 differs from the classes' defaults.
FULL_SIZE: dict[str, dict[str, Any]] = {
    "text": {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12},
    "unet": {"sample_size": 64, "cross_attention_dim": 768},
    "vae": {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
        "block_out_channels": [128, 256, 512, 512],
        "layers_per_block": 2,
        "sample_size": 512,
    },
    "scheduler": {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"},
}


def untrained_pipeline(sizes: dict[str, dict[str, Any]]) -> Any:
    """Random weights, a token per byte, and no safety filter."""
    symbols = sorted(ByteLevel.alphabet())
    words = [*symbols, *(f"{symbol}</w>" for symbol in symbols), "<|startoftext|>", "<|endoftext|>"]
    config = CLIPTextConfig(
        bos_token_id=len(words) - 2, eos_token_id=len(words) - 1, **sizes["text"]
    )
    tokenizer = CLIPTokenizer(
        vocab={word: number for number, word in enumerate(words)},
        model_max_length=config.max_position_embeddings,
    )
    torch.manual_seed(0)
    return StableDiffusionPipeline(
        vae=AutoencoderKL(**sizes["vae"]).eval(),
        text_encoder=CLIPTextModel(config).eval(),
        tokenizer=tokenizer,
        unet=UNet2DConditionModel(**sizes["unet"]).eval(),
        scheduler=DPMSolverMultistepScheduler(steps_offset=1, **sizes["scheduler"]),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
