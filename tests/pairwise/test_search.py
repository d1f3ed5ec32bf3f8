import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from filelock import FileLock, Timeout
from hypothesis import given, settings
from hypothesis import strategies as st

import imle
from imle.errors import UserError
from imle.pairwise import Search, keops, nearest, plan, products, screens, search
from imle.pairwise.embedding import Embedding
from imle.pairwise.int8_screen import Int8Screen


def brute_force(queries, candidates):
    return torch.cdist(queries.double(), candidates.double(), compute_mode="donot_use_mm_for_euclid_dist").square()


def assert_exact(queries, candidates, distances, indices):
    everything = brute_force(queries, candidates)
    chosen = everything.gather(1, indices := indices.view(len(queries), -1))
    assert (chosen <= everything.topk(indices.shape[1], largest=False).values * (1 + 1e-5)).all()
    assert (indices.sort().values.diff() > 0).all()
    torch.testing.assert_close(distances.view_as(chosen), chosen.to(distances.dtype), rtol=1e-5, atol=1e-35)


def low_rank(count, width, rng):
    directions = torch.randn(6, width, generator=torch.Generator().manual_seed(width))
    return torch.randn(count, 6, generator=rng) @ directions + 0.05 * torch.randn(count, width, generator=rng)


def points(kind, count, size, width, seed=0):
    rng = torch.Generator().manual_seed(seed)
    x, y = torch.randn(count, width, generator=rng), torch.randn(size, width, generator=rng)
    some = torch.randint(size, (count,), generator=rng)
    match kind:
        case "noise":
            return x, y
        case "low rank":
            return low_rank(count, width, rng), low_rank(size, width, rng)
        case "far":
            return x + 1e5, y + 1e5
        case "two far clusters":
            return x + 1e4 * x[:, :1].sign(), y + 1e4 * y[:, :1].sign()
        case "duplicates":
            y = y[torch.randint(min(5, size), (size,), generator=rng)]
            return torch.where(x[:, :1] > 0, y[some], x), y
        case "near copies":
            y = y[torch.randint(max(1, size // 4), (size,), generator=rng)] + 1e-4 * y
            return y[some] + 1e-4 * x, y
        case "collapsed":
            return x, 0.5 + 1e-6 * y
        case "sphere":
            return 1e-4 * x, y / y.norm(dim=1, keepdim=True)
        case "outliers":
            x[::7] *= 1e3
            y[::11] *= 1e6
            return x, y
        case "bytes":
            return (x > 0) * 255.0, (y > 0) * 255.0
        case "tiny":
            return 1e-24 * x, 1e-24 * y
        case "small":
            return 1e-15 * x, 1e-15 * y
        case "large":
            return 1e13 * x, 1e13 * y
        case "huge":
            return 1e25 * x, 1e25 * y


KINDS = [
    "noise", "low rank", "far", "two far clusters", "duplicates", "near copies", "collapsed", "sphere",
    "outliers", "bytes", "tiny", "small", "large", "huge",
]  # fmt: skip
shapes = {
    "count": st.integers(1, 90),
    "size": st.integers(1, 700),
    "width": st.integers(1, 130),
    "seed": st.integers(0, 999),
}


@pytest.mark.parametrize("backend", ["auto", "matmul", "kdtree"])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@given(**shapes, dtype=st.sampled_from([torch.float32, torch.float64]), k=st.none() | st.integers(1, 700))
def test_any_shape_is_exact(device, backend, kind, count, size, width, seed, dtype, k):
    x, y = (rows.to(device, dtype) for rows in points(kind, count, size, width, seed))
    distances, indices = imle.nearest(x, y, backend, k := k and min(k, size))
    assert distances.shape == indices.shape == ((count, k) if k else (count,))
    assert_exact(x, y, distances, indices)


@pytest.mark.real_gpu
@pytest.mark.parametrize("width", [2, 3072])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_keops_is_exact(device, kind, width):
    x, y = (rows.to(device) for rows in points(kind, 20, 200, width))
    assert_exact(x, y, *imle.nearest(x, y, "keops"))


@pytest.mark.real_gpu
@pytest.mark.slow
def test_keops_finds_several(device):
    x, y = (rows.to(device) for rows in points("near copies", 20, 200, 2))
    assert_exact(x, y, *imle.nearest(x, y, "keops", k=5))


@pytest.mark.slow
def test_keops_compiles_a_new_formula_only_while_no_other_job_can(monkeypatch):
    pykeops, held = keops._import_keops(), []

    def compile_nothing(binder):
        with pytest.raises(Timeout):
            FileLock(keops._cache_folder() / "imle-keops.lock").acquire(blocking=False)
        held.append(binder)
        raise InterruptedError

    x = torch.zeros(9, 2)
    imle.nearest(x, x, "keops")
    monkeypatch.setattr(pykeops.common.keops_io.LoadKeOps_cpp.LoadKeOps_cpp_class, "init_phase1", compile_nothing)
    with pytest.raises(InterruptedError):
        imle.nearest(x, x, "keops", k=7)
    assert held


def make_screen(name, x, y):
    centre, basis = y.mean(0), None
    if "int8" in name and not (x.is_cpu and products.has_int8()):
        pytest.skip("needs an x86 CPU")
    if "projected" in name:
        count = max(1, min(x.shape[1] // 2, len(y), 8))
        basis = plan.principal_directions((y - centre).cpu(), count).to(x.device)
    embedding = Embedding(centre, torch.float64 if name == "float64" else torch.float32, basis)
    if "float16" in name:
        embedding = replace(plan._in_halves(centre, x, y), basis=basis)
    return (Int8Screen if "int8" in name else screens.Screen)(x, embedding)


def lower_bounds(screen, candidates):
    floors, scorer, _, scale, *_ = screen.against(candidates)
    return floors[:, None] + scale * scorer(torch.arange(len(floors), device=floors.device)).double()


@pytest.mark.parametrize(
    "name", ["projected", "int8", "projected int8", "float16", "projected float16", "float32", "onednn", "float64"]
)
@pytest.mark.parametrize("kind", KINDS[:-1])
@settings(max_examples=8)
@given(**shapes)
def test_a_screen_never_exceeds_the_distance(device, name, kind, count, size, width, seed):
    x, y = (rows.to(device) for rows in points(kind, count, size, width, seed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "_onednn_is_faster", lambda: name == "onednn" and torch.backends.mkldnn.is_available())
        bounds = lower_bounds(make_screen(name, x, y), y)
    assert (bounds[:, :size] <= brute_force(x, y)).all()
    assert (bounds[:, size:] > 1e37).all()


@pytest.mark.parametrize("name", ["int8", "projected int8"])
def test_bytes_mark_every_score_under_its_limit(name):
    x, y = points("low rank", 37, 3001, 120)
    bounds, rows = make_screen(name, x, y).against(y), torch.arange(37)
    scores = bounds.scores(rows)
    limits = scores.kthvalue(9, keepdim=True).values + 0.01
    marked = torch.zeros_like(scores, dtype=torch.bool).index_put_(bounds.passing(rows, limits), torch.tensor(True))
    assert marked[scores < limits].all()
    assert not marked[scores > limits + 1].any()


@pytest.mark.parametrize(("name", "kind"), [("projected", "low rank"), ("int8", "noise"), ("float16", "noise")])
def test_a_screen_rules_most_pairs_out(name, kind):
    x, y = points(kind, 50, 2000, 256)
    survivors = lower_bounds(make_screen(name, x, y), y) <= brute_force(x, y).amin(1, keepdim=True)
    assert survivors.sum() < 20 * len(x)


@pytest.mark.parametrize("width", [128, 3072, 12_288])
def test_float16_bounds_hold_where_every_rounding_goes_one_way(device, width):
    """Each value lies just under the middle between two of float16's, and all products have one sign."""
    levels = 1 + (torch.arange(64.0)[:, None] + 0.4999) * 2**-10
    x = y = levels.expand(-1, width).to(device)
    screen = screens.Screen(x, plan._in_halves(torch.zeros_like(x[0]), x, y))
    assert (lower_bounds(screen, y)[:, : len(y)] <= brute_force(x, y)).all()


@pytest.mark.parametrize("k", [None, pytest.param(7, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_large_search_is_exact_through_every_change_of_screen(device, kind, k, monkeypatch):
    monkeypatch.setitem(search._CHUNK_ROWS, device.type, 1800)
    x, y = (rows.to(device) for rows in points(kind, 1100, 5000, 160))
    distances, indices = imle.nearest(x, y, k=k)
    assert_exact(x[::20], y, distances[::20], indices[::20])


@pytest.mark.parametrize("shape", [(700, 2000, 8), (9000, 130, 140), (20, 60_000, 40)])
@pytest.mark.parametrize("kind", ["noise", "far", "near copies", "outliers"])
def test_a_search_of_a_few_blocks_is_exact(kind, shape):
    x, y = points(kind, *shape)
    stream = Search(x, len(y))
    for piece in y.chunk(2):
        stream.add(piece)
    for distances, indices in imle.nearest(x, y), (stream.distances, stream.indices):
        assert_exact(x[::7], y, distances[::7], indices[::7])


def test_the_plan_follows_the_data(device):
    total = 8000 if device.type == "cpu" else 10**8  # a GPU is done with less before it has found the directions
    structured, noise = (
        plan.choose_screens(*(rows.to(device) for rows in points(kind, 4000, 8000, 400)), total)
        for kind in ("low rank", "noise")
    )
    assert len(structured[0].embedding.basis) <= (32 if device.type == "cpu" else 100)
    assert all(screen.embedding.basis is None for screen in noise)


@pytest.mark.parametrize("k", [None, 70])
@pytest.mark.parametrize("backend", ["matmul", "kdtree"])
@pytest.mark.parametrize("kind", KINDS)
def test_candidates_may_arrive_in_pieces(device, backend, kind, k):
    x, y = (rows.to(device) for rows in points(kind, 70, 900, 24))
    stream = Search(x, len(y), backend, k)
    for piece in y.split([1, 300, 64, 535]):
        stream.add(piece)
    assert_exact(x, y, stream.distances, stream.indices)


@pytest.mark.parametrize("scale", [1e-4, 300, 1e30])
def test_a_later_piece_may_be_of_another_scale(device, scale):
    x, y = (rows.to(device) for rows in points("noise", 700, 600, 160))
    y[200:400] *= scale
    stream = Search(x, 10**5, "matmul")
    for piece in y.split(200):
        stream.add(piece)
    assert_exact(x, y, stream.distances, stream.indices)


@pytest.mark.parametrize("backend", ["auto", "matmul"])
def test_autocast_and_reduced_precision_change_nothing(device, backend):
    x, y = (rows.to(device) for rows in points("near copies", 300, 4000, 200))
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            found = imle.nearest(x, y, backend)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_exact(x, y, *found)


@pytest.mark.parametrize("backend", search.BACKENDS)
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("side", ["queries", "candidates"])
def test_nan_is_an_error(device, backend, bad, side):
    arguments = dict(zip(["queries", "candidates"], (x.to(device) for x in points("noise", 9, 30, 2)), strict=True))
    arguments[side][7, 1] = bad
    with pytest.raises(ValueError, match=f"{side} contain NaN or infinity .first in row 7"):
        imle.nearest(**arguments, backend=backend)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(3, 2), torch.ones(3, 4)), "width 2 but candidates 4"),
        ((torch.ones(3, 2), torch.ones(0, 2)), "no candidates"),
        ((torch.ones(3, 2), torch.ones(3, 2), "faiss"), "unknown backend 'faiss'"),
        ((torch.tensor(1.0), torch.ones(3, 1)), "one row per point"),
        *(((torch.ones(3, 2), torch.ones(3, 2), "auto", k), f"number of candidates, not {k}") for k in (0, 4, 1.5)),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        imle.nearest(*arguments)


def test_images_arrays_and_no_queries():
    x, y = torch.randint(256, (9, 3, 4, 4), dtype=torch.uint8), torch.rand(50, 3, 4, 4).mul(255).bfloat16()
    assert_exact(x.flatten(1), y.flatten(1), *imle.nearest(x.numpy(), y.requires_grad_()))
    assert imle.nearest(np.array([0.0, 9.0])[::-1], [1, 5, 7])[1].tolist() == [2, 0]
    assert [len(result) for result in imle.nearest(x[:0], y)] == [0, 0]


def test_inputs_and_the_random_stream_are_left_alone():
    x, y = points("low rank", 2000, 4000, 200)
    before = x.clone(), y.clone(), torch.get_rng_state()
    imle.nearest(x, y)
    assert all(map(torch.equal, before, (x, y, torch.get_rng_state()), strict=True))


@pytest.mark.slow
def test_without_a_compiler_auto_works_and_keops_says_why(tmp_path):
    script = "import imle; x = [[0.0, 1, 2]]; print(imle.nearest(x, x)[1].item()); imle.nearest(x, x, 'keops')"
    environment = os.environ | {"PATH": str(tmp_path), "CXX": "", "KEOPS_CACHE_FOLDER": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert result.stdout.startswith("0\n")
    assert "KeOps cannot run here" in result.stderr
    assert "C++ compiler" in result.stderr.splitlines()[-1]


def chosen_backend(queries, candidates):
    stream = Search(queries, len(candidates))
    stream.add(candidates)
    return stream.backend


def test_auto_takes_the_tree_only_where_the_data_have_few_dimensions():
    x, y = points("noise", 2000, 8000, 16)
    plane = torch.randn(2, 16)
    assert chosen_backend(x[:, :2], y[:, :2]) == chosen_backend(x[:, :2] @ plane, y[:, :2] @ plane) == "kdtree"
    assert chosen_backend(x, y) == "matmul"


@pytest.mark.parametrize("lack", [None, "no toolkit"])
def test_auto_takes_keops_for_many_narrow_points_on_a_gpu(device, lack, monkeypatch):
    monkeypatch.setattr(keops, "why_unavailable", lambda *_: lack)
    narrow, wide = torch.zeros(9, 2, device=device), torch.zeros(9, 3072, device=device)
    chosen = [search._choose_backend(x, x, total) for x, total in [(narrow, 10**9), (narrow, 9), (wide, 10**9)]]
    assert [backend == "keops" for backend in chosen] == [device.type == "cuda" and not lack, False, False]


@pytest.mark.parametrize("precision", ["none", "bf16"])
def test_threads_leave_torchs_precision_as_it_was(request, precision):
    request.addfinalizer(lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "none"))
    torch.backends.mkldnn.matmul.fp32_precision = precision
    queries, candidates = torch.randn(200, 80), torch.randn(3000, 80)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: nearest(queries, candidates, "matmul")[1], range(48)))
    assert torch.backends.mkldnn.matmul.fp32_precision == precision
    assert (torch.stack(found) == torch.cdist(queries.double(), candidates.double()).argmin(1)).all()


@pytest.mark.parametrize("scale", [1e20, 1e37, 1e-30])
@pytest.mark.parametrize("width", [2, 40])
def test_distances_that_float32_cannot_hold_come_in_float64(scale, width):
    queries, candidates = scale * torch.randn(20, width), scale * torch.randn(50, width)
    expected = (queries.double()[:, None] - candidates).square().sum(2).min(1)
    torch.testing.assert_close(nearest(queries, candidates), tuple(expected), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("dtype", "offsets"), [("int64", [2**60]), ("int64", [-(2**63), 0, 2**63 - 1000]), ("uint64", [5, 2**64 - 1000])]
)
def test_whole_numbers_beyond_float64_are_matched_exactly(dtype, offsets):
    rng = np.random.default_rng(0)
    points = [[offset + int(step) for step in rng.integers(999, size=2)] for offset in offsets * 60]
    queries, candidates = points[:12], points[12:]
    exact = [[sum((a - b) ** 2 for a, b in zip(x, y, strict=True)) for y in candidates] for x in queries]
    distances, indices = nearest(np.array(queries, dtype), np.array(candidates, dtype))
    assert distances.tolist() == [row[index] for row, index in zip(exact, indices, strict=True)] == [*map(min, exact)]
    assert nearest(np.array(queries, dtype), np.array(candidates, dtype), k=3)[0].tolist() == [
        sorted(row)[:3] for row in exact
    ]
    with pytest.raises(UserError, match="beyond 2⁵³"):
        Search(torch.from_numpy(np.array(queries, dtype)), 9)


def test_the_search_does_without_torchs_private_operators(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(torch.ops, "onednn", object())
    queries, candidates = torch.randn(2000, 200), torch.randn(5000, 200)
    probes = products.has_int8, products._onednn_is_faster
    try:
        [probe.cache_clear() for probe in probes]
        assert [probe() for probe in probes] == [False, False]
        assert torch.equal(
            nearest(queries, candidates)[1], torch.cdist(queries.double(), candidates.double()).argmin(1)
        )
    finally:
        [probe.cache_clear() for probe in probes]
