"""The Toronto Face Database, from the user's own copy."""

from pathlib import Path

import numpy as np
import torch

from imle.data.sources import data_root, first_existing, reading
from imle.data.split import Split
from imle.data.splits import Splits
from imle.errors import UserError

FILES = ("TFD_48x48.mat", "TFD_ranzato_48x48.mat")
_UNLABELLED, _VALIDATION, _TEST = 0, 2, 3


def tfd(root: str | Path | None = None, path: str | Path | None = None) -> Splits:
    """Trains on the images that are unlabelled in every fold. The first fold serves during training."""
    from scipy.io import loadmat

    folder = data_root(root)
    places = [place / name for place in (folder, folder / "TFD") for name in FILES]
    if path:
        places = [Path(path).expanduser()]
    if not (found := first_existing(*places)):
        raise UserError(
            f"{places[0]} is missing. The Toronto Face Database cannot be downloaded: its makers hand it out "
            "on request. Put your copy there, or name it with data.path."
        )
    with reading(found):
        content = loadmat(found, variable_names=["images", "folds"])
        if missing := {"images", "folds"} - content.keys():
            raise ValueError(f"it has no {' and no '.join(sorted(missing))}")
        images, roles = content["images"], content["folds"]
        if images.shape[1:] != (48, 48) or roles.shape != (len(images), 5):
            raise ValueError(f"images are {images.shape} and folds {roles.shape}, not (n, 48, 48) and (n, 5)")
        if not 0 <= images.min() <= images.max() <= 255 or images.max() <= 1:
            raise ValueError("its pixels do not run from 0 to 255")
        unlabelled = (roles == _UNLABELLED).all(1)
        if not (unlabelled.any() and (roles == _VALIDATION).any(0).all() and (roles == _TEST).any(0).all()):
            raise ValueError("it lacks unlabelled images, or a fold lacks validation or test images")
    pixels = np.ascontiguousarray(images if images.dtype == np.uint8 else images.round(), dtype=np.uint8)

    def where(chosen: np.ndarray) -> Split:
        return Split(torch.from_numpy(pixels[chosen])[:, None])

    folds = [(where(role == _VALIDATION), where(role == _TEST)) for role in roles.T]
    return Splits(where(unlabelled), *folds[0], folds=folds)
