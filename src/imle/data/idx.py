"""MNIST and Fashion-MNIST, which share the IDX format and their file names."""

import gzip
import math
import struct
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from imle.data.download import download
from imle.data.sources import data_root, first_existing, reading
from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
MIRRORS = {
    "MNIST": (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ),
    "FashionMNIST": ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
}
MD5S = {
    "MNIST": (
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "FashionMNIST": (
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
}


def mnist(root: str | Path | None = None, mirrors: Sequence[str] | None = None) -> Splits:
    """The first 50,000 training images train, and the last 10,000 validate."""
    return _read_set("MNIST", root, mirrors)


def fashion_mnist(root: str | Path | None = None, mirrors: Sequence[str] | None = None) -> Splits:
    """Split like MNIST."""
    return _read_set("FashionMNIST", root, mirrors)


def _read_set(name: str, root: str | Path | None, mirrors: Sequence[str] | None) -> Splits:
    folder, mirrors = data_root(root) / name / "raw", mirrors or MIRRORS[name]
    by_hand = f"Put {', '.join(f'{file}.gz' for file in FILES)} from {mirrors[0]} in {folder}"
    paths = [
        first_existing(*(place / f"{file}{ending}" for place in (folder, folder.parent) for ending in ("", ".gz")))
        or download(mirrors, md5, folder / f"{file}.gz", by_hand)
        for file, md5 in zip(FILES, MD5S[name], strict=True)
    ]
    train, test = _read_split(*paths[:2]), _read_split(*paths[2:])
    boundary = len(train) * 5 // 6
    return Splits(train.subset(slice(boundary)), train.subset(slice(boundary, None)), test, is_public=True)


def _read_split(images_path: Path, labels_path: Path) -> Split:
    images, labels = _read_idx(images_path, (28, 28)), _read_idx(labels_path, ())
    if len(images) != len(labels):
        raise UserError(f"{images_path} has {len(images)} images but {labels_path} has {len(labels)} labels")
    return Split(images[:, None], labels.long())


def _read_idx(path: Path, example_shape: tuple[int, ...]) -> Tensor:
    with reading(path), (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        rank = 1 + len(example_shape)
        magic, count, *shape = struct.unpack(f">{1 + rank}I", file.read(4 + 4 * rank))
        if magic != 0x800 + rank or tuple(shape) != example_shape or not 0 < count <= 10**6:
            raise ValueError("its header is not that of this IDX file")
        expected = count * math.prod(shape)
        content = bytearray(file.read(expected + 1))
        if len(content) != expected:
            raise ValueError(f"its header promises {expected:,} bytes")
        return torch.frombuffer(content, dtype=torch.uint8).view(count, *shape)
