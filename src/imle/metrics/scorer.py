from torch import Tensor


class Scorer:
    """Built on real examples, it gives named scores for a whole set of samples."""

    def score(self, samples: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError
