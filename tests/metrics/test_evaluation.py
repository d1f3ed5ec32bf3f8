from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from scipy.linalg import sqrtm

from imle.data import digits, gaussian_grid
from imle.data.split import Split
from imle.errors import UserError
from imle.metrics import classifier, published, remembered
from imle.metrics.evaluation import Evaluation
from imle.metrics.features import load_features
from imle.models import MLP
from imle.runs.sampler import DataSampler


def test_classifier_features_separate_the_classes_and_are_trained_once(tmp_path, monkeypatch):
    monkeypatch.setattr(classifier, "cache_folder", lambda: tmp_path)
    splits, state = digits(), torch.get_rng_state()
    features = load_features("auto", splits.train)
    neighbour = torch.cdist(features(splits.test[:]), features(splits.train[:])).argmin(1)
    assert torch.equal(state, torch.get_rng_state())
    assert (splits.train.labels[neighbour] == splits.test.labels).float().mean() > 0.95

    fits = []
    monkeypatch.setattr(classifier, "_fit", lambda *arguments: fits.append(arguments))
    assert torch.equal(load_features("classifier", splits.train)(splits.test[:]), features(splits.test[:]))
    assert not fits
    load_features("classifier", splits.validation)(splits.test[:])
    assert len(fits) == 1


def test_real_datas_scores_are_kept_for_the_same_data_and_settings_only(tmp_path, monkeypatch):
    splits = digits()
    samples, other = splits.validation[:], replace(splits, train=splits.train.subset(slice(1, None)))
    cases = [(splits, "test", 40), (splits, "validation", 40), (splits, "test", 20), (other, "test", 40)]

    def scores():
        return [Evaluation(data, split=split, features="values")(samples[:count]) for data, split, count in cases]

    fresh = scores()
    monkeypatch.setattr(remembered, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr("imle.metrics.evaluation._WORTH_KEEPING", 0)
    assert scores() == fresh
    damaged, *kept = sorted(tmp_path.glob("scores/*"))
    damaged.write_text("{")
    written = [path.stat().st_ino for path in kept]
    assert scores() == fresh
    assert [path.stat().st_ino for path in kept] == written != []


def test_each_score_has_its_real_twin_and_tells_blur_and_copies_from_real_data():
    splits, state = digits(), torch.get_rng_state()
    evaluate = Evaluation(splits)
    unseen, copies = evaluate(splits.validation[:]), evaluate(splits.train[:300])
    blurred = evaluate(0.5 * splits.validation[:] + 0.5 * splits.train[:].mean(0))
    assert torch.equal(state, torch.get_rng_state())
    names = {name.removeprefix("test/") for name in unseen if name.startswith("test/")}
    assert names == {name.removeprefix("real/") for name in unseen if name.startswith("real/")}
    assert unseen["test/classifier/recall"] == pytest.approx(unseen["real/classifier/recall"], abs=0.1)
    assert blurred["test/classifier/frechet"] > 5 * unseen["test/classifier/frechet"]
    assert unseen["test/copying"] < 0.6 < 0.99 < copies["test/copying"]


def test_data_without_labels_use_their_own_values():
    splits = gaussian_grid(size=400)
    assert Evaluation(splits, split="validation")(splits.test[:])["validation/values/precision"] > 0.8
    with pytest.raises(UserError, match="features=values"):
        Evaluation(splits, features="classifier")


def test_a_pretrained_network_from_a_folder(tmp_path):
    model = transformers.ResNetModel(transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])).eval()
    model.save_pretrained(tmp_path / "tiny")
    (tmp_path / "tiny/preprocessor_config.json").write_text(
        '{"size": 8, "image_mean": [0, 0.5, 1], "image_std": [2, 2, 2]}'
    )
    train = digits().train
    features = load_features(str(tmp_path / "tiny"), train)
    expected = model((train[:5] - torch.tensor([0, 0.5, 1]).view(3, 1, 1)) / 2).pooler_output.flatten(1)
    assert features.name == "tiny"
    torch.testing.assert_close(features(train[:5]), expected)


def test_a_folder_of_pickled_weights_is_refused(tmp_path):
    transformers.ResNetConfig().save_pretrained(tmp_path)
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="safetensors"):
        load_features(str(tmp_path), digits().train)


def saved(model, folder):
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 16, "image_mean": 0.5, "image_std": 0.5}')
    return str(folder)


TRANSFORMER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = TRANSFORMER | {"image_size": 16, "patch_size": 8}


@pytest.mark.parametrize("resolution", [None, 24])
@pytest.mark.parametrize("kind", ["CLIP", "ViT"])
def test_a_vision_transformer_takes_any_resolution(tmp_path, kind, resolution):
    config = {"text_config": TRANSFORMER, "vision_config": VISION} if kind == "CLIP" else VISION
    model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**config)).eval()
    images = torch.rand(3, 3, resolution or 16, resolution or 16)
    features = load_features(saved(model, tmp_path), Split(images), resolution)
    expected = getattr(model, "vision_model", model)(2 * images - 1, interpolate_pos_encoding=True).pooler_output
    torch.testing.assert_close(features(images), expected)


def test_a_network_that_takes_no_images_is_refused_before_training(tmp_path):
    with pytest.raises(UserError, match="cannot take these images"):
        load_features(saved(transformers.BertModel(transformers.BertConfig(**TRANSFORMER)), tmp_path), digits().train)


@pytest.mark.parametrize("size", [(32, 32), (28, 40), (300, 260)])
def test_dinov2_sees_images_as_pillow_resizes_them(size):
    pixels = torch.randint(256, (*size, 3), dtype=torch.uint8)
    # Across and then down, as before Pillow 13, which may choose the other order.
    across = Image.fromarray(pixels.numpy()).resize((224, size[0]), Image.Resampling.BICUBIC)
    expected = torch.from_numpy(np.array(across.resize((224, 224), Image.Resampling.BICUBIC)))
    errors = 255 * published.resize_as_pillow(pixels.permute(2, 0, 1)[None] / 255, 224)[0].permute(1, 2, 0) - expected
    assert errors.abs().max() < 1.01
    assert errors.abs().mean() < 0.002


def test_a_published_score_takes_every_sample_and_the_whole_training_set(monkeypatch):
    def frechet(first, second):
        first, second = (pool(images).flatten(1).double().numpy() for images in (first, second))
        a, b = np.cov(first.T), np.cov(second.T)
        return np.square(first.mean(0) - second.mean(0)).sum() + np.trace(a + b - 2 * sqrtm(a @ b).real)

    pool, splits, sampler = torch.nn.AvgPool2d(4), digits(), DataSampler(MLP((1, 8, 8), 4, 8))
    monkeypatch.setattr("imle.metrics.features.published_network", lambda _: pool)
    monkeypatch.setattr("imle.metrics.evaluation._MOST_VALUES", 64 * 50)
    scores = Evaluation(splits, 3000, features="inception").score_model(sampler)
    reference = torch.cat([splits.train[:], splits.validation[:]])
    assert scores["test/inception/fid_samples"] == 3000
    assert scores["test/inception/fid"] == pytest.approx(frechet(sampler.sample(3000, 0), reference), rel=1e-5)
    assert scores["real/inception/fid"] == pytest.approx(frechet(splits.test[:], reference), rel=1e-4)
