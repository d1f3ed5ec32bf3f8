import pytest
import torch
import transformers

from imle.data import digits, gaussian_grid
from imle.errors import UserError
from imle.metrics import classifier
from imle.metrics.evaluation import Evaluation
from imle.metrics.features import load_features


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
