"""A stored network in torch: in half precision on a GPU, or on a CPU where ONNX Runtime is not to be had."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from facetell.engine.task import Task
from facetell.machine import keep_torch_usable_after_fork


class TorchNetwork:
    def __init__(self, task: Task, weights: Path, device: str) -> None:
        keep_torch_usable_after_fork()
        self._device = device
        self.half = device == "cuda"
        self.batch_size = 64 if device == "cuda" else 4
        self.module = task.network(fresh=False)
        self.module.load_state_dict(load_file(weights))
        self.module.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        half = torch.autocast(self._device, torch.float16, enabled=self.half)
        while True:
            try:
                with torch.inference_mode(), half:
                    batches = torch.from_numpy(pixels).split(self.batch_size)
                    return torch.cat([self.module(batch.to(self._device)) for batch in batches]).float().cpu().numpy()
            except torch.OutOfMemoryError:
                if min(self.batch_size, len(pixels)) == 1:
                    raise
                self.batch_size = min(self.batch_size, len(pixels)) // 2
            torch.cuda.empty_cache()
