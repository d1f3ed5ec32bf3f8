"""File readers. Each public function returns the `Splits` of one data set."""

from imle.data.cifar import cifar10
from imle.data.embedded import digits, gaussian_grid
from imle.data.idx import fashion_mnist, mnist
from imle.data.splits import Split, Splits
from imle.data.tables import table
from imle.data.toronto import tfd

__all__ = ["Split", "Splits", "cifar10", "digits", "fashion_mnist", "gaussian_grid", "mnist", "table", "tfd"]
