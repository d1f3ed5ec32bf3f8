"""Scores 10,000 k-means centres of MNIST as if they were samples: a model that only averages.

python benchmarks/kmeans.py
"""

import torch

import imle
from imle.data import mnist
from imle.metrics.evaluation import Evaluation
from imle.report.scores import as_text, score_rows

splits = mnist()
examples, centres = splits.train[:].flatten(1), splits.train.at_most(10_000)[:].flatten(1)
for _ in range(8):  # Lloyd's iterations; a centre without members stays where it is
    _, cluster = imle.nearest(examples, centres)
    sizes = cluster.bincount(minlength=len(centres))[:, None]
    centres = torch.where(sizes > 0, torch.zeros_like(centres).index_add_(0, cluster, examples) / sizes, centres)
print(as_text(score_rows(Evaluation(splits)(centres.view(-1, *splits.shape)))))
