"""Checks that conditional models follow their conditions, by other means than the runs' own scores.

python benchmarks/conditional.py --labels RUN --super-resolution RUN --branches PICTURE.png
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
from measure import TOY, command_line, sized, verdict
from sklearn.neural_network import MLPClassifier
from torch.nn.functional import avg_pool2d

import imle


def labels(run):
    data, asked = imle.data.mnist(), torch.arange(sized(10_000, 100)) % 10
    classifier = MLPClassifier([256], early_stopping=True, n_iter_no_change=2, random_state=0)
    classifier.fit(data.train[:].flatten(1).numpy(), data.train.labels)
    agreed = classifier.score(imle.load(run).sample(len(asked), 0, label=asked).flatten(1).numpy(), asked)
    real = classifier.score(data.test[:].flatten(1).numpy(), data.test.labels)
    print(f"An MLP agrees with {agreed:.1%} of the labels ({verdict(agreed >= 0.95)}), and {real:.1%} of real ones.")


def super_resolution(run):
    model, truth = imle.load(run), imle.data.mnist().test[:1000]
    given = avg_pool2d(truth, 4)
    samples = torch.stack([model.sample(len(given), seed, given) for seed in range(10)])
    error = (avg_pool2d(samples.flatten(0, 1), 4) - given.repeat(10, 1, 1, 1)).square().mean().sqrt()
    variances = avg_pool2d(samples.var(0), 4)
    spreads = [variances[where].mean().sqrt() for where in (given == 0, (given > 0.2) & (given < 0.8))]
    print(f"Shrunk again, samples are {error:.4f} from inputs whose spread is {given.std():.3f} (RMS).")
    print(
        f"Between samples a pixel's spread is {spreads[0]:.4f} in empty blocks and {spreads[1]:.3f} in half-full ones."
    )


def branches(picture):
    rng = np.random.default_rng(7)
    x = rng.uniform(-2, 2, 4000)
    curves = np.stack([2 + np.sin(2 * x), -1 + x / 2])
    y = np.where(rng.random(4000) < 0.7, *curves) + rng.normal(0, 0.1, 4000)
    with tempfile.TemporaryDirectory() as scratch:
        np.savetxt(Path(scratch, "t.csv"), np.c_[x, y], delimiter=",", header="x,y", comments="")
        arguments = ["data=table", "data.path=t.csv", "data.target=y", "model=mlp", "hydra.run.dir=run"]
        arguments += ["trainer.max_epochs=2"] * TOY
        subprocess.run([Path(sys.executable).parent / "imle-train", *arguments], cwd=scratch, check=True)
        model = imle.load(Path(scratch, "run"))
        drawn = np.stack([model.sample(4000, seed, x)[:, 0].numpy() for seed in range(10)])
    shares = (np.abs(drawn - curves[:, None]) < 0.3).mean((1, 2))
    is_met = np.abs(shares - [0.7, 0.3]).max() <= 0.02 and shares.sum() >= 0.98
    print(f"Within 3σ of the branches of shares 0.7 and 0.3: {shares.round(3)} ({verdict(is_met)})")
    plt.figure(figsize=(6, 3.4), layout="constrained")
    plt.scatter(x, y, 14, "#b9c0ca", lw=0, label="data")
    plt.scatter(x, drawn[0], 2, "#d1495b", lw=0, label="samples")
    plt.plot([-2, 2], np.polyval(np.polyfit(x, y, 1), [-2, 2]), label="least squares")
    plt.gca().set(xlabel="x", ylabel="y")
    plt.gcf().legend(loc="outside upper center", ncols=3, frameon=False, markerscale=2)
    plt.savefig(picture)


parser = command_line(__doc__)
CHECKS = labels, super_resolution, branches
for check in CHECKS:
    parser.add_argument("--" + check.__name__.replace("_", "-"))
for check in CHECKS:
    if value := getattr(parser.parse_args(), check.__name__):
        check(value)
