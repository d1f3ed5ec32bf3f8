"""The spaces in which sets of samples are compared. A score's name says which was used."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from imle.data.schema import Schema
from imle.data.split import Split
from imle.errors import UserError
from imle.memory import is_out_of_memory, require_memory
from imle.metrics.classifier import classifier_features
from imle.metrics.published import SCORE_NAMES, published_network
from imle.models.networks.pretrained import Pretrained
from imle.models.sampling import evaluating

_FEWEST_LABELLED = 1000
_MOST_VALUES = 48 * 48  # the Fréchet distance costs their cube


@dataclass
class Features:
    name: str
    make_network: Callable[[], nn.Module]
    batch_size: int = 256

    @cached_property
    def network(self) -> nn.Module:
        return self.make_network()

    def __call__(self, examples: Tensor) -> Tensor:
        """(n, ...) -> (n, features)"""
        with evaluating(self.network.to(examples.device)):
            return torch.cat([self.network(batch).flatten(1) for batch in examples.split(self.batch_size)])


def load_features(name: str, train: Split, resolution: int | None = None) -> Features:
    """`name` is auto, classifier, thumbnail, values, inception, dinov2, or a Hugging Face model's name or folder."""
    images = Schema(train.shape).is_image
    if name == "auto":
        can_classify = images and train.labels is not None and len(train) >= _FEWEST_LABELLED
        name = "classifier" if can_classify else "thumbnail" if images and train[0].numel() > _MOST_VALUES else "values"
    if name == "values":
        require_memory({"choose other features than values": 64 * train[0].numel() ** 2})  # for their covariances
        return Features(name, nn.Flatten)
    if not images:
        raise UserError(f"{name} features are for images: use features=values")
    if name == "thumbnail":
        return Features(name, partial(nn.AdaptiveAvgPool2d, 8))
    if name == "classifier":
        if train.labels is None:
            raise UserError("classifier features need labels, and these data have none: use features=values")
        return Features(name, partial(classifier_features, train))
    # Loaded now, since a download can fail, and that must show before hours of training.
    if name in SCORE_NAMES:
        network, short_name = published_network(name), name
    else:
        network = Pretrained(name, resolution)
        short_name = name.rstrip("/").rpartition("/")[2] + (f"@{resolution}" if resolution else "")
    features = Features(short_name, lambda: network, batch_size=32)
    try:
        features(train[:2])
    except Exception as error:  # a stranger's network fails in too many ways to list
        if is_out_of_memory(error):
            raise
        raise UserError(f"features={name} cannot take these images: {str(error).strip().splitlines()[0]}") from error
    return features
