"""Runs every benchmark at toy size on stand-in data, to show that it still runs. Its figures mean nothing.

python benchmarks/toy.py [NAME …]
"""

import multiprocessing
import os
import runpy
import struct
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent
FORKS = multiprocessing.get_context("forkserver")  # importing takes longer than most of the scripts
HELPERS = ("toy", "measure", "peers", "table_peers", "simulators")
RUNS = {"mnist": "", "labels": "condition=label", "sharp": "condition=low_resolution"}
ARGUMENTS = {
    "ablation": "photos",
    "conditional": "--labels labels --super-resolution sharp --branches branches.png",
    "evaluation": "--run mnist",
    "folder": "photos",
    "predictions": "rows.csv --methods imle trees",
    "pusht": "pusht.csv",
    "speckle": "mnist",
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


def as_script(log, script, *arguments):
    with log.open("w") as file:
        os.dup2(file.fileno(), 1), os.dup2(file.fileno(), 2)
    os.chdir(log.parent)
    sys.argv, sys.path[0] = [str(script), *map(str, arguments)], str(script.parent)
    runpy.run_path(str(script), run_name="__main__")


def passes(name, *arguments):
    log, started = Path(scratch, f"{name}.log"), time.perf_counter()
    process = FORKS.Process(target=as_script, args=(log, *arguments))
    process.start()
    process.join(300)
    process.kill()
    outcome = "ran" if process.exitcode == 0 else f"FAILED\n{log.read_text()}"
    print(f"{name}, {time.perf_counter() - started:.0f} s: {outcome}", flush=True)
    return process.exitcode == 0


def train(name):
    brief = "data=mnist model=mlp estimator.pool_size=50 trainer.max_epochs=1 evaluation.samples=10"
    return passes(f"run {name}", HERE.parent / "train.py", *f"{brief} {RUNS[name]} hydra.run.dir={name}".split())


def benchmark(name):
    stand_in = [HERE.parent / "tests/stand_in.py", "cuda"] * (name == "gpu_report")
    return passes(name, *stand_in, HERE / f"{name}.py", "--toy", *ARGUMENTS.get(name, "").split())


if __name__ == "__main__":
    FORKS.set_forkserver_preload(["imle.cli.network_job", "imle.cli.family_job", "torch._dynamo"])
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        os.environ |= {"IMLE_DATA": scratch, "XDG_CACHE_HOME": f"{scratch}/cache", "OMP_NUM_THREADS": "1"}
        write_stand_ins(Path(scratch))
        names = sys.argv[1:] or [path.stem for path in sorted(HERE.glob("*.py")) if path.stem not in HELPERS]
        sys.exit(not (all([*pool.map(train, RUNS)]) and all([*pool.map(benchmark, names)])))
