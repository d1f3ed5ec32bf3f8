"""A model in two parts: one network draws codes, and another turns them into examples."""

import torch
from torch import Tensor, nn

from imle.models.generator import Generator
from imle.models.sampling import Sampler, seeded


class CodeSpace(nn.Module):
    """decoder(shift + prior(z)·gain + ε·noise), for the latent (z, ε). At first its codes are plain N(0, I).

    IMLE moves each sample to the mean of the examples that choose it, so the prior's codes lie too close together.
    `with_prior` gives them the data's mean and covariance: `jitter` of what they lack as noise, the rest by stretching.
    """

    shift: Tensor
    gain: Tensor
    noise: Tensor

    def __init__(self, prior: Generator, decoder: nn.Module, jitter: float) -> None:
        super().__init__()
        (size,) = prior.shape
        self.prior, self.decoder, self.jitter = prior, decoder, jitter
        self.latent_dim, self.condition = prior.latent_dim + size, prior.condition
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("gain", torch.zeros(size, size))
        self.register_buffer("noise", torch.eye(size))

    def forward(self, latents: Tensor, conditions: Tensor | None = None) -> Tensor:
        codes, extra = self.prior(latents[:, : self.prior.latent_dim], conditions), latents[:, self.prior.latent_dim :]
        return self.decoder(self.shift + codes @ self.gain + extra @ self.noise)

    def with_decoder(self, decoder: nn.Module) -> "CodeSpace":
        return CodeSpace(self.prior, decoder, self.jitter).to(next(decoder.parameters()).device)

    def with_prior(self, prior: Generator, codes: Tensor, conditions: Tensor | None) -> "CodeSpace":
        """`codes` and `conditions` are those of some training examples."""
        sampler, model = Sampler(prior), CodeSpace(prior, self.decoder, self.jitter)
        rows = torch.arange(max(len(codes), 8192)) % len(codes)
        drawn = sampler.decode(sampler.latents(len(rows), seeded(0)), None if conditions is None else conditions[rows])
        drawn, codes = drawn.cpu().double(), codes.cpu().double()
        if drawn.isfinite().all():  # else validation reports it
            has, wanted = (torch.atleast_2d(points.T.cov(correction=0)) for points in (drawn, codes))
            noise = _power(self.jitter * (wanted - has), 0.5)
            # Of all linear maps between the two covariances, this one moves the codes least.
            root, inverse = _power(has, 0.5), _power(has + 1e-4 * torch.eye(len(has)), -0.5)
            gain = inverse @ _power(root @ (wanted - noise @ noise) @ root, 0.5) @ inverse
            model.shift, model.gain, model.noise = (
                (codes.mean(0) - drawn.mean(0) @ gain).float(),
                gain.float(),
                noise.float(),
            )
        return model.to(sampler.device)


def _power(matrix: Tensor, exponent: float) -> Tensor:
    """Of the positive part of a symmetric matrix."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(0) ** exponent @ vectors.T
