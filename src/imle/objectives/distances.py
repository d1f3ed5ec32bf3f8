"""How IMLE measures the distance from an example to a sample."""

from torch import Tensor, nn


class Distance(nn.Module):
    """‖φ(x) - φ(y)‖² for an embedding φ. Matching searches among the embedded points."""

    def embed(self, examples: Tensor) -> Tensor:
        """φ: (batch, ...) -> (batch, width)"""
        raise NotImplementedError

    def forward(self, samples: Tensor, examples: Tensor) -> Tensor:
        """One distance for each pair: (batch,)"""
        return (self.embed(samples) - self.embed(examples)).square().sum(1)


class Euclidean(Distance):
    """The paper's distance: between the values themselves, which for images are the pixels."""

    def embed(self, examples: Tensor) -> Tensor:
        return examples.reshape(len(examples), -1).float()
