"""Run a stored network: ONNX Runtime on a CPU, torch in half precision on a GPU."""

import logging
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from facetell.engine.panel import Network
from facetell.engine.run import Member, Run
from facetell.errors import FacetellError, unknown
from facetell.lazy import LazyModule
from facetell.machine import gpu_count

if TYPE_CHECKING:
    import onnxruntime

    from facetell.engine.inference import torch_network
else:
    onnxruntime, torch_network = LazyModule("onnxruntime"), LazyModule("facetell.engine.inference.torch_network")

log = logging.getLogger(__name__)

WEIGHTS_LOCATION = "weights"  # what a graph calls the safetensors file, whatever that is named on disk
# How far an output may be from the reference, absolute and relative. A GPU multiplies with fewer digits.
_TOLERANCES = {"onnx": 2e-3, "torch": 2e-3, "cuda": 0.02}


def choose_runtime(name: str) -> str:
    if name == "auto":
        if gpu_count():
            return "cuda"
        if find_spec("onnxruntime"):
            return "onnx"
        log.warning("ONNX Runtime is not installed: running in torch, which is slower")
        return "torch"
    if name not in _TOLERANCES:
        raise unknown("runtime", name, ["auto", *_TOLERANCES])
    if name == "cuda" and not gpu_count():
        raise FacetellError("the cuda runtime needs a GPU, and torch sees none")
    return name


def reference_picture(width: int, height: int) -> np.ndarray:
    """A batch of one picture of ramps, in whole numbers so that it is the same on every machine."""
    y, x = np.mgrid[:height, :width] * 128 // max(width, height)
    return (np.stack([x + y, 64 + x, 64 + y], axis=-1) + (x * y % 8)[..., None]).clip(0, 255).astype(np.uint8)[None]


def load_network(run: Run, member: Member, runtime: str, threads: int) -> Network:
    """Load one model, and check that it still computes what it did when it was trained."""
    may_fall_back = runtime == "cuda" or (runtime == "torch" and "network" in run.own)
    if may_fall_back and find_spec("onnxruntime"):
        return load_in_torch(run, member, runtime) or load_checked(run, member, "onnx", threads)
    return load_checked(run, member, runtime, threads)


def load_in_torch(run: Run, member: Member, runtime: str) -> Any:
    """The `TorchNetwork`, or None after a loud line."""
    try:
        return load_checked(run, member, runtime, 1)
    except Exception as error:  # such as CUDA's, or a timm that lacks the encoder
        log.error("%s cannot run in %s, and FALLS BACK to ONNX Runtime on the CPU: %s", member.weights, runtime, error)
        return None


def load_checked(run: Run, member: Member, runtime: str, threads: int) -> Network:
    weights = run.folder / member.weights
    network: Any
    if runtime == "onnx":
        network = OnnxNetwork(run.folder / member.graph, weights, threads)
    elif "network" in run.own and not member.operations:
        raise FacetellError(f"{weights}: its own network is stored as an ONNX graph alone")
    else:
        network = torch_network.TorchNetwork(run, member, "cuda" if runtime == "cuda" else "cpu")
    picture = reference_picture(*run.task.shape)

    def agrees(output: np.ndarray, tolerance: float) -> bool:
        return np.allclose(output, member.reference, rtol=tolerance, atol=tolerance)

    if runtime == "cuda":
        if agrees(network(picture)[0], run.task.half_tolerance):
            return network
        log.warning("%s loses too much in half precision, and runs in full precision", weights)
        network.half = False
    if not agrees(output := network(picture)[0], _TOLERANCES[runtime]):
        raise FacetellError(
            f"{weights}: gives {output.tolist()} in the {runtime} runtime where training gave {member.reference}. "
            "A library version has changed the numbers: install the ones used in training, or try another --runtime"
        )
    return network


class OnnxNetwork:
    def __init__(self, graph: Path, weights: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the decoder needs the cores next
        content = np.memmap(weights, np.uint8, "r")
        options.add_external_initializers_from_files_in_memory([WEIGHTS_LOCATION], [content], [len(content)])
        self._session = onnxruntime.InferenceSession(graph.read_bytes(), options, ["CPUExecutionProvider"])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        # One picture at a time is twice as fast as a batch of eight, whose activations outgrow the cache.
        return np.concatenate([self._session.run(None, {"pixels": picture[None]})[0] for picture in pixels])
