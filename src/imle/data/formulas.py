"""Formulas such as `y ~ dose * site + offset(log(years))`. formulaic parses them and codes their categories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from imle.data.columns import name_key
from imle.data.expressions import Expression, as_category
from imle.errors import UserError

MOST_COLUMNS = 2000
_ANY = "any other column"


class Covariates(NamedTuple):
    x: pd.DataFrame  # of numbers, without the intercept
    terms: dict[str, list[str]]  # the columns of each
    roles: dict[str, np.ndarray]  # offset, weights and trials, where there are any


@dataclass
class Formula:
    """Its fields are plain values, from which it can be made again.

    Args:
        available: the table's columns, for a `.` to stand for those that are not in the response.
        states: the levels, centres and knots that the first rows had.
    """

    text: str
    available: Sequence[str] = ()
    states: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            context = {"__formulaic_variables_available__": self.available}
            parsed: Any = formulaic.Formula.from_spec(str(self.text), context=context)
            ((response,),), terms = (term.factors for term in parsed.lhs), [term.factors for term in parsed.rhs]
            self.has_intercept = any(factors[0].expr == "1" for factors in terms)
            self.response = _expression(response)
            terms = [[*map(_expression, factors)] for factors in terms if factors[0].expr != "1"]
        except UserError:
            raise
        except (AttributeError, FormulaicError, RecursionError, SyntaxError, ValueError) as error:
            cause = str(error).splitlines()[0] if isinstance(error, FormulaicError | SyntaxError) else ""
            raise UserError(
                f"cannot read the formula {self.text!r:.80}. Write it as y ~ a + b. {cause}".strip()
            ) from error
        self._roles = [factors[0] for factors in terms if len(factors) == 1 and factors[0].role]
        self._terms = [factors for factors in terms if factors[0] not in self._roles]
        for factor in (factor for factors in self._terms for factor in factors if factor.role):
            raise UserError(f"{factor.text} must be a term by itself")
        if not self._terms:
            raise UserError(f"the formula {self.text!r:.80} has no covariate")

    def columns(self, to_fit: bool) -> list[str]:
        """Those that its right side reads. Only a fit needs the weights."""
        factors = [*(factor for factors in self._terms for factor in factors), *self._wanted_roles(to_fit)]
        return list(dict.fromkeys(name for factor in factors for name in factor.columns))

    def responses(self, rows: pd.DataFrame) -> pd.Series:
        values = self.response.evaluate(lambda name: _find(rows, name), self.states)
        return pd.Series(values, name=self.response.text)

    def covariates(self, rows: Any, to_fit: bool = False) -> Covariates:
        rows, roles = pd.DataFrame(rows), dict[str, np.ndarray]()

        def column(name: str) -> Any:
            if pd.api.types.is_numeric_dtype(cells := _find(rows, name)):
                return cells.to_numpy(float, na_value=np.nan)
            if cells.dtype.kind in "mM":
                raise TypeError(f"{name} holds times: give them as numbers")
            return as_category(cells, self.states.setdefault(name, {}))

        for factor in self._wanted_roles(to_fit):
            values = factor.evaluate(column, self.states) * np.ones(len(rows))
            roles[str(factor.role)] = roles.get(str(factor.role), 0) + values
        found = {f.text: f.evaluate(column, self.states) for factors in self._terms for f in factors}
        names = [[factor.text for factor in factors] for factors in self._terms]
        check_width(sum(math.prod(len(getattr(found[name], "categories", "x")) for name in term) for term in names))
        terms = [Term([Factor(name, eval_method="lookup") for name in term]) for term in names]
        matrix = formulaic.SimpleFormula(
            [Term([Factor("1", eval_method="literal")])] * self.has_intercept + terms
        ).get_model_matrix(
            pd.DataFrame(index=range(len(rows))),
            context={name: pd.Series(v) if isinstance(v, pd.Categorical) else v for name, v in found.items()},
            na_action="ignore",
        )
        places = matrix.model_spec.term_indices
        columns = {":".join(name): [*matrix.columns[places[term]]] for name, term in zip(names, terms, strict=True)}
        return Covariates(pd.DataFrame(matrix).iloc[:, int(self.has_intercept) :].astype(float), columns, roles)

    def _wanted_roles(self, to_fit: bool) -> list[Expression]:
        return [factor for factor in self._roles if to_fit or factor.role != "weights"]


def columns_of(text: str) -> tuple[list[str], list[str] | None]:
    """Those of the response, and the others that a formula reads: None if it takes them all."""
    formula = Formula(text, [_ANY])
    return formula.response.columns, None if _ANY in (others := formula.columns(to_fit=True)) else others


def check_width(count: int) -> None:
    if count > MOST_COLUMNS:
        raise UserError(
            f"the categories make {count:,} columns, and the limit is {MOST_COLUMNS:,}: is one an identifier?"
        )


def _expression(factor: Factor) -> Expression:
    if factor.eval_method is Factor.EvalMethod.LITERAL:
        raise ValueError
    return Expression(factor.expr, factor.eval_method is Factor.EvalMethod.LOOKUP)


def _find(rows: pd.DataFrame, name: str) -> pd.Series:
    """In any letter case, as a file's columns are found."""
    alike = [known for known in rows if known == name] or [k for k in rows if name_key(str(k)) == name_key(name)]
    if len(alike) != 1:
        raise ValueError(f"there is no one column {name!r} among {', '.join(map(str, rows.columns[:30]))}")
    return rows[alike[0]].reset_index(drop=True).infer_objects()
