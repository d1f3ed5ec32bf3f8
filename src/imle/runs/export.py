"""Models as files that run without this package."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from imle.errors import UserError
from imle.files import replacing
from imle.models.networks.traced import export_program
from imle.runs.fitted import FittedRun
from imle.runs.sampler import DataSampler


class _ByNumber(nn.Module):
    """For classes that are named by numbers: it takes those, as `sample` does. Any other is out of range."""

    def __init__(self, model: nn.Module, numbers: list[int]) -> None:
        super().__init__()
        self.model, self.numbers = model, nn.Buffer(torch.tensor(numbers))

    def forward(self, latents: Tensor, labels: Tensor) -> Tensor:
        is_class = labels[:, None] == self.numbers
        return self.model(latents, is_class.int().argmax(1).where(is_class.any(1), len(self.numbers)))


def label_numbers(sampler: DataSampler) -> list[int] | None:
    """What an exported model takes for each class, unless that is its place."""
    numbers = sampler.condition.numbers if sampler.condition else []
    is_named = numbers != [*range(len(numbers))] and all(number % 1 == 0 for number in numbers)
    return list(map(int, numbers)) if is_named else None


def export_model(sampler: DataSampler, path: Path) -> None:
    """ONNX or torch.export, by the ending of `path`, for any batch size."""
    ending = path.suffix.lower()
    if ending not in (".onnx", ".pt2"):
        raise UserError(f"cannot export to {path.name}: end the name in .onnx or .pt2")
    if isinstance(sampler, FittedRun):
        raise UserError("only networks are exported: a family's parameters are in the run's metrics.json")
    plain, example = sampler.model.eval().to(memory_format=torch.contiguous_format), sampler.blank_inputs(2)
    sampler.decode(*example)  # or what a schema works out on first use would be cached from the tracer's stand-ins
    if numbers := label_numbers(sampler):
        plain, example = _ByNumber(plain, numbers), (example[0], example[1] + numbers[0])
    program = export_program(plain, example)
    graphs = [module.graph for module in program.graph_module.modules() if hasattr(module, "graph")]
    for node in (node for graph in graphs for node in graph.nodes):  # they would give away this machine's paths
        node.meta.pop("stack_trace", None)
    with replacing(path) as partial, partial.open("wb") as file:
        if ending == ".pt2":
            torch.export.save(program, file)
            return
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists every torchvision operator it lacks
        with warnings.catch_warnings(action="ignore"):
            model = torch.onnx.export(
                program,
                input_names=["latents", "conditions"][: len(example)],
                output_names=["samples"],
                dynamic_shapes=({0: "batch"},) * len(example),
                verbose=False,
            )
        assert model is not None
        file.write(model.model_proto.SerializeToString())
