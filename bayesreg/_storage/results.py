"""The package's own objects as the named parts of `schema`, and back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from bayesreg._api.model import Mode, Model, Posterior
from bayesreg._core.errors import BayesregWarning, ConvergenceWarning, DataWarning, Doubt, InputError, PriorWarning
from bayesreg._core.numerics.jit import Array
from bayesreg._core.numerics.matrix import DenseMatrix, SparseMatrix
from bayesreg._core.parameters import Hyperprior
from bayesreg._core.specification import Specification, setting_names
from bayesreg._data.dataset import Dataset, Rows
from bayesreg._data.design import Design
from bayesreg._engine.blocks import LOCAL_PREFIX, SCALE_PREFIX
from bayesreg._engine.draws import Draws
from bayesreg._engine.regression import Regression
from bayesreg._storage.netcdf import NewerFileError
from bayesreg._storage.schema import BY_ROW, FITS, RECORDS, Record
from bayesreg.likelihoods import Likelihood
from bayesreg.priors._base import DEFAULT_BLOCK, Prior

_NAME_OF = {record.place: name for name, record in RECORDS.items()}
_FORMULA = "bayesreg._data.formula.encoder.FormulaEncoder"
_WARNINGS = {"convergence": ConvergenceWarning, "data": DataWarning, "prior": PriorWarning, "other": BayesregWarning}


@dataclasses.dataclass(frozen=True, eq=False)
class AbsentRows:
    """The dataset of a model that a study holds, when the study was saved without its rows."""

    design: Design

    is_distributed = True  # As on Dask, the rows are elsewhere.

    def bind(self, likelihood: Likelihood) -> tuple[Design, AbsentRows]:
        """The design serves predictions. The arrays are as absent as the rows."""
        return self.design, self

    def labels(self, likelihood: Likelihood) -> tuple[Any, ...] | None:
        return self.design.labels

    def in_frame(self, *arguments: Any) -> AbsentRows:
        return self

    def take(self, columns: Array) -> AbsentRows:
        return self

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise InputError("This needs the training rows, and was saved without them (data=False, or a fit on Dask).")


def has_rows(model: Model) -> bool:
    return not model._regression.dataset.is_distributed


def take_apart(value: Any, data: bool) -> tuple[str, dict[str, Any]] | None:
    """The stored name and parts of one of the package's objects. With `data` False the training rows stay out."""
    place = f"{type(value).__module__}.{type(value).__qualname__}"
    if place in _NAME_OF:
        return _NAME_OF[place], _parts(_NAME_OF[place], value, data)
    if isinstance(value, Mode | Posterior):
        name, model = "mode" if isinstance(value, Mode) else "posterior", value._model
        return name, _parts(name, value._answer, data) | {
            "model": model if data and model and has_rows(model) else None
        }
    if isinstance(value, Draws):
        return "draws", _draws_parts(value)
    if place == _FORMULA:
        return "formula", {"state": value.to_dict()}
    if isinstance(value, Model):
        return "model", _model_parts(value, data and has_rows(value))
    if isinstance(value, Dataset):
        return "rows", _dataset_parts(value)
    if isinstance(value, AbsentRows):
        return "absent_rows", {"design": value.design}
    if isinstance(value, Specification) and value.registry.get(getattr(value, "name", "")) is type(value):
        # Defaults are stored too, in case a later release changes one.
        return value.kind, {"name": value.name, "arguments": {key: getattr(value, key) for key in setting_names(value)}}
    if isinstance(value, Doubt):
        category = next(name for name, base in _WARNINGS.items() if issubclass(value.category, base))
        return "warning", {"category": category, "message": value.message}
    return None


def builders(trusted: bool) -> dict[str, Callable[..., Any]]:
    """All that a file can ask to have built, but for the plain values."""
    return {name: partial(_built, name, record) for name, record in RECORDS.items()} | {
        "mode": partial(_fit, "mode", Mode),
        "posterior": partial(_fit, "posterior", Posterior),
        "draws": _draws,
        "hyperprior": partial(_specification, Hyperprior),
        "formula": partial(_formula, trusted),
        "model": _model,
        "rows": _dataset,
        "absent_rows": AbsentRows,
        "prior": partial(_specification, Prior),
        "likelihood": partial(_specification, Likelihood),
        "warning": lambda category, message: Doubt(_WARNINGS[category], message),
    }


def _parts(name: str, value: Any, data: bool) -> dict[str, Any]:
    parts = {part: getattr(value, attribute) for part, attribute in (FITS | RECORDS)[name].attributes.items()}
    return parts if data else parts | dict.fromkeys(BY_ROW.get(name, ()))


