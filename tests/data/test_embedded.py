import pytest
import torch
from sklearn.datasets import load_digits

from imle.data import digits, gaussian_grid


def test_the_digits_splits_partition_the_set():
    splits = digits()
    together = torch.cat([splits.train[:], splits.validation[:], splits.test[:]]).flatten(1) * 16
    assert splits.shape == (1, 8, 8)
    assert sorted(together.tolist()) == sorted(load_digits().data.tolist())


def test_the_mixture_has_its_weights_and_scale():
    splits = gaussian_grid(size=100_000, rare_modes=5, rare_weight=0.1)
    distances, mode = torch.cdist(splits.train[:], splits.modes).min(1)
    shares = (mode.bincount() / 100_000).sort().values
    assert shares.tolist() == pytest.approx([0.1 / 20.5] * 5 + [1 / 20.5] * 20, rel=0.15)
    assert (distances.square().mean() / 2).sqrt() == pytest.approx(0.05, rel=0.02)
