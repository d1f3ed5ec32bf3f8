"""How much of an MNIST run's Parzen score is lost to speckle, on validation images.

python benchmarks/speckle.py RUN [RUN …]
"""

import torch
from measure import command_line, sized
from torch.nn.functional import conv2d

import imle
from imle.metrics import ParzenScore

COMPONENTS, COUNT, BLUR = 100, sized(10_000, 50), torch.tensor([0.1, 0.8, 0.1])
parser = command_line(__doc__)
parser.add_argument("runs", nargs="+")
runs, splits = parser.parse_args().runs, imle.data.mnist()

examples, held_out = splits.train[:].flatten(1), splits.validation[:].flatten(1)
minor_axes = torch.linalg.eigh(examples.T.cov())[1][:, :-COMPONENTS]
parzen = ParzenScore([(held_out, held_out)])
sets = {"Real digits": splits.train.at_most(COUNT)[:]} | {run: imle.load(run).sample(COUNT, seed=0) for run in runs}
print(f"| Samples | Squared length outside {COMPONENTS} principal components | Parzen | Blurred |\n|---|---|---|---|")
for name, images in sets.items():
    outside = ((images.flatten(1) - examples.mean(0)) @ minor_axes).square().sum(1).mean()
    blurred = conv2d(images, BLUR.outer(BLUR)[None, None], padding=1)
    sharp_score, blurred_score = (parzen.score(each.flatten(1))["parzen"] for each in (images, blurred))
    print(f"| {name} | {outside:.1f} | {sharp_score:.0f} | {blurred_score:.0f} |")
