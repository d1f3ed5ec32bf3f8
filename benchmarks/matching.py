"""Times `imle.nearest`, with all its preparation, beside every peer. Needs MNIST and CIFAR-10.

python benchmarks/matching.py --run runs/mnist [--device cuda] [--cases noise narrow] [--peers NumPy]
"""

from functools import partial

import torch
from measure import TOY, command_line, describe, matrix_rate, measure, sized, verdict
from peers import peers_for

import imle
from imle.data import cifar10, mnist
from imle.models import MLP
from imle.models.sampling import Sampler
from imle.pairwise import Search

PEERS = ("NumPy", "cdist", "faiss", "sklearn", "KeOps", "k-d tree")


def noise(count, size, width):
    return torch.randn(sized(count, 50), width), torch.randn(sized(size, 200), width)


def curled(count, size, width):
    """A surface of two dimensions in more, where a k-d tree is at its best."""
    count, size = sized((count, size), (50, 200))
    points = (torch.rand(count + size, 2) @ torch.randn(2, width) * 3).sin()
    return points[:count], points[count:]


def cases(run):
    """name -> (the target ratio, a maker of queries and candidates)"""

    def digits_against(make_candidates):
        splits = mnist()
        return splits.validation[:8192], make_candidates(splits)

    def photographs():
        splits = cifar10()
        return splits.validation[:4096], splits.train[:32_768]

    trained = {
        "trained generator": (8, lambda: digits_against(lambda _: imle.load(run).sample(sized(65_536, 200), seed=0)))
    }
    return (trained if run else {}) | {
        "real MNIST": (5, lambda: digits_against(lambda splits: splits.train[:49_152])),
        "real CIFAR-10": (6, photographs),
        "real MNIST, k=10": (4, lambda: digits_against(lambda splits: splits.train[:49_152])),
        "real CIFAR-10, k=10": (4, photographs),
        "untrained generator": (
            1.5,
            lambda: digits_against(lambda _: Sampler(MLP((1, 28, 28))).sample(sized(65_536, 200))),
        ),
        "noise": (2, partial(noise, 4096, 32_768, 784)),
        **{f"narrow {width}": (0.8, partial(noise, 8192, 65_536, width)) for width in (2, 16, 64)},
        "narrow surface": (0.8, partial(curled, 8192, 65_536, 16)),
        **{f"few {width}": (1, partial(noise, 300, 500, width)) for width in (2, 16, 64, 784)},
    }


def time_peer(peer, queries, candidates, to_beat):
    """A peer that is over three times slower than the best on a few queries is not run on the rest."""
    peer(queries[:32], candidates[:32])  # imports and compiles
    if len(queries) > 1000:
        few, more = (
            measure(partial(peer, queries[:count], candidates), queries.device, 0, 1).seconds for count in (64, 192)
        )
        if (scaled := few + (more - few) * (len(queries) - 64) / 128) > max(3 * to_beat, 10):
            return scaled, None
    timing = measure(partial(peer, queries, candidates), queries.device)
    return timing.seconds, timing.megabytes


def check_exact(queries, candidates, indices):
    rows = torch.arange(0, len(queries), 64, device=queries.device)
    chosen = queries[rows].double()
    distances = torch.cat([torch.cdist(chosen, block.double()) for block in candidates.split(8192)], 1).square()
    found = distances.gather(1, indices[rows].view(len(rows), -1))
    assert (found <= distances.topk(found.shape[1], largest=False).values * (1 + 1e-5)).all(), "not exact"


def compare(name, target, queries, candidates, rate, chosen_peers):
    k = int(name.partition("k=")[2] or 0) or None
    if not peers_for(queries, k).keys() & set(chosen_peers):
        return
    ours = measure(partial(imle.nearest, queries, candidates, k=k), queries.device, budget=2)
    check_exact(queries, candidates, ours.result[1])
    peers = {}
    for peer_name, peer in peers_for(queries, k).items():
        if peer_name in chosen_peers:
            to_beat = min((seconds for seconds, _ in peers.values()), default=float("inf"))
            try:
                peers[peer_name] = time_peer(peer, queries, candidates, to_beat)
            except Exception as error:
                print(f"{peer_name} did not run: {error}")
                assert not TOY
    seconds, megabytes = min(peers.values(), key=lambda timing: timing[0])
    times = [
        f"{'~' * (peers[peer][1] is None)}{peers[peer][0] * 1e3:,.{2 if peers[peer][0] < 0.01 else 0}f}"
        if peer in peers
        else ""
        for peer in chosen_peers
    ]
    share = 2 * queries.numel() * len(candidates) / ours.seconds / rate
    ratio = seconds / ours.seconds
    cells = [
        name,
        f"{len(queries):,} x {len(candidates):,} x {queries.shape[1]:,}",
        f"{ours.seconds * 1e3:,.{2 if ours.seconds < 0.01 else 0}f}",
        *times,
        f"{ratio:.2f}",
        f"{target} {verdict(ratio >= target)}",
        f"{ours.megabytes:.0f} / {megabytes:.0f}",
        f"{share:.0%}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def stream_a_million(run, device):
    queries, sampler = mnist().validation[:4096].to(device), imle.load(run, device=device)
    base = sampler.sample(sized(16_384, 50), seed=0).flatten(1).to(device)

    def stream():
        search = Search(queries, 2**20)
        for _ in range(64):  # blends of samples: new points, without the time of drawing them
            search.add(base.roll(int(torch.randint(1, len(base), ())), 0).lerp_(base, 0.8))

    timing = measure(stream, device, 0, 1)
    print(f"\nA stream of 2^20 candidates: {timing.seconds:.1f} s, {timing.megabytes:.0f} MB", end=" ")
    print(f"(under 1,000: {verdict(timing.megabytes < 1000)})")


def main():
    parser = command_line(__doc__)
    parser.add_argument("--run", help="an MNIST run folder, for the cases with a trained generator")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--cases", nargs="+", default=[""], help="parts of the names of the cases to run")
    parser.add_argument(
        "--peers", nargs="+", default=sized(PEERS, [peer for peer in PEERS if peer != "KeOps"]), choices=PEERS
    )
    arguments = parser.parse_args()

    def is_chosen(name):
        return any(part in name for part in arguments.cases)

    rate = matrix_rate(arguments.device)
    print(f"{describe(arguments.device)}; {rate / 1e9:,.0f} GFLOP/s in float32. Times in ms; ~ is scaled up.\n")
    header = [
        "Case",
        "n x m x width",
        "imle",
        *arguments.peers,
        "Ratio",
        "Target",
        "MB, imle / peer",
        "Of matrix rate",
    ]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for name, (target, make) in cases(arguments.run).items():
        if is_chosen(name):
            torch.manual_seed(0)
            queries, candidates = (points.flatten(1).to(arguments.device) for points in make())
            compare(name, target, queries, candidates, rate, arguments.peers)
    if arguments.run and is_chosen("stream"):
        stream_a_million(arguments.run, arguments.device)


if __name__ == "__main__":
    main()
