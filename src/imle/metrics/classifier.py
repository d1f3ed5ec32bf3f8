"""Features that need no download: the last hidden layer of a small classifier of the data's own labels."""

import hashlib
from contextlib import suppress

import torch
from torch import nn

from imle.data.split import Split
from imle.files import cache_folder, replacing

_RECIPE = 1  # part of the cache's key: raise it with any change below
_STEPS, _BATCH_SIZE = 600, 128


def classifier_features(train: Split) -> nn.Module:
    """Trained once for each data set, on the CPU and from a seed of its own, then read from the cache."""
    assert train.labels is not None
    digest = hashlib.sha256(f"{_RECIPE} {train.values.shape}".encode())
    for tensor in train.values, train.labels:
        digest.update(tensor.contiguous().numpy().data)
    path = cache_folder() / "classifiers" / f"{digest.hexdigest()[:24]}.pt"
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        body = _body(*train.values.shape[1:])
        with suppress(Exception):  # a missing or damaged copy is trained anew
            body.load_state_dict(torch.load(path, weights_only=True))
            return body
        _fit(body, train)
    with (
        suppress(OSError),
        replacing(path) as partial,
        partial.open("wb") as file,
    ):  # a cache may be read-only
        torch.save(body.state_dict(), file)
    return body


def _body(channels: int, height: int, width: int) -> nn.Module:
    body, filters = nn.Sequential(), 16
    while max(height, width) > 4:
        body.extend([nn.Conv2d(channels, filters, 3, stride=2, padding=1), nn.BatchNorm2d(filters), nn.ReLU()])
        channels, filters, height, width = filters, min(2 * filters, 128), -(-height // 2), -(-width // 2)
    return body.extend([nn.Flatten(), nn.Linear(channels * height * width, 128), nn.ReLU()])


@torch.enable_grad()
def _fit(body: nn.Module, train: Split) -> None:
    assert train.labels is not None
    classifier = nn.Sequential(body, nn.Linear(128, int(train.labels.max()) + 1))
    optimizer = torch.optim.Adam(classifier.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=5e-3, total_steps=_STEPS)
    for batch in torch.randint(len(train), (_STEPS, _BATCH_SIZE)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(classifier(train[batch]), train.labels[batch]).backward()
        optimizer.step()
        schedule.step()
