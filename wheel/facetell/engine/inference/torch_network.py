"""A stored network in torch: in half precision on a GPU, or on a CPU where ONNX Runtime is not to be had."""

import json
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from facetell.engine.run import Member, Run
from facetell.machine import keep_torch_usable_after_fork
from facetell.models.novelty import WithNovelty
from facetell.models.operations import Operations


def stored_module(run: Run, member: Member) -> Any:
    weights = load_file(run.folder / member.weights)
    if member.operations:
        return Operations(json.loads((run.folder / member.operations).read_bytes()), weights)
    module: Any = run.task.network(fresh=False)
    if member.has_novelty:
        module = WithNovelty(module, weights["centres"], weights["whitening"])
    module.load_state_dict(weights)
    return module.eval()


class TorchNetwork:
    def __init__(self, run: Run, member: Member, device: str) -> None:
        keep_torch_usable_after_fork()
        self._device = device
        self.half = device == "cuda"
        self.batch_size = 64 if device == "cuda" else 4
        self.module = stored_module(run, member).to(device, memory_format=torch.channels_last)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        outputs = self._outputs(pixels, self.half)
        if self.half and (overflowed := ~np.isfinite(outputs).all(axis=1)).any():
            outputs[overflowed] = self._outputs(pixels[overflowed], half=False)
        return outputs

    def _outputs(self, pixels: np.ndarray, half: bool) -> np.ndarray:
        while True:
            try:
                with torch.inference_mode(), torch.autocast(self._device, torch.float16, enabled=half):
                    batches = torch.from_numpy(pixels).split(self.batch_size)
                    return torch.cat([self.module(batch.to(self._device)) for batch in batches]).float().cpu().numpy()
            except torch.OutOfMemoryError:
                if min(self.batch_size, len(pixels)) == 1:
                    raise
                self.batch_size = min(self.batch_size, len(pixels)) // 2
            torch.cuda.empty_cache()
