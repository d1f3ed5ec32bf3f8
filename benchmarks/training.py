"""Times training beside plain float32 loops. Needs MNIST.

python benchmarks/training.py [--device cuda] [--cases quick conv20]
"""

import copy
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import lightning
import torch
from measure import TOY, command_line, describe, measure, sized, verdict
from peers import peers_for
from torch import nn

import imle
from imle.cli.commands import tune_process
from imle.cli.estimators import build_estimators
from imle.cli.train import compose
from imle.data import mnist
from imle.hardware import has_fast_bf16
from imle.metrics import ParzenScore
from imle.models import MLP, ConvGenerator
from imle.models.sampling import Sampler
from imle.runs.folder import RunFolder
from imle.training.compiling import Compiled
from imle.training.history import History
from imle.training.progress import ProgressBar
from imle.training.trainer import make_trainer

PAPER_SCORE = sized(257, -1e9)


def plain_loop_seconds(device, seed):
    """The time of the paper's MLP in a plain loop, up to the first round that scores 257. Scoring is not timed."""
    torch.manual_seed(seed)
    splits = mnist()
    train, validation = splits.train[:].flatten(1).to(device), splits.validation[:].flatten(1).to(device)
    layers = (
        nn.Linear(100, 1200),
        nn.ReLU(),
        nn.Linear(1200, 1200),
        nn.ReLU(),
        nn.Linear(1200, 784),
        nn.Sigmoid(),
    )
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, betas=(0.5, 0.999))
    peers = {name: peer for name, peer in peers_for(train).items() if name != "KeOps"}
    timings = {
        name: measure(partial(peer, train[:2048], train[-10_000:]), device, 0).seconds for name, peer in peers.items()
    }
    match, seconds = peers[min(timings, key=timings.get)], 0.0
    for rounds in range(1, 1000):
        started = time.perf_counter()
        with torch.no_grad():
            latents, examples = (
                torch.randn(sized(20_000, 99), 100, device=device),
                train[torch.randperm(len(train))[:5120]],
            )
            latents = latents[match(examples, torch.cat([model(batch) for batch in latents.split(2048)]))]
        for z, x in zip(latents.split(256), examples.split(256), strict=True):
            optimizer.zero_grad()
            loss = (model(z) - x).square().sum(1).mean()
            loss.backward()
            optimizer.step()
        loss.item()
        seconds += time.perf_counter() - started
        # All validation images only near the mark: scoring takes longer than a round.
        samples = Sampler(model).sample(sized(10_000, 99)).to(device)
        for examples, mark in (validation[::10], PAPER_SCORE - 15), (validation, PAPER_SCORE):
            if (score := ParzenScore([(validation[::10], examples)])(samples)["parzen"].item()) < mark:
                break
        else:
            return seconds, rounds, score
    raise RuntimeError("the plain loop never reached the score")


def train(device, *overrides):
    with tempfile.TemporaryDirectory() as folder:
        settings = [
            *overrides,
            f"trainer.accelerator={device.type}",
            "evaluation.split=validation",
            f"hydra.run.dir={folder}",
        ]
        subprocess.run(
            [sys.executable, Path(__file__).parents[1] / "train.py", *settings],
            check=True,
            capture_output=True,
        )
        return RunFolder(folder).read_scores(), RunFolder(folder).read_history()


def quick(device, seed):
    plain, rounds, plain_score = plain_loop_seconds(device, seed)
    scores, _ = train(device, "experiment=mnist_quick", f"seed={seed}", *["trainer.max_epochs=1"] * TOY)
    ratio, score = plain / scores["seconds"], scores["validation/parzen"]
    print(f"To a Parzen score of {PAPER_SCORE} on validation images")
    print(f"  plain loop   {plain:5.1f} s, {rounds} rounds, score {plain_score:.0f}")
    print(f"  mnist_quick  {scores['seconds']:5.1f} s, {scores['epochs']} rounds, score {score:.0f}")
    print(f"  ratio {ratio:.1f} (4: {verdict(ratio >= 4 and score >= PAPER_SCORE)})")


