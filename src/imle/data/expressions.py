"""The arithmetic within a formula, as in log(dose + 1). It is interpreted here, so nothing else can be run."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from imle.errors import UserError

ROLES = ("offset", "weights", "trials")  # terms that are no covariates
_PLAIN = {name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")}
_LEARNED = ("center", "scale", "poly", "bs")  # which keep what they found in the first rows
_MOST_DEGREES = 50
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power},
    **{ast.USub: np.negative, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne},
}


class Expression:
    def __init__(self, text: str, is_name: bool = False) -> None:
        self.text, self._aliases = text, dict[str, str]()
        code = "" if is_name else sanitize_variable_names(text, {}, self._aliases).strip()
        self._tree = ast.Name(text) if is_name else ast.parse(code, mode="eval").body
        self.columns = list(dict.fromkeys(self._check(self._tree)))
        self.role = name if (name := _function(self._tree)) in ROLES else None

    def evaluate(self, column: Callable[[str], Any], states: dict[str, Any]) -> Any:
        """An array, a Categorical or several columns. `states` is filled by the first call, and read by later ones."""

        def value(node: Any) -> Any:
            match node:
                case ast.Name(name):
                    return column(self._aliases.get(name, name))
                case ast.Constant(constant):
                    return constant
                case ast.Compare(left, [op], [right]):
                    return np.asarray(_OPERATORS[type(op)](value(left), value(right)), float)
                case ast.BinOp(left, op, right):
                    return _OPERATORS[type(op)](number(left), number(right))
                case ast.UnaryOp(op, operand):
                    return _OPERATORS[type(op)](number(operand))
            name, (first, *others) = _function(node), node.args
            named = {keyword.arg: value(keyword.value) for keyword in node.keywords}
            if name == "C":
                return as_category(value(first), states.setdefault(ast.unparse(node), {}), *map(value, others), **named)
            if name not in _LEARNED:
                if others or named:
                    raise TypeError(f"{name} takes one argument")
                return _PLAIN.get(name, np.positive)(number(first))
            state = states.setdefault(ast.unparse(node), {})
            result = TRANSFORMS[name](number(first), *map(value, others), **named, _state=state)
            state |= _without_numpy(state)
            return result

        def number(node: ast.AST) -> np.ndarray:
            if isinstance(found := value(node), pd.Categorical | str):
                raise TypeError(f"{ast.unparse(node)} is not a number")
            return np.asarray(found, float)

        try:
            with np.errstate(all="ignore"):
                return _finite(value(self._tree))
        except (LookupError, OverflowError, TypeError, ValueError) as error:
            raise UserError(f"{self.text}: {error}") from error

    def _check(self, node: ast.AST) -> list[str]:
        """The columns that it reads."""
        match node:
            case ast.Name(name):
                return [self._aliases.get(name, name)]
            case ast.Constant(int() | float() | str()):
                return []
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return self._check(left) + self._check(right)
            case ast.UnaryOp(ast.USub(), operand):
                return self._check(operand)
            case ast.Call(args=[first, *others]) if _function(node) in (*_PLAIN, *_LEARNED, *ROLES, "C", "I"):
                settings = [*others, *(keyword.value for keyword in node.keywords)]
                most = _MOST_DEGREES if _function(node) in _LEARNED else np.inf
                if all(
                    isinstance(s, ast.Constant) and (isinstance(s.value, str) or _is_within(s.value, most))
                    for s in settings
                ):
                    return self._check(first)
        known = ", ".join([*_PLAIN, *_LEARNED, "C", "I", *ROLES])
        raise UserError(f"a formula cannot hold {ast.unparse(node):.60}: it knows arithmetic, comparisons and {known}")


def as_category(values: Any, state: dict[str, Any], reference: Any = None) -> pd.Categorical:
    """With the levels in `state`, or else with those that occur, of which `reference` or the first is the baseline."""
    found = pd.Categorical(values).remove_unused_categories()
    found = found.rename_categories([_label(level) for level in found.categories])
    if "levels" not in state:
        if reference is not None and _label(reference) not in found.categories:
            raise UserError(f"there is no category {reference!r} among {', '.join(found.categories[:20])}")
        state["levels"] = sorted(found.categories, key=lambda level: reference is None or level != _label(reference))
    for level in found.categories.difference(state["levels"]):
        raise UserError(f"the category {level!r} is new: the fit knows {', '.join(state['levels'][:20])}")
    if found.isna().any():
        raise UserError(f"a category is missing, first in row {found.isna().argmax()}")
    return found.set_categories(state["levels"])


def _finite(values: Any) -> Any:
    if isinstance(values, np.ndarray) and values.ndim == 1 and (is_bad := ~np.isfinite(values)).any():
        raise ValueError(f"it is missing or infinite in {is_bad.sum():,} rows, first row {is_bad.argmax()}")
    return values


def _label(level: Any) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)


def _is_within(value: Any, most: float) -> bool:
    return isinstance(value, int | float) and value <= most


def _function(node: ast.AST) -> str:
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else ""


def _without_numpy(value: Any) -> Any:
    """So that a checkpoint can hold it."""
    return (
        {key: _without_numpy(part) for key, part in value.items()}
        if isinstance(value, dict)
        else np.array(value).tolist()
    )
