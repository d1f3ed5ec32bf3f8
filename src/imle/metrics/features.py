"""The spaces in which sets of samples are compared. A score's name says which was used."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from imle.data.splits import Split
from imle.errors import UserError
from imle.metrics.classifier import classifier_features
from imle.metrics.pretrained import Inception, Pretrained
from imle.models.generator import is_image
from imle.models.sampling import evaluating


@dataclass(frozen=True)
class Features:
    name: str
    network: nn.Module
    batch_size: int = 256

    def __call__(self, examples: Tensor) -> Tensor:
        """(n, ...) -> (n, features)"""
        self.network.to(examples.device)
        with evaluating(self.network):
            return torch.cat([self.network(batch).flatten(1) for batch in examples.split(self.batch_size)])


def load_features(name: str, train: Split, resolution: int | None = None) -> Features:
    """`name` is auto, classifier, values, inception, or a Hugging Face model's name or folder."""
    images = is_image(train.values.shape[1:])
    if name == "auto":
        name = "classifier" if images and train.labels is not None else "values"
    if name == "values":
        return Features(name, nn.Flatten())
    if not images:
        raise UserError(f"{name} features are for images: use features=values")
    if name == "classifier":
        if train.labels is None:
            raise UserError("classifier features need labels, and these data have none: use features=values")
        return Features(name, classifier_features(train))
    if name == "inception":
        return Features(name, Inception(), batch_size=32)
    short_name = name.rstrip("/").rpartition("/")[2] + (f"@{resolution}" if resolution else "")
    return Features(short_name, Pretrained(name, resolution), batch_size=32)
