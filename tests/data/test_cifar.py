import hashlib
import io
import os
import pickle
import tarfile

import numpy as np
import pytest

from imle.data import cifar, cifar10
from imle.errors import UserError

IMAGES = np.random.default_rng(0).integers(256, size=(6, 4, 3072), dtype=np.uint8)
LABELS = np.arange(24, dtype=np.uint8).reshape(6, 4) % 10
BINARY = {
    f"cifar-10-batches-bin/{name}.bin": np.column_stack([labels, images]).tobytes()
    for name, images, labels in zip(cifar.BATCHES, IMAGES, LABELS, strict=True)
}


def pickled(dump):
    return {
        f"cifar-10-batches-py/{name}": dump(images, labels.tolist())
        for name, images, labels in zip(cifar.BATCHES, IMAGES, LABELS, strict=True)
    }


def as_python_2(images, labels):
    """The opcodes of the published batches, whose strings are bytes."""
    return (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x04M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T" + images.size.to_bytes(4, "little") + images.tobytes() + b"tbU\x06labels]("
        + b"".join(b"K" + bytes([label]) for label in labels) + b"eu."
    )  # fmt: skip


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(content)


def assert_read(splits):
    assert np.array_equal(splits.train.values, IMAGES.reshape(-1, 3, 32, 32)[:18])
    assert np.array_equal(splits.test.values.flatten(1), IMAGES[5])
    assert splits.validation.labels.tolist() == [8, 9]


LAYOUTS = {
    "binary": BINARY,
    "python 2": pickled(as_python_2),
    "protocol 2": pickled(lambda images, labels: pickle.dumps({b"data": images, b"labels": labels}, 2)),
    "protocol 5": pickled(lambda images, labels: pickle.dumps({"data": images, "labels": labels}, 5)),
    "archive": {"cifar-10-python.tar.gz": archive(pickled(as_python_2))},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_images(tmp_path, server, layout):
    write(tmp_path, LAYOUTS[layout])
    assert_read(cifar10(tmp_path, [server.url]))
    assert server.requests == []


def test_download(tmp_path, server, monkeypatch):
    server.files[cifar.ARCHIVE] = archive(BINARY)
    monkeypatch.setattr(cifar, "MD5", hashlib.md5(server.files[cifar.ARCHIVE]).hexdigest())
    for _ in range(2):
        assert_read(cifar10(tmp_path, [server.url]))
    assert server.requests == [cifar.ARCHIVE]


def test_a_pickle_cannot_run_code(tmp_path, server):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(tmp_path, pickled(lambda images, labels: pickle.dumps({"data": images, "labels": Intruder()})))
    with pytest.raises(UserError, match="only arrays are allowed"):
        cifar10(tmp_path, [server.url])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("layout", "keep"),
    [("binary", 5000), ("binary", 3073), ("binary", 0), ("python 2", 5000), ("archive", 5000)],
)
def test_a_truncated_file_is_named(tmp_path, server, layout, keep):
    name, content = list(LAYOUTS[layout].items())[-1]
    write(tmp_path, LAYOUTS[layout] | {name: content[:keep]})
    with pytest.raises(UserError, match=f"{name} is truncated"):
        cifar10(tmp_path, [server.url])


def test_a_missing_batch_is_named(tmp_path, server):
    write(tmp_path, dict(list(BINARY.items())[1:]))
    with pytest.raises(UserError, match=r"lacks data_batch_1\.bin"):
        cifar10(tmp_path, [server.url])


def test_real_cifar10(real_data, server):
    splits = cifar10(real_data, [server.url])
    assert [len(split) for split in (splits.train, splits.validation, splits.test)] == [45_000, 5000, 10_000]
    assert splits.train[:].mean((0, 2, 3)).tolist() == pytest.approx([0.4914, 0.4822, 0.4465], abs=2e-3)
