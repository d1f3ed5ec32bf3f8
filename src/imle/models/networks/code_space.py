"""A model in two parts: one network draws codes, and another turns them into examples."""

import torch
from torch import Tensor, nn

from imle.models.networks.cells import Cells
from imle.models.networks.generator import Generator
from imle.models.sampling import Sampler, seeded

# The cells undo the chance in their own draws, which must therefore be many, and not those of any user's seed.
_FEWEST_DRAWS, _DRAWS_A_CODE, _STREAM = 8192, 4, 104_729


class CodeSpace(nn.Module):
    """decoder(cells(prior(z), ε)), for the latent (z, ε). Until `with_prior`, its codes are plain N(0, I).

    `contrast` multiplies the log odds of an image's pixels, which a squared loss leaves too near to grey.
    """

    def __init__(self, prior: Generator, decoder: nn.Module, cells: Cells, contrast: float = 1.0) -> None:
        super().__init__()
        self.prior, self.decoder, self.cells, self.contrast = prior, decoder, cells, contrast
        self.latent_dim, self.condition = prior.latent_dim + prior.shape[0], prior.condition

    @property
    def has_prior(self) -> bool:
        """Whether its second fit has begun."""
        return bool(self.cells.centres.any())

    def forward(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        codes, noise = self.prior(latents[:, : self.prior.latent_dim], conditions), latents[:, self.prior.latent_dim :]
        examples = self.decoder(self.cells(codes, noise, conditions))
        if self.contrast == 1:
            return examples
        light, dark = (share.clamp(0, 1) ** self.contrast for share in (examples, 1 - examples))
        return light / (light + dark)

    def with_decoder(self, decoder: nn.Module) -> CodeSpace:
        return CodeSpace(self.prior, decoder, self.cells, self.contrast).to(next(decoder.parameters()).device)

    def with_prior(self, prior: Generator, codes: Tensor, conditions: Tensor | None) -> CodeSpace:
        """`codes` and `conditions` are those of some training examples."""
        sampler, rows = Sampler(prior), torch.arange(max(_DRAWS_A_CODE * len(codes), _FEWEST_DRAWS)) % len(codes)
        given = None if conditions is None else conditions[rows]
        drawn = sampler.decode(sampler.latents(len(rows), seeded(0, _STREAM)), given).cpu()
        is_finite = drawn.isfinite().all()  # if not, validation reports it
        cells = self.cells.fitted(drawn, codes, given) if is_finite else self.cells
        return CodeSpace(prior, self.decoder, cells, self.contrast).to(sampler.device)
