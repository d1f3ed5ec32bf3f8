"""Models as files that run without this package."""

import logging
import warnings
from pathlib import Path

import torch

from imle.errors import UserError
from imle.files import replacing
from imle.models.sampling import Sampler
from imle.runs.fitted import is_fitted


def export_model(sampler: Sampler, path: Path) -> None:
    """ONNX or torch.export, by the ending of `path`, for any batch size."""
    ending = path.suffix.lower()
    if ending not in (".onnx", ".pt2"):
        raise UserError(f"cannot export to {path.name}: end the name in .onnx or .pt2")
    if is_fitted(sampler.model):
        raise UserError("only networks are exported: a family's parameters are in the run's metrics.json")
    example, batch = sampler.blank_inputs(2), torch.export.Dim("batch")
    plain = sampler.model.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    program = torch.export.export(plain, example, dynamic_shapes=({0: batch},) * len(example))
    for node in program.graph.nodes:  # they would give away the paths of this machine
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
