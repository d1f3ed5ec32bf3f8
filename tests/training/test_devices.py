"""Training on CUDA and MPS: on the real device where there is one, and else on the stand-in."""

from contextlib import contextmanager
from functools import partial

import lightning
import pytest
import torch
from torch import nn

import imle
from imle.data.split import Split
from imle.errors import UserError
from imle.hardware import choose_device
from imle.methods.autoencoder import Autoencoder
from imle.methods.pool import Pool
from imle.models import MLP, ConvGenerator, ResidualGenerator
from imle.models.sampling import ACTIVATION_VALUES
from imle.objectives import Loss, Perceptual
from imle.runs.folder import RunFolder
from imle.training.feed import Feed
from imle.training.trainer import make_trainer

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
on_cuda = pytest.mark.parametrize("device", [CUDA], indirect=True)
on_each_gpu = pytest.mark.parametrize("device", [CUDA, "mps"], indirect=True)
IMAGES = torch.randint(256, (200, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def fit(estimator, data, device, *callbacks, epochs=2, resume=None, **settings):
    settings = {"accelerator": device.type, "devices": 1, "max_epochs": epochs} | settings
    trainer = make_trainer(settings, True, callbacks)
    trainer.fit(estimator, data, ckpt_path=resume)
    return trainer


@pytest.fixture
def table_file(tmp_path):
    rows = [f"{x:.3f},{'ab'[int(x > 0)]},{2 * x + y:.3f}" for x, y in torch.randn(120, 2).tolist()]
    (tmp_path / "t.csv").write_text("\n".join(["x,kind,y", *rows]))
    return tmp_path / "t.csv"


@on_each_gpu
@pytest.mark.parametrize(
    "overrides",
    [
        "data=mixture",
        "model=conv_small model.width=8 estimator.average=0.9 rematching=adaptive rejection=near",
        "condition=label estimator.strays=true",
        "condition=low_resolution estimator.candidates=2 estimator.matched=64",
        "model=residual model.width=8 codes=learned codes.steps=2",
        "estimator=gan",
        "estimator=mmd estimator.batch_size=32",
        "data=table model=mlp",
        "data=table model=mlp data.target=y",
    ],
)
@pytest.mark.slow
def test_a_run_on_a_gpu_says_so_and_opens_on_a_cpu(train, tmp_path, table_file, device, overrides, capsys):
    brief = "trainer.max_epochs=2", "estimator.steps=2", "evaluation.samples=40", "evaluation.features=values"
    source = [f"data.path={table_file}"] * ("table" in overrides)
    settings = f"trainer.accelerator={device}", *brief, *source, *overrides.split()
    if source and device.type == "mps":
        with pytest.raises(SystemExit, match="need float64"):
            train(tmp_path / "run", *settings)
        return
    run = train(tmp_path / "run", *settings)
    stored = RunFolder(run).read_config()["resolved"]
    assert stored["device"] == f"{device}:0"
    assert f"Training on {device}:0 ({stored['name']}) in {stored['precision']}." in capsys.readouterr().out
    here, there = (imle.load(run, device=place) for place in ("cpu", device))
    assert there.device.type == device.type
    given = torch.rand(here.condition.shape) if here.has_own_conditions else None
    torch.testing.assert_close(there.sample(9, 0, given), here.sample(9, 0, given), atol=1e-2, rtol=0, equal_nan=True)


@on_cuda
def test_a_numbered_gpu_is_the_one_that_trains(device):
    last = torch.cuda.device_count() - 1
    trainer = make_trainer({"accelerator": f"cuda:{last}", "devices": 1}, False, [])
    assert trainer.strategy.root_device == torch.device("cuda", last)
    with pytest.raises(UserError, match=f"there is no device cuda:{last + 1}"):
        choose_device(f"cuda:{last + 1}")
    with pytest.raises(UserError, match="is one device"):
        make_trainer({"accelerator": "cuda:0", "devices": 2}, False, [])


@pytest.mark.parametrize(("build", "cause"), [(None, "built without CUDA"), ("13.0", "driver for CUDA 13.0")])
def test_a_gpu_that_torch_cannot_use_is_named(monkeypatch, caplog, build, cause):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", build)
    assert choose_device("auto").type == "cpu"
    assert cause in caplog.text
    with pytest.raises(UserError, match=cause):
        choose_device("cuda")


class NoWaiting(lightning.Callback):
    """Makes any wait an error, but in a round's first step, which allocates, and its last, whose loss is read."""

    guarded = 0

    def on_train_batch_start(self, trainer, estimator, batch, index):
        is_guarded = 0 < index < estimator.round.batches - 1
        torch.cuda.set_sync_debug_mode("error" if is_guarded else "default")
        self.guarded += is_guarded

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")


def convolutional():
    return ConvGenerator((3, 8, 8), 16, width=8, depth=1)


@on_cuda
@pytest.mark.parametrize(
    "name",
    [
        *("imle", "perceptual", "features", "mmd", "gan", "autoencoder"),
        "too large",
        "dataset",
        "labels",
        "table",
        "target",
    ],
)
def test_no_step_waits_for_the_host(device, name, tiny_network, table_file, monkeypatch):
    sizes, data, guard = {"steps": 4, "batch_size": 8, "average": 0.9}, imle.DataModule(IMAGES), NoWaiting()
    if name in ("table", "target"):
        monkeypatch.setattr(
            "imle.tabular.fitting.make_trainer", lambda settings, *_: make_trainer(settings, False, [guard])
        )
        frame = pytest.importorskip("pandas").read_csv(table_file)
        settings = {"accelerator": "cuda", "max_epochs": 1}
        imle.Synthesizer(**settings).fit(frame) if name == "table" else imle.Predictor(**settings).fit(
            frame[["x", "kind"]], frame["y"]
        )
    else:
        if name == "too large":
            monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (0, IMAGES.nbytes))
        if name == "dataset":
            data = imle.DataModule(torch.utils.data.TensorDataset(IMAGES))
        if name == "labels":
            data = imle.DataModule(IMAGES, conditions=torch.arange(200) % 3)
        model = MLP(data.shape, 8, 16, condition=data.condition) if name == "labels" else convolutional()
        kind = {"mmd": imle.MMD, "gan": imle.GAN, "autoencoder": Autoencoder}.get(name)
        if name == "features":
            kind = partial(imle.FeatureMatching, network=str(tiny_network), stages=2, resolution=16, remembered=50)
            data = imle.DataModule(IMAGES, augmentation=imle.data.Augmentation(crops=0.8))
        distance = Perceptual(str(tiny_network)) if name == "perceptual" else None
        fit(kind(model, **sizes) if kind else imle.IMLE(model, 64, 32, distance=distance, **sizes), data, device, guard)
    assert guard.guarded


@on_cuda
@pytest.mark.parametrize("conditions", [None, torch.rand(200, 2)], ids=["pool", "candidates"])
def test_no_piece_of_the_pool_waits_for_the_host(device, conditions, monkeypatch):
    drawing, points, pieces = Pool.drawing, Pool.points, []

    @contextmanager
    def guarded(pool):
        with drawing(pool):
            torch.cuda.set_sync_debug_mode("error")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Pool, "drawing", guarded)
    monkeypatch.setattr(Pool, "points", lambda *arguments: pieces.append(1) or points(*arguments))
    monkeypatch.setitem(ACTIVATION_VALUES, "cuda", 1)
    data = imle.DataModule(IMAGES, conditions=conditions)
    model = MLP(data.shape, 8, 16, condition=data.condition)
    fit(imle.IMLE(model, pool_size=256, matched=64, steps=1, candidates=4), data, device, epochs=1)
    assert len(pieces) == 8


