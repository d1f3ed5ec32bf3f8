"""A frozen vision model of transformers, from Hugging Face or a folder. Safetensors only: no code is run."""

import inspect
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from imle.errors import UserError

Resize = Callable[[Tensor, int], Tensor]


def _bicubic(images: Tensor, side: int) -> Tensor:
    return nn.functional.interpolate(images, (side, side), mode="bicubic", antialias=True)


def _is_cached(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # no name of a model
        files = "config.json", "model.safetensors", "preprocessor_config.json"
        return all(isinstance(try_to_load_from_cache(name, file), str) for file in files)
    return False


def _fold_batch_norms(model: nn.Module) -> None:
    """Into the convolutions before them, which transformers pairs under these names."""
    for layer in list(model.modules()):
        convolution, norm = (getattr(layer, name, None) for name in ("convolution", "normalization"))
        if type(convolution) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
            layer.convolution, layer.normalization = fuse_conv_bn_eval(convolution, norm), nn.Identity()


class _Enough(Exception):
    """Ends a forward pass early."""


class Pretrained(nn.Module):
    """Takes images (batch, 1 or 3, height, width) in [0, 1]. `setting` is what to call `name` in a message."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, resolution: int | None = None, setting: str = "features", resize: Resize = _bicubic
    ) -> None:
        super().__init__()
        self.name, self.resize = name, resize
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        is_here = Path(name).is_dir() or _is_cached(name)
        if not is_here:
            logging.getLogger(__name__).warning(f"Downloading {name} from Hugging Face, once.")
        try:
            with torch.random.fork_rng(devices=[]):
                model, loading = transformers.AutoModel.from_pretrained(
                    name,
                    use_safetensors=True,
                    trust_remote_code=False,
                    local_files_only=is_here,
                    dtype=torch.float32,
                    output_loading_info=True,
                )
            settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name, local_files_only=is_here)
        except (ImportError, OSError, ValueError) as error:
            raise UserError(
                f"{setting}={name} did not load as a vision model from Hugging Face or a folder: "
                f"{str(error).strip().splitlines()[0]}"
            ) from error
        self.model = getattr(model, "vision_model", model)  # CLIP and its like have a half for text too
        # Without it, a vision transformer takes only the resolution that it was trained at.
        takes = inspect.signature(self.model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        # A classifier's checkpoint may come without the pooling layer, which would then be random.
        self.has_pooler = not any("pooler" in key for key in loading["missing_keys"])
        size = settings.get("crop_size") or settings.get("size") or 224
        self.resolution = resolution or (min(size.values()) if isinstance(size, dict) else size)
        self.register_buffer("mean", torch.tensor(settings.get("image_mean", 0.5)).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(settings.get("image_std", 0.5)).view(-1, 1, 1))
        _fold_batch_norms(self.eval())
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        """The pooled output, at `resolution`."""
        output = self._run(self.resize(images, self.resolution))
        pooled = output.get("pooler_output") if self.has_pooler else None
        return output.last_hidden_state[:, 0] if pooled is None else pooled

    @property
    def stages(self) -> nn.ModuleList:
        """A convolutional network's stages, or a transformer's layers."""
        return next((module for module in self.model.modules() if isinstance(module, nn.ModuleList)), nn.ModuleList())

    def check_stages(self, count: int, setting: str) -> None:
        if count > len(self.stages):
            raise UserError(f"{setting}={count}, but {self.name} has {len(self.stages)}")

    def check_shape(self, shape: Sequence[int]) -> None:
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise UserError(f"{self.name} is for grey or colour images, not for shape {tuple(shape)}")

    def activations(self, images: Tensor, count: int) -> list[Tensor]:
        """What enters the first stage and what leaves each of the first `count`. The others are not run."""
        found: list[Tensor] = []

        def keep(_stage: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
            found.extend([*inputs[: not found], output if isinstance(output, Tensor) else output[0]])
            if len(found) > count:
                raise _Enough

        hooks = [stage.register_forward_hook(keep) for stage in self.stages[:count]]
        try:
            with suppress(_Enough):
                self._run(images)
        finally:
            for hook in hooks:
                hook.remove()
        return found

    def _run(self, images: Tensor) -> Any:
        pixels = (images.expand(-1, 3, -1, -1) - self.mean) / self.std
        return self.model(pixel_values=pixels.contiguous(memory_format=torch.channels_last), **self._options)
