import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from imle.pairwise import kth_distance, logsumexp, overlaps, reductions


@settings(max_examples=30)
@given(st.integers(1, 80), st.integers(4, 80), st.integers(1, 20), st.sampled_from([0.0, 1e5]))
def test_reductions_agree_with_the_full_matrix(device, count, size, width, offset):
    x, y = torch.randn(count, width, device=device) + offset, torch.randn(size, width, device=device) + offset
    squared = (x.double()[:, None] - y.double()).square().sum(2)
    radii, bandwidths = (
        width * 3 * torch.rand(size, device=device),
        torch.tensor([0.01, 1, 30], device=device),
    )
    with torch.autocast(device.type):
        torch.testing.assert_close(kth_distance(x, y, 3), squared.sort(1).values[:, 2])
        own = radii[:1].expand(count) * torch.linspace(0, 1, count, device=device)
        held, candidates_inside, queries_inside = overlaps(x, y, own, radii)
        assert torch.equal(held.long(), (squared < own[:, None]).sum(1))
        assert torch.equal(candidates_inside, (squared < own[:, None]).any(0))
        assert torch.equal(queries_inside, (squared < radii).any(1))
        expected = (-squared[:, :, None] / bandwidths.double() ** 2).logsumexp(1)
        torch.testing.assert_close(logsumexp(x, y, bandwidths), expected, rtol=1e-6, atol=5e-3)
        torch.testing.assert_close(logsumexp(x, y, bandwidths[1:]), expected[:, 1:], rtol=1e-6, atol=1e-4)


def test_blocks_are_joined_in_order(monkeypatch):
    x, y = torch.randn(100, 3), torch.randn(9, 3)
    whole = logsumexp(x, y, torch.ones(1))
    monkeypatch.setitem(reductions._TILE_SCORES, "cpu", 1)
    torch.testing.assert_close(logsumexp(x, y, torch.ones(1)), whole, rtol=0, atol=1e-5)


def test_equal_points_are_exactly_zero_apart():
    x = torch.randn(50, 300) * 7 + 3
    assert kth_distance(x, x, 1).eq(0).all()
