"""5x5 convolution by Winograd's minimal filtering, F(4x4, 5x5) (Lavin and Gray, 2016).

A 4x4 tile of outputs takes 64 products for each pair of channels instead of 400. cuDNN chooses such
algorithms by itself; on a CPU without bf16 this is what makes conv20 affordable.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_OUT, _KERNEL, _IN = 4, 5, 8  # sides of an output tile, of the kernel and of an input tile
_FEWEST_CHANNELS, _FEWEST_TILES = 48, 32  # under these, the transforms cost more than they save
_TILES_AT_ONCE = 256  # enough to keep the products busy, few enough to stay in the cache


class Conv2d(nn.Conv2d):
    """A size-preserving convolution without bias. It agrees with torch's to about 1e-5, relative."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int) -> None:
        super().__init__(inputs, outputs, kernel_size, padding=kernel_size // 2, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not self._winograd_pays(input):
            return super().forward(input)
        return _Winograd.apply(input.permute(0, 2, 3, 1), self.weight).permute(0, 3, 1, 2)

    def _winograd_pays(self, images: Tensor) -> bool:
        count, _, height, width = images.shape
        return (
            images.is_cpu
            and not torch.is_autocast_enabled("cpu")
            and self.kernel_size == (_KERNEL, _KERNEL)
            and min(self.in_channels, self.out_channels) >= _FEWEST_CHANNELS
            and height % _OUT == width % _OUT == 0
            and count * height * width >= _FEWEST_TILES * _OUT**2
        )


class _Winograd(torch.autograd.Function):
    """Images are (batch, height, width, channels). Tiles are made again in the backward pass, not kept."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(images, weight)
        return _convolve(images, weight)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        images, weight = context.saved_tensors
        from_output, from_kernel, _ = _transforms(weight.dtype)
        outputs, inputs = weight.shape[:2]
        total = weight.new_zeros(_IN**2, outputs, inputs)
        for batch in _batches(images):
            spread = _transformed(_tiles(gradient[batch], _OUT), from_output)
            total.baddbmm_(spread.mT, _transformed_inputs(images[batch]))
        weight_gradient = (total.view(_IN**2, -1).T @ from_kernel).view_as(weight)
        return _convolve(gradient, weight, backwards=True), weight_gradient


def _convolve(images: Tensor, weight: Tensor, backwards: bool = False) -> Tensor:
    """Backwards, the kernel is flipped and inputs and outputs change places."""
    from_output, from_kernel, _ = _transforms(weight.dtype)
    from_kernel = from_kernel.flip(1) if backwards else from_kernel
    filters = (from_kernel @ weight.reshape(-1, _KERNEL**2).T).view(_IN**2, *weight.shape[:2])
    filters = filters if backwards else filters.mT
    result = images.new_empty(*images.shape[:3], filters.shape[2])
    for batch in _batches(images):
        products = torch.bmm(_transformed_inputs(images[batch]), filters)
        tiles = _tiles(result[batch], _OUT)
        tiles.copy_(_on_both_sides(from_output.T, products.view(_IN, _IN, -1)).view(tiles.shape))
    return result


def _transformed_inputs(images: Tensor) -> Tensor:
    padded = nn.functional.pad(images, (0, 0, *[_KERNEL // 2] * 4))
    return _transformed(_tiles(padded, _IN), _transforms(images.dtype)[2])


def _transformed(tiles: Tensor, matrix: Tensor) -> Tensor:
    """`_on_both_sides` of a view of tiles: (64, tiles, channels)."""
    length = tiles[0, 0].numel()
    # Rows a power of two apart would evict each other from the cache, at twice the cost.
    rows = tiles.new_empty(*tiles.shape[:2], length + 16)
    rows[..., length:] = 0
    rows[..., :length].view(tiles.shape).copy_(tiles)
    return _on_both_sides(matrix, rows)[..., :length].view(_IN**2, -1, tiles.shape[-1])


def _on_both_sides(matrix: Tensor, tiles: Tensor) -> Tensor:
    """M d Mᵀ for tiles (side, side, ·). One side after the other takes a quarter of the arithmetic."""
    down = (matrix @ tiles.flatten(1)).view(len(matrix), *tiles.shape[1:])
    return torch.bmm(matrix.expand(len(matrix), -1, -1), down)


def _tiles(images: Tensor, side: int) -> Tensor:
    """A view (side, side, batch, tile row, tile column, channels) of tiles that start every four pixels."""
    return images.unfold(1, side, _OUT).unfold(2, side, _OUT).permute(4, 5, 0, 1, 2, 3)


def _batches(images: Tensor) -> Iterator[slice]:
    step = max(1, _TILES_AT_ONCE * _OUT**2 // (images.shape[1] * images.shape[2]))
    return (slice(start, start + step) for start in range(0, len(images), step))


@cache
def _transforms(dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """A, G ⊗ G and Bᵀ of Y = Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A: Toom-Cook at 0, ±1, ±2, ±1/2 and infinity."""
    points = torch.tensor([0, 1, -1, 2, -2, 0.5, -0.5], dtype=torch.float64)

    def evaluate(terms: int) -> Tensor:
        return torch.cat([torch.vander(points, terms, increasing=True), torch.eye(terms)[-1:]])

    a, g, b = evaluate(_OUT), evaluate(_KERNEL), evaluate(_IN).inverse().T.contiguous()
    return a.to(dtype), g.kron(g).to(dtype), b.to(dtype)