def _built(name: str, record: Record, /, **parts: Any) -> Any:
    for unknown in parts.keys() - record.attributes.keys():
        raise NewerFileError(f"a {name} with the part {unknown!r}")
    return record.kind(**{record.attributes[part]: value for part, value in parts.items()})


def _fit(name: str, wrapper: Any, /, model: Model | None, **parts: Any) -> Any:
    source = None if model is None else model._regression.tuned or model._regression
    return wrapper(dataclasses.replace(_built(name, FITS[name], **parts), source=source), model)


def _draws_parts(draws: Draws) -> dict[str, Any]:
    def by_block(prefix: str) -> dict[str, Array]:
        return {key.removeprefix(prefix): values for key, values in draws.values.items() if key.startswith(prefix)}

    others = ("sigma", SCALE_PREFIX, LOCAL_PREFIX)
    return {
        "theta": draws.theta,
        "sigma": draws.sigma,
        "shapes": {key: values for key, values in draws.values.items() if not key.startswith(others)},
        "scales": by_block(SCALE_PREFIX),
        "local_scales": by_block(LOCAL_PREFIX),
        "chains": draws.chains,
        "diverging": draws.diverging,
    }


def _draws(
    theta: Array, sigma: Array, shapes: Mapping[str, Array], scales: Mapping[str, Array],
    local_scales: Mapping[str, Array], chains: int, diverging: Array | None,
) -> Draws:  # fmt: skip
    values = {"sigma": sigma, **shapes} | {SCALE_PREFIX + block: s for block, s in scales.items()}
    return Draws(
        theta, values | {LOCAL_PREFIX + block: local for block, local in local_scales.items()}, chains, diverging
    )


def _formula(trusted: bool, /, state: dict[str, Any]) -> Any:
    from bayesreg._data.formula.encoder import FormulaEncoder

    return FormulaEncoder.from_dict(state, trusted=trusted)


def _specification(base: type[Specification], /, name: str, arguments: dict[str, Any]) -> Specification:
    if name not in base.registry:
        raise NewerFileError(f"the {base.kind} {name!r}", "If it is your own, first import the module that defines it.")
    for unknown in arguments.keys() - set(setting_names(base.registry[name])):
        raise NewerFileError(f"a {base.kind} with the setting {unknown!r}")
    return base.registry[name](**arguments)


def _model_parts(model: Model, with_rows: bool) -> dict[str, Any]:
    regression = model._regression
    design = vars(regression).get("arrays", [regression.dataset.design])[0]  # With y's shift and labels, if known.
    return {
        "rows": regression.dataset if with_rows else AbsentRows(design),
        "prior": model.prior,
        "likelihood": model.likelihood,
        "tuned_prior": regression.tuned.prior if regression.tuned and with_rows else None,
        "focus": regression.focus,
        "held_scales": dict(regression.held_scales),
    }


def _model(
    rows: Dataset, prior: Prior, likelihood: Likelihood, tuned_prior: Prior | None, focus: str = DEFAULT_BLOCK,
    held_scales: Mapping[str, float] | None = None,
) -> Model:  # fmt: skip
    regression = Regression(rows, prior, likelihood, focus, held_scales or {})
    model = Model._of(regression)
    if tuned_prior is not None:  # An α that was chosen once stays chosen.
        regression.tuned = regression.replace(prior=tuned_prior, tuned_by=regression.criteria)
    return model


def _dataset_parts(dataset: Dataset) -> dict[str, Any]:
    rows, matrix = dataset.rows, dataset.matrix
    return {
        "design": dataset.design,
        "standardised": matrix.values,
        "subtract": matrix.centre if isinstance(matrix, SparseMatrix) else None,
        "source": dataset.source,
        "spread": dataset.spread,
        "n_given": dataset.n_given,
        "y": rows.y,
        "weights": rows.weights,
        "offset": rows.offset,
        "labels": rows.labels,
        "positions": rows.positions,
        "trials": rows.trials,
        **({} if rows.strata is None else {"strata": rows.strata}),
    }


def _dataset(
    design: Design, standardised: Any, subtract: Any, source: Any, spread: Any, n_given: int, **by_row: Any
) -> Dataset:
    matrix = DenseMatrix(standardised) if subtract is None else SparseMatrix(standardised, subtract)
    rows = Rows(**by_row)
    if matrix.shape != (design.n_rows, design.names.size) or {len(rows.y), len(rows.weights)} != {design.n_rows}:
        raise ValueError("The rows do not match their design.")  # Compiled code would read past their ends.
    return Dataset(design=design, matrix=matrix, rows=rows, spread=spread, n_given=n_given, source=source)
