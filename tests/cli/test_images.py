import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import imle
from imle.cli import evaluate, export, sample
from imle.runs.folder import RunFolder

SMALL = "data=folder", "data.size=16", "model.width=16", "evaluation.samples=20"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Dark and light noise, under a name that Hydra's grammar would trip over."""
    folder, rng = tmp_path_factory.mktemp("photos") / "Été (2) [a=b], l'an", np.random.default_rng(0)
    for name, base in ("dark", 20), ("light", 180):
        (folder / name).mkdir(parents=True)
        for index in range(15):
            Image.fromarray(rng.integers(base, base + 50, (20, 30, 3), np.uint8)).save(folder / name / f"{index}.PNG")
    return folder


def assert_exports(command, run, conditions):
    command(export.main, f"run={run}", f"out={run}/m.onnx")
    model = imle.load(run)
    latents = torch.randn(len(conditions), model.latent_dim)
    given = {"latents": latents.numpy(), "conditions": conditions.numpy()}
    (exported,) = onnxruntime.InferenceSession(run / "m.onnx").run(None, given)
    torch.testing.assert_close(torch.tensor(exported), model.decode(latents, conditions), atol=1e-3, rtol=0)


def test_a_labelled_folder_trains_in_a_code_space_as_one_model(train, command, photos, tmp_path):
    codes = "codes=learned", "codes.steps=25", "codes.encoder_width=8", "trainer.max_epochs=6", "estimator.steps=20"
    run = train(tmp_path / "run", *SMALL, f"data.path={photos}", "condition=label", *codes)
    command(sample.main, f"run={run}", "label=light,dark", "n=50", f"out={tmp_path}/s.npy")
    assert np.load(tmp_path / "s.npy").reshape(2, -1).mean(1) * 255 == pytest.approx([205, 45], abs=25)
    assert RunFolder(run).read_scores()["test/values/label_agreement"] > 0.9
    with pytest.raises(SystemExit, match="choose from dark, light"):
        command(sample.main, f"run={run}", "label=7", f"out={tmp_path}/t.npy")
    assert_exports(command, run, torch.tensor([0, 1, 1]))


def test_super_resolution_of_a_folder(train, command, photos, tmp_path):
    run = train(tmp_path / "run", *SMALL, f"data.path={photos}", "condition=low_resolution", "estimator.steps=25")
    command(sample.main, f"run={run}", f"condition={photos}", "n=2", f"out={tmp_path}/s.npy")
    assert np.load(tmp_path / "s.npy").reshape(2, -1).mean(1) * 255 == pytest.approx([45, 205], abs=25)
    assert_exports(command, run, torch.rand(3, 3, 4, 4))


def test_a_model_is_not_scored_in_the_features_that_it_trained_on(train, command, photos, tiny_network, tmp_path):
    perceptual = "distance=perceptual", f"distance.network={tiny_network}"
    run = train(
        tmp_path / "run", *SMALL, f"data.path={photos}", "model=residual", "estimator.pool_size=50", *perceptual
    )
    with pytest.raises(SystemExit, match="cannot be scored in them too"):
        command(evaluate.main, f"run={run}", f"features={tiny_network}")
