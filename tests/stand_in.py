"""A stand-in for a GPU: tensors stay on the CPU, but say that they are on the device and obey its rules.

It shows a tensor or a generator on the wrong device, float64 on MPS, and where the host would wait. It cannot show
real kernels and their rounding, CUDA's rules for autocast, operators that MPS lacks, KeOps, NCCL or speed.

python tests/stand_in.py cuda|mps SCRIPT [ARGUMENTS]
"""

import runpy
import sys
import weakref
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch._dynamo  # it lists torch's functions as it loads, and must not find the replacements
import torchmetrics  # noqa: F401  # nor must its annotations
from lightning.fabric.accelerators import MPSAccelerator
from torch.overrides import TorchFunctionMode
from torch.utils._foreach_utils import _group_tensors_by_device_and_dtype
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
CROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "backward", "grad"}
READ_VALUES = {
    "item",
    "tolist",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "nonzero",
    "unique",
    "bincount",
    "equal",
}
RANDOM = {"dropout", "rand", "randn", "randint", "randperm", "rand_like", "randn_like"}


class StandIn(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.places = kind, weakref.WeakKeyDictionary()  # the device of each storage that is on one
        self.random_state = torch.Generator().manual_seed(0).get_state()
        self.may_wait = True

    def __torch_function__(self, function, _types, arguments=(), named=None):
        name, named = getattr(function, "__name__", ""), dict(named or {})
        if name == "__get__":
            return self.attribute(function, arguments[0])
        if name in ("to", "cpu", "cuda"):
            return self.moved(name, *arguments, **named)
        if name in ("device", "_parse_to", "_make_subclass"):
            return function(*arguments, **named)
        if name == "pin_memory":
            return arguments[0].clone()
        device = self.device_of_result(name, arguments, named)
        if device == CPU:
            return function(*arguments, **named)
        if name in ("numpy", "__array__") and not named.get("force"):
            raise TypeError(f"can't convert a tensor on {device} to NumPy")
        if "mkldnn" in str(function) or "onednn" in str(function):
            raise NotImplementedError(f"{function} does not run on {device}")
        if name in READ_VALUES:
            self.wait()
        with self.own_random_stream(name in RANDOM and not named.get("generator")):
            result = function(*arguments, **named)
        is_upload = name in ("tensor", "as_tensor", "new_tensor")
        if is_upload and self.device_of(arguments[name == "new_tensor"]) == CPU:
            self.wait()
            result = result.clone()
        return self.placed(result, device)

    def attribute(self, getter, tensor):
        name, device = getattr(getter.__self__, "__name__", ""), self.device_of(tensor)
        pretended = {"device": device, "is_cpu": False, f"is_{self.kind}": True}
        if device != CPU and name in pretended:
            return pretended[name]
        return self.placed(getter(tensor), device) if name in ("grad", "_grad") else getter(tensor)

    def moved(self, name, tensor, *arguments, copy=False, **named):
        source = self.device_of(tensor)
        target, dtype, is_async, layout = torch._C._nn._parse_to(*[name] * (name != "to"), *arguments, **named)
        if arguments and isinstance(arguments[0], torch.Tensor):
            target = self.device_of(arguments[0])
        target = self.numbered(target or source)
        if target != source and not is_async:
            self.wait()
        layout = layout or torch.preserve_format
        return self.placed(
            tensor.to(dtype or tensor.dtype, copy=copy or target != source, memory_format=layout), target
        )

    def device_of_result(self, name, arguments, named):
        """Refuses operands that a GPU would. In `named`, it replaces a device with the CPU."""
        tensors = [leaf for leaf in tree_leaves((arguments, named)) if isinstance(leaf, torch.Tensor)]
        # A single number on the CPU goes with any device.
        devices = {self.device_of(tensor) for tensor in tensors if tensor.ndim or self.device_of(tensor) != CPU}
        if name in ("__getitem__", "__setitem__"):
            device = self.device_of_indexed(*arguments)
        elif named.get("device") is not None:
            device = self.numbered(named["device"])
            named["device"] = CPU if device.type == self.kind else device
            device = device if device.type == self.kind else CPU
        elif name in CROSS_DEVICES:
            device = self.device_of(tensors[0])
            if name == "copy_" and len(devices) > 1 and not (arguments[2:] == (True,) or named.get("non_blocking")):
                self.wait()
        elif len(devices) > 1:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found {devices}")
        else:
            device = next(iter(devices), CPU)
        if (rng := named.get("generator")) and rng.device.type != device.type:
            raise RuntimeError(f"{name}: a generator on {rng.device} for a tensor on {device}")
        return device

    def device_of_indexed(self, tensor, index, value=None):
        device = self.device_of(tensor)
        indices = [part for part in tree_leaves(index) if isinstance(part, torch.Tensor)]
        lists = [part for part in indices if part.ndim]
        if any(self.device_of(part) not in (CPU, device) for part in lists):
            raise RuntimeError(f"indices should be either on the CPU or on {device}, with the tensor")
        if lists and getattr(value, "ndim", 0) and self.device_of(value) != device:
            raise RuntimeError(f"the values to put should be on {device}, with the tensor")
        is_read = any(part.dtype == torch.bool or (part.ndim == 0) != (self.device_of(part) == CPU) for part in indices)
        if device != CPU and is_read:
            self.wait()
        return device

    def device_of(self, value):
        has_storage = (
            isinstance(value, torch.Tensor) and value.layout == torch.strided
        )  # packed and sparse ones have none
        return self.places.get(value.untyped_storage(), CPU) if has_storage else CPU

    def numbered(self, device):
        device = torch.device(device)
        return torch.device(self.kind, device.index or 0) if device.type == self.kind else device

    def placed(self, result, device):
        for tensor in (leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor) and device != CPU):
            if device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64")
            self.places[tensor.untyped_storage()] = device
        return result

    def wait(self, *_device):
        if not self.may_wait:
            raise RuntimeError("called a synchronizing operation")

    @contextmanager
    def own_random_stream(self, is_used):
        with torch.random.fork_rng(devices=[], enabled=is_used):
            if is_used:
                torch.set_rng_state(self.random_state)
            yield
            if is_used:
                self.random_state = torch.get_rng_state()

    def grouped(self, lists):
        """torch's own groups tensors by where they really are."""
        groups = _group_tensors_by_device_and_dtype(lists)
        return {(self.device_of(group[0][0][0]), dtype): group for (_, dtype), group in groups.items()}

    def backend(self):
        """What `torch.cuda` or `torch.mps` would do."""
        functions = {
            "synchronize": self.wait,
            "get_rng_state": lambda *_: self.random_state,
            "set_rng_state": lambda state, *_: setattr(self, "random_state", state),
            "set_sync_debug_mode": lambda mode: setattr(self, "may_wait", mode != "error"),
        }
        functions["manual_seed" + "_all" * (self.kind == "cuda")] = lambda seed: setattr(
            self, "random_state", torch._C.Generator().manual_seed(seed).get_state()
        )
        return functions | {name: lambda *_, answer=answer, **__: answer for name, answer in ANSWERS[self.kind].items()}


