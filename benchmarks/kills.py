"""Kills a run with SIGKILL again and again, half the time within a save, and resumes it. Linux or macOS.

python benchmarks/kills.py [--kills 30]
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
from measure import command_line, sized

import imle.cli.network_job
import imle.cli.train
from imle.runs.folder import RunFolder

SETTINGS = "model.width=512 estimator.pool_size=512 estimator.matched=256 estimator.steps=2 evaluation.samples=50"
parser = command_line(__doc__)
parser.add_argument("--kills", type=int, default=sized(30, 2))
kills = parser.parse_args().kills
torch.set_num_threads(1)  # a forked process cannot use its parent's threads


def start(*arguments):
    def train():
        sys.argv[1:], sys.stdout = arguments, tempfile.TemporaryFile("w")  # noqa: SIM115
        sys.stderr = sys.stdout
        imle.cli.train.main()

    process = multiprocessing.get_context("fork").Process(target=train)
    process.start()
    return process


with tempfile.TemporaryDirectory() as scratch:
    whole, run = RunFolder(Path(scratch, "whole")), RunFolder(Path(scratch, "killed"))
    new = *SETTINGS.split(), f"trainer.max_epochs={6 * kills}", f"validations={6 * kills}"
    last, step, within_save = run.checkpoint("last"), 0, 0
    for kill in range(kills):
        before = last.stat().st_mtime_ns if kill else None
        process = start(f"resume={run.path}") if kill else start(*new, f"hydra.run.dir={run.path}")
        while process.is_alive() and (not last.exists() or last.stat().st_mtime_ns == before):
            time.sleep(0.002)
        while kill % 2 and process.is_alive() and not any(last.parent.glob(".partial-*last.ckpt")):
            pass
        time.sleep(random.uniform(0, 0.003 if kill % 2 else 0.3))
        assert process.is_alive(), "the run ended before it was killed"
        process.kill()
        process.join()
        within_save += any(last.parent.glob(".partial-*"))
        assert imle.load(run.path).sample(2).isfinite().all()
        assert step < (step := run.read_checkpoint("last")["global_step"])
    for arguments in [f"resume={run.path}"], [*new, f"hydra.run.dir={whole.path}"]:
        start(*arguments).join()
    torch.testing.assert_close(*(place.read_checkpoint("last")["state_dict"] for place in (run, whole)), rtol=0, atol=0)
    assert run.read_history()["train/loss"] == whole.read_history()["train/loss"]
print(f"{kills} kills, {within_save} of them within a save: none lost, and the end is the unbroken run's, bit for bit.")
