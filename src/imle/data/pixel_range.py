"""Which values are black and white, for a set of images that is not stored in bytes."""

import logging

Range = tuple[float, float]

_CUSTOMARY = ((0, 1), (-1, 1), *((0, 2**bits - 1) for bits in range(8, 17, 2)))
_LEAST_USED = 1 / 8


def black_and_white(low: float, high: float, source: object) -> Range:
    """The narrowest customary range that holds the values, or their own if they would leave it mostly unused."""
    fitting = [ends for ends in _CUSTOMARY if ends[0] - 1e-3 <= low and high <= ends[1] + 1e-3]
    is_used = fitting and (low == high or high - low >= _LEAST_USED * (fitting[0][1] - fitting[0][0]))
    black, white = fitting[0] if is_used else (low, max(high, low + 1e-30 + 1e-9 * abs(low)))
    logging.getLogger(__name__).warning(
        f"The values of {source} run from {low:g} to {high:g}, so {black:g} is taken as black and {white:g} as white."
    )
    return black, white
