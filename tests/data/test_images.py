import os

import numpy as np
import pytest
import torch
from PIL import Image

import imle.data.image_cache
from imle.data import folder
from imle.data.pictures import read_picture
from imle.errors import UserError

# Four quadrants, so that any turn or flip shows.
UPRIGHT = np.array([[[250, 20, 20], [20, 250, 20]], [[20, 20, 250], [128, 128, 128]]], np.uint8)
PICTURE = Image.fromarray(UPRIGHT.repeat(32, 0).repeat(32, 1))


def quadrants(path):
    return read_picture(path, (3, 16, 16))[:, 4::8, 4::8].transpose(1, 2, 0).astype(int)


def fill(place, count, start=0):
    place.mkdir(parents=True, exist_ok=True)
    for shade in range(start, start + count):
        Image.new("L", (20 + shade, 30), shade).save(place / f"{shade}.png")
    return place


def shades(*splits):
    return sorted(shade for split in splits for shade in split.values[:, 0, 0, 0].tolist())


@pytest.mark.parametrize(
    ("mode", "name"), [("RGB", "a.JPG"), ("CMYK", "a.jpeg"), ("P", "a.png"), ("RGBA", "a.webp"), ("RGB", "a.tif")]
)
def test_colours_arrive_as_they_look(tmp_path, mode, name):
    (PICTURE.quantize(4) if mode == "P" else PICTURE.convert(mode)).save(tmp_path / name, quality=95)
    assert np.abs(quadrants(tmp_path / name) - UPRIGHT).max() <= 6


def test_sixteen_bits_and_transparency(tmp_path):
    Image.fromarray(np.full((9, 9), 257 * 100, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (9, 9), (0, 0, 0, 51)).save(tmp_path / "faint.png")
    assert [np.unique(quadrants(tmp_path / name)).tolist() for name in ("deep.png", "faint.png")] == [[100], [204]]


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(("orientation", "stored"), [(3, "ROTATE_180"), (6, "ROTATE_90"), (5, "TRANSPOSE")])
def test_exif_rotation(tmp_path, ending, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PICTURE.resize((96, 64), 0).transpose(Image.Transpose[stored]).save(tmp_path / f"a.{ending}", exif=exif, quality=95)
    assert np.abs(quadrants(tmp_path / f"a.{ending}") - UPRIGHT).max() <= 6


def test_every_image_is_in_one_split_and_sub_folders_are_labels(tmp_path):
    fill(tmp_path / "cats/old", 20), fill(tmp_path / "dogs", 20, 100), fill(tmp_path / ".hidden", 3, 200)
    (tmp_path / "cats/notes.txt").write_text("stray")
    (tmp_path / "dogs/._1.png").write_text("stray")
    splits = folder(tmp_path, 8)
    assert shades(splits.train, splits.validation, splits.test) == [*range(20), *range(100, 120)]
    assert (len(splits.validation) >= 4, splits.shape, splits.label_names) == (True, (3, 8, 8), ("cats", "dogs"))
    assert torch.equal(splits.train.labels, (splits.train.values[:, 0, 0, 0] >= 100).long())


def test_a_folders_own_splits_are_kept(tmp_path):
    fill(tmp_path / "Train", 12), fill(tmp_path / "test", 5, 100)
    splits = folder(tmp_path, 8)
    assert (shades(splits.train, splits.validation), shades(splits.test)) == ([*range(12)], [*range(100, 105)])


def test_the_cache_decodes_only_what_has_changed(tmp_path, monkeypatch):
    folder(fill(tmp_path, 15), 8)
    decoded = []
    monkeypatch.setattr(imle.data.image_cache, "read_picture", lambda *a: decoded.append(a[0]) or read_picture(*a))
    folder(tmp_path, 8)
    assert not decoded
    before = (tmp_path / "3.png").stat()
    Image.new("L", (23, 30), 99).save(tmp_path / "3.png")
    os.utime(tmp_path / "3.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    (tmp_path / "4.png").unlink()
    splits = folder(tmp_path, 8)
    assert decoded == [f"{tmp_path}/3.png"]
    assert shades(splits.train, splits.validation, splits.test) == [0, 1, 2, *range(5, 15), 99]


def test_bad_folders_and_files_are_named(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=f"{tmp_path} holds no images"):
        folder(tmp_path)
    PICTURE.save(fill(tmp_path, 14) / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-200])
    with pytest.raises(UserError, match=r"cut\.jpg is truncated.*data\.broken=skip"):
        folder(tmp_path)
    assert len(folder(tmp_path, broken="skip").train) == 6
    monkeypatch.setattr("imle.data.pictures.MOST_PIXELS", 980)
    with pytest.raises(UserError, match=r"13\.png has 33 x 30 pixels, and the limit is 980"):
        folder(tmp_path, 8)


@pytest.mark.parametrize("form", [lambda a: a, lambda a: a / 255, lambda a: a.transpose(0, 3, 1, 2) / 127.5 - 1])
def test_arrays_in_any_layout_and_range(tmp_path, form):
    images = np.random.default_rng(0).integers(256, size=(30, 6, 7, 3), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", x_train=form(images[:20]), x_test=form(images[20:]))
    assert np.array_equal(folder(tmp_path / "a.npz").test.values.permute(0, 2, 3, 1), images[20:])


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(UserError, match=r"a\.npy"):
        folder(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [("float32", 0, 255), ("int32", 0, 255), ("uint16", 0, 255), ("uint16", 0, 4095), ("float32", -1000, 3000)],
)
@pytest.mark.parametrize("form", ["files", "array"])
def test_black_and_white_come_from_the_whole_set(tmp_path, caplog, form, dtype, black, white):
    expected = np.linspace(0, 255, 18).round()  # the darkest image alone would suggest another range
    images = (black + expected / 255 * (white - black)).round().astype(dtype)[:, None, None].repeat(8, 1).repeat(8, 2)
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.tif")
    np.savez(tmp_path / "a.npz", x_train=images[4:], x_test=images[:4])
    for _ in range(2):  # the second time from the cache
        splits = folder(tmp_path if form == "files" else tmp_path / "a.npz", 8)
        assert shades(splits.train, splits.validation, splits.test) == expected.tolist()
    assert caplog.text.count(f"{black} is taken as black and {white} as white") == 2


def test_a_set_of_one_flat_colour_is_refused(tmp_path):
    for index in range(12):
        Image.new("RGB", (9, 9), "teal").save(tmp_path / f"{index}.png")
    with pytest.raises(UserError, match="all one flat colour"):
        folder(tmp_path)


@pytest.mark.parametrize("form", ["files", "array"])
def test_more_images_move_none_between_the_splits(tmp_path, form):
    def read(count):
        np.save(tmp_path / "a.npy", np.arange(count, dtype=np.uint8)[:, None, None].repeat(4, 1).repeat(4, 2))
        splits = folder(fill(tmp_path, count) if form == "files" else tmp_path / "a.npy", 4)
        return [set(shades(part)) for part in (splits.train, splits.validation, splits.test)]

    assert all(old < new for old, new in zip(read(150), read(250), strict=True))


def test_the_figures_of_a_run_are_not_among_the_images(tmp_path):
    fill(tmp_path, 14), fill(tmp_path / "runs/a/figures", 3, 100), (tmp_path / "runs/a/checkpoints").mkdir()
    (tmp_path / "runs/a/config.yaml").touch()
    splits = folder(tmp_path, 8)
    assert shades(splits.train, splits.validation, splits.test) == [*range(14)]