@on_cuda
@pytest.mark.parametrize("share", [8, 1, 0.01], ids=["all fit", "a round fits", "none fit"])
def test_examples_arrive_whatever_room_there_is(device, share, monkeypatch):
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (0, share * IMAGES.nbytes))
    monkeypatch.setattr("imle.training.feed._PIECE_BYTES", 2000)
    examples, rows = Split(IMAGES, conditions=torch.randn(200, 2).double()), torch.randint(200, [40])
    feed = Feed(examples, device)
    feed.hold(rows.to(device), seed=0)
    taken = feed.take(rows[5:].to(device), with_conditions=True)
    assert feed.examples.values.is_cpu == (share < 8)
    assert all(part.is_cuda for part in taken)
    torch.testing.assert_close([part.cpu() for part in taken], [examples[rows[5:]], examples.given(rows[5:])])


@on_each_gpu
def test_dropout_goes_on_after_a_resume_as_it_would_have(device, tmp_path):
    class Save(lightning.Callback):
        def on_train_epoch_start(self, trainer, estimator):
            if trainer.current_epoch == 1:
                trainer.save_checkpoint(tmp_path / "half.ckpt")

    def trained(*callbacks, resume=None):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 32), nn.Dropout(), nn.Linear(32, 2))
        estimator = imle.IMLE(model, pool_size=64, steps=3, batch_size=16, average=0.9)
        fit(estimator, imle.DataModule(torch.randn(50, 2)), device, *callbacks, resume=resume, precision=32)
        return model.state_dict()

    torch.testing.assert_close(trained(Save()), trained(resume=tmp_path / "half.ckpt"))


@on_cuda
def test_the_stand_in_is_as_strict_as_a_gpu(device):
    there = torch.ones(3, device=device)
    for mistake in (
        lambda: there + torch.ones(3),
        lambda: there.numpy(),
        lambda: torch.ones(3)[there.long()],
        lambda: torch.randn(3, device=device, generator=torch.Generator()),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    for wait in there.sum().item, there.cpu, lambda: there[there > 0], lambda: there[torch.arange(2)]:
        torch.cuda.set_sync_debug_mode("error")
        try:
            with pytest.raises(RuntimeError, match="synchronizing"):
                wait()
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("every_stage", [False, True])
def test_compiling_covers_the_steps_and_the_pool_and_changes_nothing(every_stage, monkeypatch):
    def counting(graph, _inputs):  # a backend that needs no C++ compiler
        graphs.append(torch.is_grad_enabled())
        return graph

    def trained(**settings):
        torch.manual_seed(0)
        model = ResidualGenerator((3, 8, 8), 4, 8, patch=1)
        estimator = imle.IMLE(model, 80, 32, 2, 8, loss=Loss(every_stage=every_stage), average=0.9)
        fit(estimator, imle.DataModule(IMAGES, IMAGES[:20]), torch.device("cpu"), precision=32, **settings)
        return estimator.state_dict()

    graphs = []
    torch.compiler.reset()
    monkeypatch.setitem(ACTIVATION_VALUES, "cpu", 1)
    monkeypatch.setattr("torch.compile", partial(torch.compile, backend=counting))
    torch.testing.assert_close(trained(compile=True), trained())
    assert graphs == [False, True]
