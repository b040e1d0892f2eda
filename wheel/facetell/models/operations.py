"""A network as a list of torch's tensor operations, so that it runs on a GPU without its author's code."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_ARITHMETIC = {name: getattr(operator, name) for name in ("getitem", "add", "sub", "mul", "floordiv", "truediv", "neg")}
_ENUMERATIONS = (torch.dtype, torch.memory_format, torch.layout)


def list_operations(network: nn.Module, pixels: Tensor) -> dict[str, Any]:
    """Fit for JSON. Weights are named as in the state dict. Raises for a network that such a list cannot describe."""
    program = torch.export.export(
        network, (pixels.repeat(2, 1, 1, 1),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    )
    signature, stored = program.graph_signature, network.state_dict()
    named = {
        **signature.inputs_to_parameters,
        **signature.inputs_to_buffers,
        **signature.inputs_to_lifted_tensor_constants,
    }
    steps = [
        [
            node.name,
            _name_of(node.target),
            _encoded(node.args),
            {key: _encoded(own) for key, own in node.kwargs.items()},
        ]
        for node in program.graph.nodes
        if node.op == "call_function" and "_assert" not in str(node.target)  # of types, which half precision changes
    ]
    constants: dict[str, Any] = {node: program.constants[name] for node, name in named.items() if name not in stored}
    return {
        "input": signature.user_inputs[0],
        "output": signature.user_outputs[0],
        "weights": {node: name for node, name in named.items() if name in stored},
        "constants": {node: [own.tolist(), _encoded(own.dtype)] for node, own in constants.items()},
        "steps": steps,
    }


class Operations(nn.Module):
    """Runs such a list. It can name nothing but arithmetic and ATen's operations on tensors."""

    def __init__(self, listed: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._input, self._output = listed["input"], listed["output"]
        self._steps = [
            (name, _operation(kind), arguments, options) for name, kind, arguments, options in listed["steps"]
        ]
        for node, name in listed["weights"].items():
            self.register_buffer(node, weights[name])
        for node, (values, dtype) in listed["constants"].items():
            self.register_buffer(node, torch.tensor(values, dtype=_decoded(dtype, {}, torch.device("cpu"))))
        self._last_use = {used: step[0] for step in self._steps for used in _nodes_in([step[2], [*step[3].values()]])}

    def forward(self, pixels: Tensor) -> Tensor:
        values: dict[str, Any] = {self._input: pixels, **self._buffers}
        for name, operation, arguments, options in self._steps:
            keywords = {key: _decoded(own, values, pixels.device) for key, own in options.items()}
            values[name] = operation(*_decoded(arguments, values, pixels.device), **keywords)
            for used in set(_nodes_in([arguments, [*options.values()]])):
                if self._last_use[used] == name and used != self._output:
                    del values[used]  # or a batch would hold every layer's output
        return values[self._output]


def _name_of(target: Any) -> str:
    name = str(target) if isinstance(target, torch._ops.OpOverload) else target.__name__
    _operation(name)
    return name


def _operation(name: str) -> Any:
    if name in _ARITHMETIC:
        return _ARITHMETIC[name]
    space, kind, overload = name.split(".")
    found = getattr(getattr(torch.ops.aten, kind), overload) if space == "aten" else None
    if not isinstance(found, torch._ops.OpOverload) or kind in ("from_file", "save"):
        raise ValueError(f"{name} is not an operation on tensors")
    return found


def _encoded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_encoded, value))
    if isinstance(value, torch.fx.Node):
        return {"node": value.name}
    if isinstance(value, _ENUMERATIONS):
        return {"torch": str(value).removeprefix("torch.")}
    return {"device": None} if isinstance(value, torch.device) else value


def _decoded(value: Any, values: Mapping[str, Any], device: torch.device) -> Any:
    if isinstance(value, list):
        return [_decoded(own, values, device) for own in value]
    if not isinstance(value, dict):
        return value
    if "torch" in value and isinstance(found := vars(torch).get(value["torch"]), _ENUMERATIONS):
        return found
    return values[value["node"]] if "node" in value else device


def _nodes_in(value: Any) -> list[str]:
    if isinstance(value, list):
        return [name for own in value for name in _nodes_in(own)]
    return [value["node"]] if isinstance(value, dict) and "node" in value else []
