import numpy as np
import pytest
from scipy.io import loadmat, savemat

from imle.data import tfd
from imle.errors import UserError


@pytest.mark.parametrize("name", ["TFD_48x48.mat", "TFD_ranzato_48x48.mat"])
def test_unlabelled_images_train_and_five_folds_score(tfd_file, name):
    images = loadmat(tfd_file)["images"]
    splits = tfd(tfd_file.rename(tfd_file.with_name(name)).parent)
    assert np.array_equal(splits.train.values[:, 0], images[:60])
    assert len(splits.folds) == 5
    validation, test = splits.folds[1]
    assert np.array_equal(validation.values[:, 0], images[100:])
    assert np.array_equal(test.values[:, 0], images[60:70])


def test_without_the_file_it_says_where_to_put_it(tmp_path):
    with pytest.raises(UserError, match=f"{tmp_path}/TFD_48x48.mat is missing.*cannot be downloaded"):
        tfd(tmp_path)


def test_a_truncated_file_or_another_format_is_named(tfd_file):
    tfd_file.write_bytes(tfd_file.read_bytes()[:9000])
    with pytest.raises(UserError, match=r"TFD_48x48\.mat is truncated or corrupt"):
        tfd(path=tfd_file)
    savemat(tfd_file, {"images": np.zeros((3, 48, 48))})
    with pytest.raises(UserError, match="it has no folds"):
        tfd(path=tfd_file)