ANSWERS = {
    "mps": {"is_available": True, "device_count": 1, "empty_cache": None},
    "cuda": {
        "is_available": True,
        "device_count": 2,
        "current_device": 0,
        "get_device_name": "a stand-in",
        "get_device_capability": (7, 5),  # float16 on tensor cores, and no bf16, which most CPUs would only emulate
        "get_device_properties": SimpleNamespace(total_memory=2**34),
        "mem_get_info": (2**34, 2**34),
        "max_memory_allocated": 0,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        **dict.fromkeys(["set_device", "empty_cache", "reset_peak_memory_stats"]),
    },
}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.place = torch.device(device)

    device = property(lambda self: self.place)


@contextmanager
def standing_in(kind):
    mode, autocast = StandIn(kind), torch.autocast.__init__
    with ExitStack() as stack:
        for replacement in [
            patch.multiple(f"torch.{kind}", create=True, **mode.backend()),
            patch("torch.Generator", Generator),
            patch("torch.nn.utils.clip_grad._group_tensors_by_device_and_dtype", mode.grouped),
            patch("torch.accelerator.current_accelerator", lambda *_, **__: None),  # a CUDA build would ask the driver
            patch("torch.autocast.__init__", lambda self, device_type, *a, **k: autocast(self, "cpu", *a, **k)),
            patch("torch.backends.mps.is_available", lambda: kind == "mps"),
            patch.object(MPSAccelerator, "is_available", staticmethod(lambda: kind == "mps")),
            patch("imle.pairwise.keops.why_unavailable", lambda *_: "there is only a stand-in for the GPU"),
            mode,
        ]:
            stack.enter_context(replacement)
        yield mode


if __name__ == "__main__":
    _, kind, *sys.argv = sys.argv
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    with standing_in(kind):
        runpy.run_path(sys.argv[0], run_name="__main__")
