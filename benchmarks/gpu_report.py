"""Tests and measures one GPU in under ten minutes, and writes what it finds as a page of the docs. Needs CIFAR-10.

python benchmarks/gpu_report.py [--out docs/gpu-report.md] [--parts tests matching keops conv20 run]
"""

import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch
from matching import check_exact, noise
from measure import command_line, describe, measure, sized
from peers import torch_cdist
from training import conv20_rates, our_precision, plain_conv20

import imle
import imle.cli.train
from imle.data import cifar10
from imle.errors import UserError
from imle.hardware import choose_device
from imle.models import ConvGenerator
from imle.pairwise.keops import why_unavailable
from imle.report.scores import as_number
from imle.runs.folder import RunFolder

CHECKOUT = Path(__file__).resolve().parents[1]


def table(header, rows):
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in [header, ["---"] * len(header), *rows])


def milliseconds(work, device):
    return 1e3 * measure(work, device, budget=0.2).seconds


def tests(device):
    """GPU tests"""
    chosen = sized(["--numprocesses", str(min(8, os.cpu_count()))], ["tests/pairwise/test_kernel_sums.py"])
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "--quiet", "--tb=short", *chosen]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout, result.stderr, file=sys.stderr)
    return f"`pytest -m gpu`{' FAILED' * bool(result.returncode)}: {result.stdout.strip().rpartition(chr(10))[2]}."


def matching(device):
    """Matching beside `torch.cdist`"""
    splits = cifar10()
    train, validation = (split.to(device)[:].flatten(1) for split in (splits.train, splits.validation))
    cases = {
        "CIFAR-10": lambda: (validation[:4096], train[:32_768]),
        "CIFAR-10, and its mirror images": lambda: (train, train.view(-1, 96, 32).flip(2).flatten(1)),
        "Noise": partial(noise, 4096, 32_768, 3072),
        "Narrower noise": partial(noise, 4096, 32_768, 784),
        "A little noise": partial(noise, 300, 500, 784),
    }
    rows = []
    for name, make in cases.items():
        x, y = (points.to(device) for points in make())
        check_exact(x, y, imle.nearest(x, y)[1])
        ours, theirs = (milliseconds(partial(search, x, y), device) for search in (imle.nearest, torch_cdist))
        size = f"{len(x):,} x {len(y):,} x {x.shape[1]:,}"
        rows.append([name, size, as_number(ours), as_number(theirs), f"{theirs / ours:.2g}"])
    return table(["Points", "n x m x width", "imle, ms", "cdist in float32, ms", "Ratio"], rows)


def keops(device):
    """KeOps beside the matrix product, for 16,384 x 131,072 points of noise"""
    rows = []
    for width in 2, 8, 16, 32, 64:
        x, y = (points.to(device) for points in noise(16_384, 131_072, width))
        backends = ["matmul"] if why_unavailable(x.device, width, x.dtype) else ["matmul", "keops"]
        times = [as_number(milliseconds(partial(imle.nearest, x, y, backend), device)) for backend in backends]
        rows.append([width, *times, "does not run here"][:3])
    return table(["Width", "matmul, ms", "keops, ms"], rows)


def conv20(device):
    """conv20, in samples a second"""
    width, batch_size = sized((512, 64), (8, 2))
    ours = partial(ConvGenerator, (3, 32, 32), width=width)
    models = {
        "Plain torch, with its defaults": (partial(plain_conv20, width), nullcontext, None, False),
        "imle": (ours, our_precision(device), True, False),
    } | sized({"imle with `trainer.compile=true`": (ours, our_precision(device), True, True)}, {})
    rows = []
    for name, (make, precision, fused, compiled) in models.items():
        rates = conv20_rates(make(), precision, fused, batch_size, device, compiled)
        rows.append([name, *(f"{rate:,.0f}" for rate in rates)])
    return table(["Model", "Drawing", f"Training, in batches of {batch_size}"], rows)


def run(device):
    """A short run on CIFAR-10"""
    settings = ["data=cifar10", "model=conv20", "trainer.max_time=00:00:02:00", "validations=2"]
    toy = ["model.width=8", "model.depth=1", "estimator.pool_size=64", "estimator.steps=2", "evaluation.samples=20"]
    settings = sized(settings, [*settings[:2], *toy, "trainer.max_epochs=1", "evaluation.features=thumbnail"])
    folder = RunFolder(Path(tempfile.mkdtemp(prefix="imle-gpu-"), "run"))
    sys.argv[1:] = [*settings, f"trainer.accelerator={device}", f"hydra.run.dir='{folder.path}'"]
    imle.cli.train.main()
    scores, history = folder.read_scores(), folder.read_history()
    phases = {name: sum(seconds for _, seconds in history[f"time/{name}"]) for name in ("pool", "matching", "steps")}
    spent = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in phases.items())
    names = [key.removeprefix("test/") for key in scores if key.startswith("test/") and key.endswith(SHOWN)]
    rows = [[f"`{name}`", *(as_number(scores[f"{side}/{name}"]) for side in ("test", "real"))] for name in names]
    summary = f"`python train.py {' '.join(settings)}` did {scores['epochs']:.0f} epochs: {spent}."
    return f"{summary}\n\n{table(['Test score', 'Model', 'Real data'], rows)}"


SHOWN = ("frechet", "precision", "recall", "match_distance", "copying")


def main():
    parts = {part.__name__: part for part in (tests, matching, keops, conv20, run)}
    parser = command_line(__doc__)
    parser.add_argument("--out", type=Path, default=sized(CHECKOUT / "docs/gpu-report.md", os.devnull))
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    arguments = parser.parse_args()
    try:
        device = choose_device("cuda")
    except UserError as error:
        sys.exit(f"Error: {error}")
    page = [
        "# GPU report",
        f"`make gpu-report` wrote this page on {describe(device)}. Times are the fastest of several runs.",
    ]
    for part in map(parts.get, arguments.parts):
        torch.manual_seed(0)
        page += [f"## {part.__doc__}", part(device)]
        print(*page[-2:], sep="\n\n", end="\n\n", flush=True)
        torch.cuda.empty_cache()
    Path(arguments.out).write_text("\n\n".join(page) + "\n", encoding="utf-8")
    sys.exit("The GPU tests failed." if any("FAILED" in text for text in page) else 0)


if __name__ == "__main__":
    main()
