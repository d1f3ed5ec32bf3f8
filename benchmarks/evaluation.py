"""Times the scores of 10,000 MNIST samples, and the Parzen score beside scikit-learn's KernelDensity.

python benchmarks/evaluation.py --run runs/mnist
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import CPU, command_line, describe, measure, sized, verdict
from sklearn.neighbors import KernelDensity

import imle
from imle.data import mnist
from imle.metrics import ParzenScore

PEER_EXAMPLES = 200  # scikit-learn scores one example at a time, so its time is scaled up from these


def whole_command(run):
    with tempfile.TemporaryDirectory() as cache:
        for label in "the first time", "with the classifier and real data's scores cached":
            started = time.perf_counter()
            command = [Path(sys.executable).with_name("imle-evaluate"), f"run={run}", "device=cpu"]
            subprocess.run(command, check=True, capture_output=True, env=environment(cache))
            seconds, gigabytes = (
                time.perf_counter() - started,
                resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6,
            )
            print(f"imle-evaluate, {label}: {seconds:.1f} s, {gigabytes:.2f} GB", end=" ")
            print(f"(5 s and 2 GB: {verdict(seconds < 5 and gigabytes < 2)})")


def environment(cache):
    from imle.data.sources import data_root

    return os.environ | {"IMLE_DATA": str(data_root(None)), "XDG_CACHE_HOME": cache}


def parzen(run):
    splits, samples = mnist(), imle.load(run).sample(sized(10_000, 50), seed=0).flatten(1)
    validation, test = splits.validation[:].flatten(1), splits.test[:].flatten(1)
    ours = measure(lambda: ParzenScore([(validation, test)])(samples), CPU, 0, 1)
    sigma, few = ours.result["parzen_sigma"].item(), test[:PEER_EXAMPLES]
    expected = ParzenScore([(validation, few)], sigma)(samples)["parzen"].item()
    print(f"Parzen score, with the search for σ: {ours.seconds:.1f} s")
    for label, leaf_size in ("its default tree", 40), ("one leaf", len(samples)):
        estimate = KernelDensity(bandwidth=sigma, leaf_size=leaf_size).fit(samples.double().numpy())
        peer = measure(lambda: estimate.score_samples(few.double().numpy()).mean(), CPU, 0, 1)  # noqa: B023
        ratio = peer.seconds * len(test) / len(few) / ours.seconds
        print(f"  KernelDensity with {label}, given σ: ratio {ratio:.0f} (3: {verdict(ratio >= 3)});", end=" ")
        print(f"on {len(few)} images it scores {peer.result:.4f} and we {expected:.4f}")


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--run", required=True, help="an MNIST run folder")
    run = parser.parse_args().run
    print(describe(CPU))
    whole_command(run)
    parzen(run)
