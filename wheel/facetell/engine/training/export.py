"""Store a trained network: its weights, an ONNX graph that points into them, and a reference output."""

import json
import logging
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn

from facetell.engine.inference.runtime import WEIGHTS_LOCATION, load_network, reference_picture
from facetell.engine.run import Member, Run
from facetell.engine.training.familiarity import Familiar
from facetell.errors import FacetellError
from facetell.files import atomic, write_json
from facetell.models.operations import list_operations

log = logging.getLogger(__name__)


def copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with atomic(path) as scratch:
        try:
            save_file(tensors, scratch, metadata)
        except SafetensorError as error:  # how it reports a full disk
            raise FacetellError(f"{path}: {error}") from None
        scratch.chmod(path.parent.stat().st_mode & 0o666)  # safetensors leaves its files readable by the owner alone


def export(run: Run, name: str, familiar: Familiar, model: nn.Module, fold: int, seed: int, groups: list[str]) -> Run:
    """Add a model to the run, once its graph has been shown to give torch's numbers."""
    model.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    network, picture = familiar.network.eval(), torch.from_numpy(reference_picture(*run.task.shape))
    with torch.no_grad():
        reference = network(picture)[0].tolist()
    in_network = {id(tensor) for tensor in network.state_dict(keep_vars=True).values()}
    extras = {
        key: value.detach() for key, value in model.state_dict(keep_vars=True).items() if id(value) not in in_network
    }
    extras_file = f"{name}.extras.safetensors" if extras else None
    member = Member(fold, seed, f"{name}.safetensors", f"{name}.onnx", extras_file, reference, groups)
    if familiar.spread is not None:
        member = replace(member, has_novelty=True, spread=familiar.spread)
    write_tensors(run.folder / member.weights, copied(network.state_dict()))
    if member.extras:
        write_tensors(run.folder / member.extras, copied(extras))
    graph = _trace(network, picture)
    _point_into_weights(graph, run.folder / member.weights)
    with atomic(run.folder / member.graph) as scratch:
        scratch.write_bytes(graph.SerializeToString())
    if "network" in run.own:
        try:
            write_json(run.folder / f"{name}.json", list_operations(network, picture))
            member = replace(member, operations=f"{name}.json")
        except (RuntimeError, ValueError, TypeError) as error:
            log.warning("The network will run on the CPU even where there is a GPU: %s", str(error).partition("\n")[0])
    load_network(run, member, "onnx", threads=1)
    return run.update(lambda stored: stored.with_member(member))


def _trace(network: nn.Module, picture: Tensor) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        # Optimising would fuse weights into new tensors. ONNX Runtime does that itself, at load.
        program = torch.onnx.export(network, (picture,), input_names=["pixels"], optimize=False, verbose=False)
    assert program is not None
    onnxscript.optimizer.fold_constants(program.model, should_fold=_should_fold)
    onnxscript.optimizer.remove_unused_nodes(program.model)
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths in them
    return graph


def _should_fold(node: onnxscript.ir.Node) -> bool | None:
    """A linear layer's transposed weights would be a second copy of them. None leaves the choice to the optimiser."""
    return False if node.op_type == "Transpose" else None


def _point_into_weights(graph: onnx.ModelProto, weights: Path) -> None:
    """Replace each tensor that the safetensors file holds with its place there, so that a bundle stores it once."""
    content = weights.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    for tensor in graph.graph.initializer:
        begin, end = np.add(header.get(tensor.name, {}).get("data_offsets", (0, 0)), start).tolist()
        if end > begin and content[begin:end] == tensor.raw_data:
            onnx.external_data_helper.set_external_data(tensor, WEIGHTS_LOCATION, begin, end - begin)
            tensor.ClearField("raw_data")
