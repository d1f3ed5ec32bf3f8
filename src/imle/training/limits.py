"""What a fit will need in memory, worked out before it starts."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from imle.data.split import Split
from imle.memory import free_memory, require_memory
from imle.models.sampling import Sampler
from imle.training.estimator import Estimator

_COPIES = 4  # beside the weights: gradients, Adam's two moments, and room for a step, a save or an 8-bit copy


def check_weights(make_model: Callable[[], nn.Module], device: torch.device, processes: int) -> None:
    """Counts the weights of a model that holds no values."""
    size = 0
    with suppress(Exception), torch.device("meta"), torch.random.fork_rng(devices=[]):  # the real build reports errors
        size = _bytes(make_model())
    require_memory({"lower model.width or model.depth": (1 + _COPIES) * size}, _free(device, processes))


def check_fit(estimator: Estimator, examples: Split, device: torch.device, processes: int, section: str) -> None:
    sampler, count = estimator.network, len(examples)
    batch_size = estimator.batch_size if estimator.draws_whole_batches else min(estimator.batch_size, count)
    batch_size *= getattr(estimator, "draws", 1) if sampler.condition else 1
    width = torch.Size(sampler.shape).numel()
    embedded = getattr(getattr(estimator, "distance", None), "width", width)
    needs = {
        "lower model.width or model.depth": (_COPIES + bool(estimator.average)) * _bytes(estimator.generator),
        f"lower {section}.batch_size, and raise trainer.accumulate_grad_batches": (
            batch_size / processes * (_kept_for_backward(sampler, batch_size) + 16 * width)
        ),
        f"lower {section}.steps": 16 * estimator.steps * batch_size,
        f"lower {section}.matched": 12 * min(getattr(estimator, "matched", 0), count) * embedded,
    }
    require_memory(needs, _free(device, processes))


def _free(device: torch.device, processes: int) -> float:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else free_memory() / processes


def _bytes(model: nn.Module) -> int:
    return sum(weight.nbytes for weight in model.parameters())


def _kept_for_backward(sampler: Sampler, batch_size: int) -> float:
    """Bytes for one sample: the growth, from a batch of one to two, of what autograd saves."""
    if batch_size * sampler.largest_activation < 2**21:  # too little to be worth the passes
        return 0

    def saved(size: int) -> int:
        kept: dict[int, Tensor] = {}
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.setdefault(x.data_ptr(), x), lambda x: x):
            sampler.model(*sampler.blank_inputs(size))
        return sum(tensor.nbytes for tensor in kept.values())

    was_training = sampler.model.training
    sampler.model.eval()
    growth = saved(2) - saved(1)
    sampler.model.train(was_training)
    return max(0, growth) + 8 * sampler.largest_activation
