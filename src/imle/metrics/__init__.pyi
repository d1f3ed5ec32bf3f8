from .accumulating import Copying as Copying
from .accumulating import FrechetDistance as FrechetDistance
from .accumulating import KernelDistance as KernelDistance
from .accumulating import MatchDistance as MatchDistance
from .accumulating import ModeCoverage as ModeCoverage
from .accumulating import ParzenScore as ParzenScore
from .accumulating import PrecisionRecall as PrecisionRecall
