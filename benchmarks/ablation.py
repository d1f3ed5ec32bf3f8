"""Trains each variant for the same time on one core, and makes the ablation's table and pictures.

python benchmarks/ablation.py PHOTOS [--runs runs/ablation]
"""

import os
import subprocess
import sys
from pathlib import Path

import torch
from measure import command_line, sized
from PIL import Image, ImageDraw

import imle
from imle.cli.train import compose
from imle.metrics import FrechetDistance, PrecisionRecall
from imle.metrics.features import load_features
from imle.report.figures import grid
from imle.runs.folder import RunFolder

BUDGET = sized(
    "trainer.max_time=00:00:02:30", "trainer.max_epochs=2 estimator.steps=2 estimator.pool_size=16 model.width=8"
)
SHARED = f"{BUDGET} validations=1 evaluation.samples={sized(5000, 20)} evaluation.split=validation"
PERCEPTUAL = (
    "experiment=cifar10_best tuning=none augmentation=none "
    "model.latent_dim=256 model.leaky=false codes.cells=40 codes.lr=2e-3"
)
CODES = f"{PERCEPTUAL} distance=euclidean"
CIFAR = {
    "plain": "data=cifar10",
    "residual": "data=cifar10 model=residual",
    "codes": CODES,
    "perceptual": PERCEPTUAL,
    "less pixel term": f"{PERCEPTUAL} distance.pixel_weight=0.1",
    "every stage": f"{CODES} loss.every_stage=true",
    "Geman-McClure": f"{CODES} loss=geman_mcclure",
    "average": f"{CODES} codes.average=0.99 estimator.average=0.99",
    "conv decoder": f"{CODES} model=conv_small",
    "one cell": f"{CODES} codes.cells=1",
    "untrained prior": f"{CODES} optimizer.lr=1e-12",
}
FEW = {
    "few, plain": "rematching=everyone",
    "few, adaptive": "rematching=adaptive",
    "few, rejection": "rematching=everyone rejection=near",
    "few, both": "rematching=adaptive rejection=near",
}
parser = command_line(__doc__)
parser.add_argument("photos")
parser.add_argument("--runs", type=Path, default=Path("runs/ablation"))
arguments = parser.parse_args()


def trained(name, overrides):
    run = RunFolder(arguments.runs / name)
    command = [Path(sys.executable).parent / "imle-train", *overrides, *SHARED.split(), f"hydra.run.dir='{run.path}'"]
    if not run.scores_file.exists():
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    return imle.load(run.path), run.read_scores()


def save(strips, name):
    width, height = next(iter(strips.values())).size
    picture = Image.new("RGB", (120 + width, height * len(strips)), "white")
    for row, (label, strip) in enumerate(strips.items()):
        picture.paste(strip, (120, row * height))
        ImageDraw.Draw(picture).text((4, (row + 0.5) * height), label, "black", anchor="lm", font_size=15)
    picture.save(arguments.runs / name, quality=90)


def show(name, found, copying):
    print(f"| {name} | {found['frechet']:.1f} | {found['precision']:.2f} | {found['recall']:.2f} | {copying:.2f} |")


for overrides in CIFAR.values():  # before the hours of training
    compose(*overrides.split())
strips = {}
for name, overrides in [*CIFAR.items()][sized(slice(None), slice(2, 3))]:
    model, scores = trained(name, [*overrides.split(), "evaluation.features=classifier"])
    show(
        name, {key.removeprefix("validation/classifier/"): scores[key] for key in scores}, scores["validation/copying"]
    )
    strips[name] = grid(model.sample(12, seed=0), 12)
save(strips, "ablation-cifar10.jpg")

# Eight held-out photographs are too few to compare distributions with, so all of them are used.
photos, strips = imle.data.folder(arguments.photos), {}
features = load_features(sized("facebook/dinov2-small", "thumbnail"), photos.train, 112)
real = features(torch.cat([photos.train[:], photos.validation[:], photos.test[:]]))
for name, overrides in [*FEW.items()][sized(0, -1) :]:
    model, scores = trained(name, ["experiment=few_shot", f"data.path={arguments.photos}", *overrides.split()])
    points = features(model.sample(300, seed=0))
    show(name, FrechetDistance(real).score(points) | PrecisionRecall(real).score(points), scores["validation/copying"])
    strips[name] = grid(model.sample(12, seed=0), 12)
save(strips, "ablation-sunflowers.jpg")
