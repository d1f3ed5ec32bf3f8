import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from imle.pairwise import count_within, kth_distance, logsumexp, reductions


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
        assert torch.equal(count_within(x, y, radii), (squared < radii).sum(1))
        expected = (-squared[:, :, None] / bandwidths.double() ** 2).logsumexp(1)
        torch.testing.assert_close(logsumexp(x, y, bandwidths), expected, rtol=1e-6, atol=1e-5)


def test_blocks_are_joined_in_order(monkeypatch):
    x, y = torch.randn(100, 3), torch.randn(9, 3)
    whole = kth_distance(x, y, 2)
    monkeypatch.setitem(reductions._TILE_SCORES, "cpu", 1)
    torch.testing.assert_close(kth_distance(x, y, 2), whole)


def test_equal_points_are_exactly_zero_apart():
    x = torch.randn(50, 300) * 7 + 3
    assert kth_distance(x, x, 1).eq(0).all()
