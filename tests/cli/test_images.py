import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import imle
import imle.cli.train
from imle.cli import evaluate, export, sample
from imle.metrics.evaluation import Evaluation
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
    run = train(tmp_path / "run", *SMALL, f"data.path={photos}", "condition=label", "tuning=none", *codes)
    command(sample.main, f"run={run}", "label=light,dark", "n=50", f"out={tmp_path}/s.npy")
    assert np.load(tmp_path / "s.npy").reshape(2, -1).mean(1) * 255 == pytest.approx([205, 45], abs=25)
    assert RunFolder(run).read_scores()["test/values/label_agreement"] > 0.9
    with pytest.raises(SystemExit, match="choose from dark, light"):
        command(sample.main, f"run={run}", "label=7", f"out={tmp_path}/t.npy")
    assert_exports(command, run, torch.tensor([0, 1, 1]))


def briefly(section, network):
    return (f"{section}.{setting}" for setting in (f"network={network}", "stages=2", "resolution=16", "remembered=100"))


def test_super_resolution_of_a_folder_shrinks_back_to_its_input(train, command, photos, tiny_network, tmp_path):
    features = briefly("estimator", tiny_network)
    run = train(tmp_path / "run", *SMALL, f"data.path={photos}", "condition=low_resolution", *features)
    command(sample.main, f"run={run}", f"condition={photos}", "n=2", f"out={tmp_path}/s.npy")
    assert np.load(tmp_path / "s.npy").reshape(2, -1).mean(1) * 255 == pytest.approx([45, 205], abs=5)
    small = 0.4 + 0.2 * torch.rand(3, 4, 4)
    samples = imle.load(run).sample(3, 0, small)
    torch.testing.assert_close(torch.nn.functional.avg_pool2d(samples, 4), small.expand(3, -1, -1, -1))
    assert samples.std(0).mean() > 1e-3
    assert_exports(command, run, torch.rand(3, 3, 4, 4))
    wider = imle.load(run)
    wider.inner.spread = 2
    assert wider.sample(3, 0, small).std(0).mean() > 1.3 * samples.std(0).mean()


def test_few_labelled_images_give_new_ones_of_each_label_by_default(train, photos, tiny_network, tmp_path):
    steps = "estimator.steps=30", "tuning.steps=30", "validations=1", *briefly("tuning", tiny_network)
    run = train(tmp_path / "run", *SMALL, f"data.path={photos}", "condition=label", *steps)
    means = [imle.load(run).sample(50, 0, label=name).mean() * 255 for name in ("light", "dark")]
    assert means == pytest.approx([205, 45], abs=40)
    assert sorted(path.name for path in (run / "checkpoints").glob("*.ckpt")) == [
        "best.ckpt",
        "last.ckpt",
        "untuned.ckpt",
    ]


def test_a_run_that_comes_to_copy_ends_on_weights_that_do_not(train, tmp_path):
    np.save(tmp_path / "a.npy", np.kron(np.random.default_rng(0).random((16, 4, 4)), np.ones((2, 2))))
    long = "trainer.max_epochs=60", "estimator.steps=8", "validations=3", "model=mlp", "optimizer.lr=3e-3"
    sizes = "estimator.pool_size=32", "model.latent_dim=2", "evaluation.samples=100", "refuse_copies=true"
    run = RunFolder(train(tmp_path / "run", "data=folder", f"data.path={tmp_path}/a.npy", *long, *sizes))
    assert run.read_scores()["test/near_copies"] <= 0.05
    examples = imle.data.folder(tmp_path / "a.npy").train[:]

    def nearest_copy(checkpoint):
        return imle.nearest(examples, imle.load(run.path, checkpoint).sample(500, 0))[0].median()

    kept = min(map(nearest_copy, ("last", "best")))
    run.checkpoint("refused/last").replace(run.checkpoint("last"))
    assert nearest_copy("last") < kept / 10


def test_a_start_that_copies_is_set_aside_and_the_run_still_resumes(
    train, command, photos, tiny_network, tmp_path, monkeypatch
):
    verdicts = iter(
        [0.0, 1.0, 0.0]
    )  # of the last weights, which are also the best, then the untuned, then the new last
    monkeypatch.setattr(Evaluation, "copying", lambda *_: {"near_copies": next(verdicts, 0.0)})
    steps = "tuning.steps=2", "validations=1", "trainer.max_epochs=2", *briefly("tuning", tiny_network)
    run = RunFolder(train(tmp_path / "run", *SMALL, f"data.path={photos}", *steps))
    assert not run.checkpoint("untuned").exists()
    assert run.checkpoint("refused/untuned").exists()
    command(imle.cli.train.main, f"resume={run.path}", "trainer.max_epochs=3")
    assert run.read_scores()["epochs"] == 3


def test_a_model_is_not_scored_in_the_features_that_it_trained_on(train, command, photos, tiny_network, tmp_path):
    perceptual = "distance=perceptual", f"distance.network={tiny_network}"
    run = train(
        tmp_path / "run", *SMALL, f"data.path={photos}", "model=residual", "estimator.pool_size=50", *perceptual
    )
    with pytest.raises(SystemExit, match="cannot be scored in them too"):
        command(evaluate.main, f"run={run}", f"features={tiny_network}")
