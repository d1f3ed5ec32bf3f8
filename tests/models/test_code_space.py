import pytest
import torch

from imle.models import MLP, ResidualGenerator
from imle.models.condition import Condition
from imle.models.networks.cells import Cells
from imle.models.networks.code_space import CodeSpace
from imle.models.sampling import Sampler


def two_clouds(counts, spreads):
    return torch.cat(
        [torch.randn(n, 2) * torch.tensor(s) + at for n, s, at in zip(counts, spreads, (-9, 9), strict=True)]
    )


def test_cells_restore_shares_and_spreads_even_of_a_flat_prior():
    codes, drawn = two_clouds([6000, 2000], [(1, 0.5), (0.3, 2)]), two_clouds([4000, 4000], [(0.2, 0), (0.2, 0.2)])
    made = Cells(2, 2, 1, None).fitted(drawn, codes, None)(drawn, torch.randn(8000, 2), None)
    is_first = made[:, 0] < 0
    assert is_first.float().mean() == pytest.approx(0.75, abs=0.02)
    assert [*made[is_first].std(0), *made[~is_first].std(0)] == pytest.approx([1, 0.5, 0.3, 2], rel=0.07)


@pytest.mark.parametrize("seed", [6, 11, 13])
def test_a_collapsed_prior_is_spread_over_all_cells(seed):
    torch.manual_seed(seed)
    codes, drawn = torch.randn(4000, 8), 3 + 0.02 * torch.randn(4000, 8)
    made = Cells(8, 30, 1, None).fitted(drawn, codes, None)(drawn, torch.randn(4000, 8), None)
    torch.testing.assert_close(made.T.cov(), codes.T.cov(), atol=0.05, rtol=0)


def test_no_seed_repeats_the_draws_that_the_cells_were_fitted_to():
    """Its samples would be nearer to the data than any others."""
    prior, seen = MLP((4,), 4, 8), []
    prior.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, 0].clone()))
    model = CodeSpace(prior, MLP((2,), 4, 8), Cells(4, 2, 1, None)).with_prior(prior, torch.randn(100, 4), None)
    fitted = torch.cat(seen)
    for seed in range(3):
        seen.clear()
        Sampler(model).sample(200, seed=seed)
        assert torch.isin(torch.cat(seen), fitted).float().mean() < 0.05


def test_a_class_keeps_to_its_own_cells():
    labels, drawn = torch.arange(2).repeat_interleave(500), torch.randn(1000, 2)
    cells = Cells(2, 10, 1, Condition.of(labels)).fitted(drawn, two_clouds([500, 500], [1, 1]), labels)
    assert torch.equal((cells(drawn, torch.randn(1000, 2), labels)[:, 0] > 0).long(), labels)


@pytest.mark.parametrize(
    ("shape", "stages"), [((3, 32, 32), 3), ((1, 28, 28), 3), ((3, 256, 256), 6), ((3, 45, 70), 5)]
)
def test_the_residual_generator_has_an_output_at_every_stage(shape, stages):
    model, latents = ResidualGenerator(shape, 4, 16), torch.randn(3, 4)
    pyramid = model.pyramid(latents)
    assert (len(pyramid), pyramid[-1].shape[1:]) == (stages, shape)
    torch.testing.assert_close(Sampler(model).decode(latents[:1]), pyramid[-1][:1])


def test_contrast_multiplies_the_log_odds_of_each_pixel():
    parts, latents = (MLP((4,), 2, 8), MLP((1, 5, 5), 4, 8), Cells(4, 2, 1, None)), torch.randn(9, 6)
    plain, sharper = CodeSpace(*parts), CodeSpace(*parts, contrast=1.5)
    torch.testing.assert_close(sharper(latents).logit(), 1.5 * plain(latents).logit())
    assert sharper.with_decoder(parts[1]).with_prior(parts[0], torch.randn(100, 4), None).contrast == 1.5
