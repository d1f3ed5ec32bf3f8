"""Any module as a list of torch's core operators, so that it can be stored, and opened again without its code."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from imle.errors import UserError
from imle.models.condition import Condition, inputs

_ARITHMETIC = {
    function.__name__: function
    for function in (operator.getitem, operator.add, operator.sub, operator.mul, operator.floordiv)
}


class Traced(nn.Module):
    """What a module computed in eval mode. Its weights can still be trained.

    Args:
        graph: the shapes of the `weights` and `constants`, the names of the `inputs`, the `steps` and the `output`.
    """

    def __init__(self, graph: Mapping[str, Any], latent_dim: int, condition: Condition | None = None) -> None:
        super().__init__()
        self.graph, self.latent_dim, self.condition = graph, latent_dim, condition
        for name, (shape, dtype) in graph["weights"].items():
            self.register_parameter(name, nn.Parameter(torch.empty(shape, dtype=_value(dtype, {}))))
        for name, (shape, dtype) in graph["constants"].items():
            self.register_buffer(name, torch.empty(shape, dtype=_value(dtype, {})))
        for _, name, _, _ in graph["steps"]:
            _operator(name)

    def forward(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        known: dict[str, Any] = {
            name: getattr(self, name) for name in (*self.graph["weights"], *self.graph["constants"])
        }
        known |= dict(zip(self.graph["inputs"], inputs(latents, conditions), strict=True)) | {"": latents.device}
        for result, name, arguments, settings in self.graph["steps"]:
            known[result] = _operator(name)(*_value(arguments, known), **dict(_value(settings, known)))
        return known[self.graph["output"]]


def export_program(model: nn.Module, example: Sequence[Tensor]) -> torch.export.ExportedProgram:
    """For any batch size."""
    return torch.export.export(model, tuple(example), dynamic_shapes=({0: torch.export.Dim("batch")},) * len(example))


def trace(model: nn.Module, example: Sequence[Tensor], condition: Condition | None) -> Traced:
    with warnings.catch_warnings(action="ignore"):
        program = export_program(model, example).run_decompositions()
    signature, stored = program.graph_signature, program.state_dict | program.constants
    tensors: dict[str, Any] = {spec.arg.name: stored[spec.target] for spec in signature.input_specs if spec.target}
    shapes = {name: [list(tensor.shape), _plain(tensor.dtype)] for name, tensor in tensors.items()}
    is_weight = {
        name: isinstance(tensor, nn.Parameter) and tensor.is_floating_point() for name, tensor in tensors.items()
    }
    calls = (node for node in program.graph.nodes if node.op == "call_function" and node.users)
    graph = {
        "weights": {name: shape for name, shape in shapes.items() if is_weight[name]},
        "constants": {name: shape for name, shape in shapes.items() if not is_weight[name]},
        "inputs": list(signature.user_inputs),
        "steps": [
            [call.name, call.target.__name__, _plain(call.args), _plain([*call.kwargs.items()])] for call in calls
        ],
        "output": signature.user_outputs[0],
    }
    traced = Traced(graph, example[0].shape[1], condition)
    traced.load_state_dict(tensors)
    return traced


def _operator(name: str) -> Any:
    """Only those that compute: others can read files."""
    packet, _, overload = name.partition(".")
    found = _ARITHMETIC.get(name) or getattr(getattr(torch.ops.aten, packet, None), overload, None)
    if name not in _ARITHMETIC and not {torch.Tag.core, torch.Tag.pointwise} & set(getattr(found, "tags", ())):
        raise UserError(f"{name} is not one of torch's core operators")
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, torch.fx.Node | torch.device):
        return {"known": getattr(value, "name", "")}
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return {"torch": str(value).removeprefix("torch.")}
    return value


def _value(plain: Any, known: Mapping[str, Any]) -> Any:
    if isinstance(plain, list):
        return [_value(part, known) for part in plain]
    if isinstance(plain, dict):
        return known[plain["known"]] if "known" in plain else getattr(torch, plain["torch"])
    return plain
