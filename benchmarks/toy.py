"""Runs every benchmark at toy size on stand-in data, to show that it still runs. Its figures mean nothing.

python benchmarks/toy.py [NAME …]
"""

import os
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
HELPERS = ("toy", "measure", "peers", "table_peers")
RUNS = {"mnist": "", "labels": "condition=label", "sharp": "condition=low_resolution"}
ARGUMENTS = {
    "ablation": "photos",
    "conditional": "--labels labels --super-resolution sharp --branches branches.png",
    "evaluation": "--run mnist",
    "folder": "photos",
    "predictions": "rows.csv --methods imle trees",
    "pusht": "pusht.csv",
    "synthetic": "rows.csv rows.csv",
    "matching": "--run mnist",
}


def write_stand_ins(place):
    """Noise in the formats of MNIST and CIFAR-10, in photographs and in tables."""
    rng = np.random.default_rng(0)
    for name in "MNIST", "cifar-10-batches-bin", "photos":
        (place / name).mkdir()
    for part, count in ("train", 300), ("t10k", 50):
        pixels, labels = rng.bytes(784 * count), bytes(index % 10 for index in range(count))
        (place / f"MNIST/{part}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, count, 28, 28) + pixels)
        (place / f"MNIST/{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)
    for name in *(f"data_batch_{number}" for number in range(1, 6)), "test_batch":
        (place / f"cifar-10-batches-bin/{name}.bin").write_bytes(
            b"".join(bytes([i % 10]) + rng.bytes(3072) for i in range(20))
        )
    np.savetxt(place / "rows.csv", rng.integers(2, size=(60, 3)), "%d", ",", header="a,b,c", comments="")
    names = "episode,agent_x,agent_y,block_x,block_y,block_angle,action_x,action_y"
    steps = np.c_[np.arange(60) // 6, rng.random((60, 7))]
    np.savetxt(place / "pusht.csv", steps, "%g", ",", header=names, comments="")
    for index in range(16):
        Image.fromarray(rng.integers(256, size=(80, 90, 3), dtype=np.uint8)).save(place / f"photos/{index}.jpg")


def passes(name, *arguments):
    environment = os.environ | {"IMLE_DATA": scratch, "XDG_CACHE_HOME": f"{scratch}/cache", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, *arguments], cwd=scratch, env=environment, capture_output=True, text=True, timeout=300
    )
    print(f"{name}: {'FAILED' if result.returncode else 'ran'}", result.stderr * bool(result.returncode), flush=True)
    return not result.returncode


def train(name):
    brief = "data=mnist model=mlp estimator.pool_size=50 trainer.max_epochs=1 evaluation.samples=10"
    return passes(f"run {name}", HERE.parent / "train.py", *f"{brief} {RUNS[name]} hydra.run.dir={name}".split())


def benchmark(name):
    stand_in = [HERE.parent / "tests/stand_in.py", "cuda"] * (name == "gpu_report")
    return passes(name, *stand_in, HERE / f"{name}.py", "--toy", *ARGUMENTS.get(name, "").split())


with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
    write_stand_ins(Path(scratch))
    names = sys.argv[1:] or [path.stem for path in sorted(HERE.glob("*.py")) if path.stem not in HELPERS]
    sys.exit(not (all([*pool.map(train, RUNS)]) and all([*pool.map(benchmark, names)])))