def overhead(device, seed):
    """A round's wall time beyond its pool, its matching, and the same steps in a bare loop."""
    config, splits = compose("experiment=mnist", *["estimator.pool_size=99", "estimator.steps=2"] * TOY), mnist()
    (estimator,) = build_estimators(config | {"seed": seed}, MLP((1, 28, 28)))
    estimator.generator.calibrate(splits.train[:4096])
    shares = []

    class Compare(lightning.Callback):
        """Times a bare copy of each round's steps right after it, so that both see the same machine."""

        started = None

        def on_train_epoch_start(self, trainer, _):
            if self.started:
                whole = estimator.round.clock() - self.started
                core = (
                    estimator.round.figures["time/pool"] + estimator.round.figures["time/matching"] + self.bare_steps()
                )
                shares.append(1 - core / whole)
            self.started = estimator.round.clock()

        def bare_steps(self):
            model = copy.deepcopy(estimator.generator)
            optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
            pairs = [
                (estimator.latents[rows], estimator.examples[estimator.chosen[rows]]) for rows in estimator.batches
            ]
            for index, (z, x) in enumerate([pairs[0], *pairs]):
                if index == 1:  # the first step allocates the optimiser's state
                    started = estimator.round.clock()
                optimizer.zero_grad()
                with estimator.round.autocast():
                    loss = (model(z) - x).square().sum() / len(x)
                loss.backward()
                optimizer.step()
            return estimator.round.clock() - started

    settings = {
        "accelerator": device.type,
        "devices": 1,
        "precision": "auto",
        "max_epochs": 8,
        "limit_val_batches": 0,
    }
    trainer = make_trainer(settings, True, [Compare(), ProgressBar()])
    with tempfile.TemporaryDirectory() as folder:
        trainer.loggers = [History(RunFolder(folder), 0)]
        trainer.fit(estimator, imle.DataModule(splits))
    share = torch.tensor(shares).median().item()
    print(f"Lightning, logging and data movement: {share:.1%} of an MNIST round (under 10%: {verdict(share < 0.1)})")


def plain_conv20(width):
    layers = [nn.Unflatten(1, (1000, 1, 1)), nn.ConvTranspose2d(1000, width, 4, bias=False)]
    for layer in range(20):
        if layer % 5 == 0 and layer > 0:
            layers.append(nn.Upsample(scale_factor=2, mode="bilinear"))
        if layer > 0:
            layers.append(nn.Conv2d(width, width, 5, padding=2, bias=False))
        layers += [nn.BatchNorm2d(width), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(width, 3, 5, padding=2), nn.Sigmoid())


def conv20_rates(model, precision, fused, batch_size, device, compiled=False):
    """Samples a second in drawing and in training. A GPU draws a whole piece of the pool at once."""
    sampler, optimizer = Sampler(model.to(device), 1000), torch.optim.Adam(model.parameters(), fused=fused)
    counts = batch_size if TOY or device.type == "cpu" else sampler.batch_size, batch_size
    pool, latents = (torch.randn(count, 1000, device=device) for count in counts)
    images, model = torch.rand(batch_size, 3, 32, 32, device=device), Compiled(model) if compiled else model

    def draw():
        with precision():
            sampler.decode(pool, by=model)

    def step():
        optimizer.zero_grad()
        with precision():
            loss = (model(latents) - images).square().sum()
        loss.backward()
        optimizer.step()

    is_slow = device.type == "cpu" and sampler.flops > 1e10  # then one run is a long enough sample
    timings = [measure(work, device, least=1 if is_slow else 3) for work in (draw, step)]
    return [count / timing.seconds for count, timing in zip(counts, timings, strict=True)]


def our_precision(device):
    return partial(torch.autocast, device.type, torch.bfloat16) if has_fast_bf16(device) else nullcontext


def conv20(device, _seed):
    for width, batch_size in sized([(64, 64), (512, 32)], [(8, 2)]):
        plain = conv20_rates(plain_conv20(width), nullcontext, None, batch_size, device)
        fast = conv20_rates(ConvGenerator((3, 32, 32), width=width), our_precision(device), True, batch_size, device)
        for phase, before, after in zip(("drawing", "training"), plain, fast, strict=True):
            print(f"conv20 at width {width}, {phase}: {after:,.1f} samples/s against {before:,.1f}", end=", ")
            print(f"ratio {after / before:.1f} (2: {verdict(after >= 2 * before)})", flush=True)


def main():
    tune_process()  # as the commands do; the plain loops get them too
    cases = {case.__name__: case for case in (quick, overhead, conv20)}
    parser = command_line(__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--cases", nargs="+", default=list(cases), choices=list(cases))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(describe(arguments.device))
    for name in arguments.cases:
        cases[name](arguments.device, arguments.seed)


if __name__ == "__main__":
    main()
