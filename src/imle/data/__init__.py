"""File readers, which return the `Splits` of a data set, and the ways to give those a condition."""

from imle.data.cifar import cifar10
from imle.data.conditions import with_labels, with_low_resolution
from imle.data.embedded import digits, gaussian_grid
from imle.data.idx import fashion_mnist, mnist
from imle.data.images import folder
from imle.data.splits import Split, Splits
from imle.data.tables import table
from imle.data.toronto import tfd

__all__ = [
    "Split",
    "Splits",
    "cifar10",
    "digits",
    "fashion_mnist",
    "folder",
    "gaussian_grid",
    "mnist",
    "table",
    "tfd",
    "with_labels",
    "with_low_resolution",
]
