"""The precision to train in. Whether bfloat16 is faster depends on the CPU and the network, so it is measured."""

import copy
import logging
import time

import torch
from torch import nn
from torch.utils.data import default_collate

from facetell.engine.task import Task
from facetell.engine.training.batches import Samples
from facetell.engine.training.checkpoint import State

log = logging.getLogger(__name__)

_PROBE_SAMPLES = 8
_WORTH_TIMING = 5e5  # parameters. Smaller networks gain nothing, and their timings are mostly noise.
_CLEARLY_FASTER = 0.87


def training_dtype(device: torch.device, state: State) -> torch.dtype:
    if device.type != "cuda":
        return torch.bfloat16 if state.bfloat16 else torch.float32
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float32 if state.overflowed else torch.float16


def bfloat16_is_faster(task: Task, model: nn.Module, samples: Samples) -> bool:
    has_instructions = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    if not has_instructions or sum(parameter.numel() for parameter in model.parameters()) < _WORTH_TIMING:
        return False
    probe = copy.deepcopy(model).train()  # its batch statistics will change
    batch = default_collate(samples.first(min(task.training.batch_size, _PROBE_SAMPLES)))

    def seconds(reduced: bool) -> float:
        torch.manual_seed(0)
        started = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=reduced):
            loss = task.loss(probe, batch)["loss"]
        loss.backward()
        return time.perf_counter() - started

    single, reduced = map(min, zip(*((seconds(False), seconds(True)) for _ in range(3)), strict=True))
    if faster := reduced < _CLEARLY_FASTER * single:
        log.info("Training in bfloat16, which is %.1f times as fast here", single / reduced)
    return faster
