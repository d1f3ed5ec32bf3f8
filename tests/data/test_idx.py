import gzip
import hashlib
import struct

import numpy as np
import pytest
import torch

from imle.data import fashion_mnist, idx, mnist
from imle.errors import UserError

RNG = np.random.default_rng(0)
ARRAYS = [
    RNG.integers(10 if len(shape) == 1 else 256, size=shape, dtype=np.uint8)
    for shape in [(12, 28, 28), (12,), (5, 28, 28), (5,)]
]
RAW = {
    name: struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
    for name, array in zip(idx.FILES, ARRAYS, strict=True)
}
ZIPPED = {f"{name}.gz": gzip.compress(content) for name, content in RAW.items()}


def write(folder, files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def assert_read(splits):
    assert torch.equal(splits.train[:], torch.tensor(ARRAYS[0][:10, None]) / 255)
    assert splits.validation.labels.tolist() == ARRAYS[1][10:].tolist()
    assert np.array_equal(splits.test.values[:, 0], ARRAYS[2])


@pytest.fixture
def mirror(server, monkeypatch):
    server.files |= ZIPPED
    monkeypatch.setitem(idx.MD5S, "MNIST", [hashlib.md5(content).hexdigest() for content in ZIPPED.values()])
    return server


@pytest.mark.parametrize("files", [RAW, ZIPPED])
@pytest.mark.parametrize(
    ("read", "place"), [(mnist, "MNIST/raw"), (mnist, "MNIST"), (fashion_mnist, "FashionMNIST/raw")]
)
def test_files_are_used_in_place(tmp_path, server, files, read, place):
    write(tmp_path / place, files)
    before = sorted(tmp_path.rglob("*"))
    assert_read(read(tmp_path, [server.url]))
    assert sorted(tmp_path.rglob("*")) == before
    assert server.requests == []


def test_the_root_defaults_to_imle_data(tmp_path, server, monkeypatch):
    write(tmp_path / "MNIST/raw", RAW)
    monkeypatch.setenv("IMLE_DATA", str(tmp_path))
    assert_read(mnist(mirrors=[server.url]))


def test_missing_files_are_downloaded_once_from_a_mirror_that_has_them(tmp_path, mirror, capsys):
    for _ in range(2):
        assert_read(mnist(tmp_path, [mirror.url + "gone/", mirror.url]))
    assert [name for name in mirror.requests if "gone" not in name] == list(ZIPPED)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("fault", ["interrupted", "tampered", "absent"])
def test_a_failed_download_leaves_no_data_and_says_what_to_put_where(tmp_path, mirror, fault):
    first = next(iter(ZIPPED))
    if fault == "interrupted":
        mirror.cut.add(first)
    elif fault == "tampered":
        mirror.files[first] = gzip.compress(RAW[idx.FILES[2]])
    else:
        mirror.files.clear()
    with pytest.raises(UserError) as raised:
        mnist(tmp_path, [mirror.url])
    assert all(part in str(raised.value) for part in [*ZIPPED, str(tmp_path / "MNIST" / "raw")])
    assert ("checksum" in str(raised.value)) == (fault == "tampered")
    assert not any(tmp_path.rglob("*.gz"))


@pytest.mark.parametrize("files", [RAW, ZIPPED])
@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b"<html>Not found</html>"])
def test_a_damaged_file_is_named(tmp_path, server, files, damage):
    name = list(files)[2]
    write(tmp_path / "MNIST/raw", files | {name: damage(files[name])})
    with pytest.raises(UserError, match=f"{name} is truncated or corrupt"):
        mnist(tmp_path, [server.url])


def test_real_mnist(real_data, server):
    splits = mnist(real_data, [server.url])
    assert [len(split) for split in (splits.train, splits.validation, splits.test)] == [
        50_000,
        10_000,
        10_000,
    ]
    assert splits.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert splits.train[:].mean() == pytest.approx(0.131, abs=1e-3)
