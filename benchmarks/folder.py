"""Times `imle.data.folder` on 10,000 JPEG files beside a plain Pillow loop. They are crops of your photographs.

python benchmarks/folder.py PHOTOS [--count 10000]
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from measure import CPU, command_line, describe, measure, sized, verdict
from PIL import Image, ImageOps

from imle.data import folder

parser = command_line(__doc__)
parser.add_argument("photos", type=Path)
parser.add_argument("--count", type=int, default=sized(10_000, 20))
arguments = parser.parse_args()
photos = [Image.open(path).convert("RGB") for path in sorted(arguments.photos.rglob("*.jpg"))]


def plain(place):
    return np.stack([ImageOps.fit(Image.open(path).convert("RGB"), (64, 64)) for path in place.iterdir()])


with tempfile.TemporaryDirectory() as scratch:
    os.environ["XDG_CACHE_HOME"], place = scratch, Path(scratch, "photos")
    place.mkdir()
    for index in range(arguments.count):
        ImageOps.crop(photos[index % len(photos)], index // len(photos) % 16).save(place / f"{index}.jpg", quality=90)
    peer, first, later = (measure(lambda read=read: read(place), CPU, 0, 1).seconds for read in (plain, folder, folder))
print(f"{describe(CPU)}; {np.mean([photo.width * photo.height for photo in photos]) / 1e6:.2f} megapixels each")
print(
    f"Pillow loop {peer:.1f} s; first load {first:.1f} s, {peer / first:.1f}x ({verdict(peer >= 2 * first)});", end=" "
)
print(f"later {later:.2f} s ({verdict(later < 2)})")
