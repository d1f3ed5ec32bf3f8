"""Robust logistic regression by MMD (Alquier and Gerber, 2024)."""

from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.special import expit, logit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from imle.errors import UserError
from imle.models.families.family import Params
from imle.models.families.regression import Logistic
from imle.objectives.conditional import ConditionalMMD
from imle.objectives.kernels import Kernel
from imle.stats.coordinates import as_float64
from imle.stats.covariates import repeated
from imle.stats.design import Design, leverage_weights
from imle.stats.inputs import named
from imle.stats.regression import STEP, RegressionEstimator
from imle.stats.regression_objectives import Sample


class MMDClassifier(ClassifierMixin, RegressionEstimator):
    """Logistic regression for two classes, which wrong labels and leverage points cannot move far.

    On two values every kernel gives the same fit: "tilde" minimises the Brier score.

    Args:
        weigh_covariates: whether rows far from the covariates of both classes count less, down to nothing.
            The others are as for `MMDRegressor`.
    """

    fits = "classifier"

    def __init__(
        self,
        model: str | Logistic = "logistic",
        *,
        estimator: Literal["tilde", "hat"] = "tilde",
        weigh_covariates: bool = True,
        covariate_bandwidth: float | None = None,
        fit_intercept: bool = True,
        dependent: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.estimator, self.weigh_covariates = model, estimator, weigh_covariates
        self.covariate_bandwidth, self.fit_intercept = covariate_bandwidth, fit_intercept
        self.dependent, self.random_state = dependent, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """X is (rows, columns) and y holds two different labels. The others are as for `MMDRegressor`."""
        self._family = self.model if isinstance(self.model, Logistic) else named(self.model, {"logistic": Logistic})()
        design, labels, counts, offset = self._read(X, y, sample_weight, offset)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if getattr(getattr(y, "dtype", None), "ordered", False) and labels[np.argmin(y)] != self.classes_[0]:
            self.classes_, codes = self.classes_[::-1], 1 - codes  # an ordered Categorical says which comes second
        if (count := len(self.classes_)) != 2:
            raise UserError(f"Only binary classification is supported. {self._target} has {count} classes")
        cases, trust = repeated(counts.numpy()), np.ones(len(codes))
        if self.weigh_covariates:
            # A cloud for each class, or a small class that lies apart would be dropped whole.
            trust = np.maximum(*(leverage_weights(design.standard, cases[codes[cases] == code]) for code in (0, 1)))
        weights, self._trust = trust * counts.numpy(), as_float64(trust)
        design.balance(np.sqrt(weights / counts.mean().item()), np.zeros(design.values.shape[1]))
        self._share = np.average(codes, weights=weights)
        level = (logit(self._share) - np.average(offset, weights=weights)) * self.fit_intercept
        coef = np.linalg.lstsq(design.basis, np.eye(len(design.basis))[0] * level)[0]
        objective = ConditionalMMD(self._family, Kernel("gaussian", 0.1, torch.ones(1)), is_stabilised=False, nodes=2)
        x, shares = torch.from_numpy(design.values), as_float64(weights / weights.sum())
        sample = Sample(objective, x, as_float64(codes), offset, counts, shares, torch.full_like(offset, STEP))
        self._place(design, sample, {"coef": coef}, {}, 1)
        self._conclude(*self._solve(design))
        self.coef_, self.intercept_ = np.atleast_2d(self.params_["coef"]), np.array([self.params_["intercept"]])
        return self

    def decision_function(self, X: Any, **roles: Any) -> np.ndarray:
        """The log odds of the second of `classes_`."""
        return self._new_rows(X, roles)[2].numpy()

    def predict_proba(self, X: Any, **roles: Any) -> np.ndarray:
        return expit(self.decision_function(X, **roles)[:, None] * [-1, 1])

    def predict(self, X: Any, **roles: Any) -> np.ndarray:
        is_second = self.decision_function(X, **roles) > 0
        return self.classes_[is_second.astype(int)]

    def sample(self, X: Any, random_state: int | np.random.Generator | None = None, **roles: Any) -> np.ndarray:
        codes = super().sample(X, random_state, **roles)
        return self.classes_[codes.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _closeness(self, sample: Sample, params: Params) -> Tensor:
        chances = ((2 * sample.y - 1) * sample.eta(params)).sigmoid()
        return self._trust * (chances / (1 - self._share + sample.y * (2 * self._share - 1))).clamp_max(1)

    def _why_unbounded(self, design: Design, sample: Sample, params: Params) -> str | None:
        margins = (2 * sample.y - 1) * sample.eta(params)
        if not (is_settled := margins > 5).any() or (margins[sample.weights > 1e-100] < -5).any():
            return None
        groups = [design.standard[((sample.y == code) & (sample.weights > 1e-100)).numpy()] for code in (0, 1)]
        alone = (groups[0].max(0) <= groups[1].min(0)) | (groups[1].max(0) <= groups[0].min(0))
        names = [name for column, name in enumerate(self._columns) if alone[column] and column not in self._dropped]
        if names:
            return f"the classes are separable by {' and by '.join(names)}"
        return f"the classes are separable by {self._runaway_columns(design, is_settled)}"

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"Response": f"{self._target}, the odds of {self.classes_[1]} to {self.classes_[0]}"}
