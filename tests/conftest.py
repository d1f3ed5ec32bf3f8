import gc
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from scipy.io import savemat
from stand_in import standing_in

import imle.cli.train

CHECKOUT = Path(__file__).parents[1]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk through the libraries' millions of objects


def pytest_unconfigure():
    gc.unfreeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and item.get_closest_marker("real_gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _private_caches(tmp_path_factory):
    home = tmp_path_factory.mktemp("caches")
    with pytest.MonkeyPatch.context() as patch:
        # Models from Hugging Face stay in the user's cache, so that they are downloaded once.
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")))
        for name in "XDG_CACHE_HOME", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR":
            patch.setenv(name, str(home))
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The real one where there is one, and else a stand-in. A test may ask for others, "mps" too."""
    is_there = request.param == "cpu" or torch.get_device_module(request.param).is_available()
    with nullcontext() if is_there else standing_in(request.param):
        yield torch.device(request.param)


@pytest.fixture(scope="session")
def checkout():
    return CHECKOUT


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("IMLE_DATA"):
        pytest.skip("needs IMLE_DATA")
    return Path(os.environ["IMLE_DATA"])


@pytest.fixture(scope="session")
def command():
    """Runs a command's `main` in this process, as if from a shell."""

    def run(main, *arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["command", *map(str, arguments)])
            main()

    return run


@pytest.fixture(scope="session")
def train(command):
    """Trains briefly into `folder`. Later overrides win."""

    def run(folder, *overrides):
        place = "hydra.sweep.dir" if "-m" in overrides else "hydra.run.dir"
        brief = [
            "trainer.max_epochs=3",
            "estimator.steps=4",
            "evaluation.samples=200",
            "trainer.accelerator=cpu",
        ]
        if "data=table" in overrides and "model=mlp" not in overrides:
            brief = []
        named = {override.partition("=")[0] for override in overrides}
        defaults = [override for override in brief if override.partition("=")[0] not in named]
        command(imle.cli.train.main, *overrides, *defaults, f"{place}='{folder}'")
        return folder

    return run


@pytest.fixture(scope="session")
def digits_run(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "digits", "trainer.max_epochs=12")


@pytest.fixture(scope="session")
def conv_run(train, tmp_path_factory):
    small = (
        "model=conv20",
        "model.width=8",
        "model.depth=2",
        "estimator.pool_size=256",
        "estimator.matched=64",
    )
    return train(tmp_path_factory.mktemp("runs") / "conv", *small)


@pytest.fixture(scope="session")
def mixture_run(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "mixture", "data=mixture")


@pytest.fixture(scope="session")
def tiny_network(tmp_path_factory):
    """A vision model with random weights, in a folder as transformers saves it."""
    from transformers import ResNetConfig, ResNetModel

    folder = tmp_path_factory.mktemp("networks") / "tiny"
    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 32, "image_mean": 0.5, "image_std": 0.5}')
    return folder


@pytest.fixture
def tfd_file(tmp_path):
    """A file in TFD's format: 60 unlabelled images, then 50 that change roles between five folds."""
    images = np.random.default_rng(0).integers(256, size=(110, 48, 48), dtype=np.uint8)
    folds = np.zeros((110, 5), np.uint8)
    for fold in range(5):
        folds[60:, fold] = np.roll(np.repeat([1, 2, 3], [30, 10, 10]), 10 * fold)
    labels = np.full((110, 1), -1)
    savemat(tmp_path / "TFD_48x48.mat", {"images": images, "folds": folds, "labs_ex": labels, "labs_id": labels})
    return tmp_path / "TFD_48x48.mat"
