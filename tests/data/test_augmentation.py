import lightning
import pytest
import torch

import imle
from imle.data import Augmentation
from imle.errors import UserError
from imle.models import ResidualGenerator
from imle.models.sampling import seeded


def test_views_are_mirrored_half_the_time_and_crops_stay_inside():
    ramps = torch.linspace(0, 1, 64).expand(400, 1, 64, 64)
    flips, crops = Augmentation(), Augmentation(flips=False, crops=0.5)
    mirrored = flips(ramps, flips.draw(400, seeded(0)))
    is_mirrored = (mirrored == ramps.flip(3)).flatten(1).all(1)
    assert is_mirrored.float().mean() == pytest.approx(0.5, abs=0.08)
    assert torch.equal(mirrored[~is_mirrored], ramps[~is_mirrored])
    rows = crops(ramps, crops.draw(400, seeded(0)))[:, 0, 0]
    spans = rows[:, -1] - rows[:, 0]
    assert (rows[:, 1:-1].diff() > 0).all()
    assert (spans.min(), spans.max()) == pytest.approx((0.5, 1), abs=0.02)


def test_a_round_sees_one_view_of_an_image_and_its_condition_and_the_next_another():
    images, seen = torch.rand(6, 1, 8, 8), []

    class Watch(lightning.Callback):
        def on_train_batch_end(self, trainer, estimator, *step):
            seen.append(torch.stack(estimator.take(torch.arange(6))))

    data = imle.DataModule(images, conditions=images, augmentation=Augmentation(crops=0.7))
    estimator = imle.IMLE(ResidualGenerator(data.shape, 2, 8, condition=data.condition), steps=2, candidates=2)
    lightning.Trainer(max_epochs=2, callbacks=Watch(), barebones=True).fit(estimator, data)
    assert torch.equal(*seen[0])
    assert torch.equal(seen[0], seen[1])
    assert not torch.equal(seen[1], seen[2])


@pytest.mark.parametrize(("shape", "given"), [((3,), None), ((1, 8, 8), (2,)), ((1, 8, 8), (1, 4, 4))])
def test_what_cannot_be_cropped_is_refused(shape, given):
    conditions = given and torch.rand(9, *given)
    with pytest.raises(UserError, match="crops"):
        imle.DataModule(torch.rand(9, *shape), conditions=conditions, augmentation=Augmentation(crops=0.8))
