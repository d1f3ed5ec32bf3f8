"""Features of networks that others trained. Both take images (batch, 1 or 3, height, width) in [0, 1]."""

import torch
from torch import Tensor, nn

from imle.errors import UserError


class Pretrained(nn.Module):
    """The pooled output of a transformers vision model, from Hugging Face or a folder. Safetensors only."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, resolution: int | None = None) -> None:
        super().__init__()
        try:
            import transformers
        except ImportError as error:
            raise UserError(f"features={name} needs transformers: install imle's `pretrained` extra") from error
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            with torch.random.fork_rng(devices=[]):
                self.model, loading = transformers.AutoModel.from_pretrained(
                    name,
                    use_safetensors=True,
                    trust_remote_code=False,
                    dtype=torch.float32,
                    output_loading_info=True,
                )
            settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
        except (ImportError, OSError, ValueError) as error:
            raise UserError(
                f"features={name} is not classifier, values or inception, and did not load as a vision model "
                f"from Hugging Face or a folder: {str(error).strip().splitlines()[0]}"
            ) from error
        # A classifier's checkpoint may come without the pooling layer, which would then be random.
        self.has_pooler = not any("pooler" in key for key in loading["missing_keys"])
        size = settings.get("crop_size") or settings.get("size") or 224
        self.resolution = resolution or (min(size.values()) if isinstance(size, dict) else size)
        self.register_buffer("mean", torch.tensor(settings.get("image_mean", 0.5)).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(settings.get("image_std", 0.5)).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        images = nn.functional.interpolate(images, (self.resolution,) * 2, mode="bicubic", antialias=True)
        output = self.model(pixel_values=(images.expand(-1, 3, -1, -1) - self.mean) / self.std)
        pooled = output.get("pooler_output") if self.has_pooler else None
        return output.last_hidden_state[:, 0] if pooled is None else pooled


class Inception(nn.Module):
    """The 2,048 features of standard FID. torch-fidelity downloads the weights on first use."""

    def __init__(self) -> None:
        super().__init__()
        from torchmetrics.image.fid import FrechetInceptionDistance

        try:
            with torch.random.fork_rng(devices=[]):
                self.model = FrechetInceptionDistance(2048).inception
        except ImportError as error:
            raise UserError("features=inception needs torch-fidelity: install imle's `inception` extra") from error
        except OSError as error:
            raise UserError(f"Inception's weights could not be downloaded: {error}") from error

    def forward(self, images: Tensor) -> Tensor:
        return self.model((images.expand(-1, 3, -1, -1) * 255).round().byte())
