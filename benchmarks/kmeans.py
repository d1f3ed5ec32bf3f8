"""Scores 10,000 k-means centres of MNIST as if they were samples: a model that only averages.

python benchmarks/kmeans.py
"""

import torch
from measure import command_line, sized
from sklearn.cluster import k_means

from imle.data import mnist
from imle.metrics.evaluation import Evaluation
from imle.report.scores import as_text, score_rows

command_line(__doc__).parse_args()
splits = mnist()
examples, start = (split[:].flatten(1).numpy() for split in (splits.train, splits.train.at_most(sized(10_000, 20))))
centres = torch.from_numpy(k_means(examples, len(start), init=start, max_iter=8)[0])
print(as_text(score_rows(Evaluation(splits)(centres.view(-1, *splits.shape)))))
