"""The stored forms of the package's own objects.

Every name here, and every field name of a class in RECORDS, is part of the format: old files hold it. A field may
be added if it has a default. One that is renamed or removed needs a builder that translates the old parts.
"""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from bayesreg._api.model import Model
from bayesreg._api.result import Result
from bayesreg._core.errors import BayesregWarning, ConvergenceWarning, DataWarning, InputError, PriorWarning
from bayesreg._core.numerics.matrix import DenseMatrix, SparseMatrix
from bayesreg._core.specification import Specification
from bayesreg._data.dataset import Dataset, Rows
from bayesreg._data.design import Design
from bayesreg._engine.doubts import Doubt
from bayesreg._storage.netcdf import NewerFileError
from bayesreg.likelihoods import Likelihood
from bayesreg.priors import Prior

# Classes that are stored field by field, without leading underscores. Each is imported only if a file holds it.
RECORDS = {
    "mode": "_api.mode.Mode",
    "posterior": "_api.posterior.Posterior",
    "certificate": "_engine.optimise.certificate.Certificate",
    "draws": "_engine.target.Draws",
    "convergence": "_engine.sample.convergence.Convergence",
    "design": "_data.design.Design",
    "columns": "_data.design.ColumnEncoder",
    "crosscheck": "_api.crosscheck.CrossCheck",
    "path": "_api.path.Path",
    "tuning": "_api.tuning.Tuning",
    "assessment": "_api.assessment.Assessment",
    "sensitivity": "_api.sensitivity.Sensitivity",
    "loo": "_api.loo.Loo",
    "comparison": "_api.loo.Comparison",
    "selection": "_api.selection.Selection",
    "predictive": "_api.predictive.PredictiveCheck",
    "inference": "_api.inference.Inference",
    "influence": "_api.influence.Influence",
    "conditioning": "_api.conditioning.Conditioning",
    "stability": "_api.stability.Stability",
    "probes": "_api.probes.Probes",
    "report": "_report.page.Report",
}
# Parts with a value for each training row, which their result can do without.
_BY_ROW = {"mode": ["dual"], "tuning": ["predictions"], "selection": ["pareto_k"]}
_NAME_OF = {f"bayesreg.{place}": name for name, place in RECORDS.items()}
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

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise InputError("This needs the training rows, and was saved without them (data=False, or a fit on Dask).")


def has_rows(model: Model) -> bool:
    return not model._dataset.is_distributed


def record_class(name: str) -> Any:
    module, _, class_name = RECORDS[name].rpartition(".")
    return getattr(importlib.import_module(f"bayesreg.{module}"), class_name)


def stored_fields(record: Any) -> dict[str, str]:
    """The attribute of a dataclass or a named tuple that each stored name stands for."""
    is_dataclass = dataclasses.is_dataclass(record)
    names = [field.name for field in dataclasses.fields(record) if field.init] if is_dataclass else record._fields
    return {name.lstrip("_"): name for name in names}


def take_apart(value: Any, data: bool) -> tuple[str, dict[str, Any]] | None:
    """The stored name and parts of one of the package's objects. With `data` False the training rows stay out."""
    place = f"{type(value).__module__}.{type(value).__qualname__}"
    if place in _NAME_OF:
        return _NAME_OF[place], _record_parts(_NAME_OF[place], value, data)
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
        return value.kind, {"name": value.name, "arguments": {key: getattr(value, key) for key in stored_fields(value)}}
    if isinstance(value, Doubt):
        category = next(name for name, base in _WARNINGS.items() if issubclass(value.category, base))
        return "warning", {"category": category, "message": value.message}
    return None


def builders(trusted: bool) -> dict[str, Callable[..., Any]]:
    """All that a file can ask to have built, but for the plain values."""
    return {name: partial(_record, name) for name in RECORDS} | {
        "formula": partial(_formula, trusted),
        "model": _model,
        "rows": _dataset,
        "absent_rows": AbsentRows,
        "prior": partial(_specification, Prior),
        "likelihood": partial(_specification, Likelihood),
        "warning": lambda category, message: Doubt(_WARNINGS[category], message),
    }


def _record_parts(name: str, record: Any, data: bool) -> dict[str, Any]:
    parts = {stored: getattr(record, attribute) for stored, attribute in stored_fields(record).items()}
    if isinstance(record, Result) and not (data and record._model is not None and has_rows(record._model)):
        parts["model"] = None
    return parts if data else parts | dict.fromkeys(_BY_ROW.get(name, ()))


def _record(name: str, /, **parts: Any) -> Any:
    record = record_class(name)
    attributes = stored_fields(record)
    for unknown in parts.keys() - attributes.keys():
        raise NewerFileError(f"a {name} with the part {unknown!r}")
    return record(**{attributes[stored]: part for stored, part in parts.items()})


def _formula(trusted: bool, /, state: dict[str, Any]) -> Any:
    from bayesreg._data.formula.encoder import FormulaEncoder

    return FormulaEncoder.from_dict(state, trusted=trusted)


def _specification(base: type[Specification], /, name: str, arguments: dict[str, Any]) -> Specification:
    if name not in base.registry:
        raise NewerFileError(f"the {base.kind} {name!r}")
    for unknown in arguments.keys() - stored_fields(base.registry[name]).keys():
        raise NewerFileError(f"a {base.kind} with the setting {unknown!r}")
    return base.registry[name](**arguments)


def _model_parts(model: Model, with_rows: bool) -> dict[str, Any]:
    tuned = vars(model).get("_tuned") if with_rows and model.prior.tuning_criterion else None
    design = vars(model).get("_untuned", model._dataset).design  # With the likelihood's shift and labels, if known.
    return {
        "rows": model._dataset if with_rows else AbsentRows(design),
        "prior": model.prior,
        "likelihood": model.likelihood,
        "tuned_prior": None if tuned is None else tuned[0],
    }


def _model(rows: Dataset, prior: Prior, likelihood: Likelihood, tuned_prior: Prior | None) -> Model:
    model = Model._of(rows, prior, likelihood)
    if tuned_prior is not None:  # An α that was chosen once stays chosen.
        vars(model)["_tuned"] = tuned_prior, ()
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
    }


def _dataset(
    design: Design, standardised: Any, subtract: Any, source: Any, spread: Any, n_given: int, **by_row: Any
) -> Dataset:
    matrix = DenseMatrix(standardised) if subtract is None else SparseMatrix(standardised, subtract)
    rows = Rows(**by_row)
    if matrix.shape != (design.n_rows, design.names.size) or {len(rows.y), len(rows.weights)} != {design.n_rows}:
        raise ValueError("The rows do not match their design.")  # Compiled code would read past their ends.
    return Dataset(design=design, matrix=matrix, rows=rows, spread=spread, n_given=n_given, source=source)
