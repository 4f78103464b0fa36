"""What a user's program can see of the package, as plain data, and how two such views are compared."""

import contextlib
import inspect
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

import bayesreg as br
from tests.release import cases

_SCALARS = ("intercept", "sigma", "alpha", "objective")
_SOLVER_ERROR = 1e-6
# With a mean and a deviation from 16 seeds, a new seed is this far off about 3 times in 100,000 (t, 15 df).
_DEVIATIONS = 6
# Methods that return a table, and need no argument.
_TABLES = ("summary", "test")


def attributes(thing):
    """The public attributes of an instance, without those that refuse for want of rows or do not apply."""
    found = {}
    for name in dir(thing):
        if not name.startswith("_"):
            with contextlib.suppress(br.InputError):
                found[name] = getattr(thing, name)
    return found


def parameters(function):
    """The name, kind and default of each parameter, in order."""
    return [
        [name, parameter.kind.name, "required" if parameter.default is parameter.empty else repr(parameter.default)]
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def broken_calls(old, new):
    """Why a call that suited the parameters `old` may fail, or mean something else, under `new`."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in [each for _, each, _ in new]:
                yield f"*{name} is gone"
        elif name not in now:
            yield f"{name} is gone"
        else:
            new_place, new_kind, new_default = now[name]
            if new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
                yield f"{name} became {new_kind}"
            if kind != "KEYWORD_ONLY" and new_place != place:
                yield f"{name} moved from place {place} to {new_place}"
            if default not in (new_default, "required"):
                yield f"the default of {name} went from {default} to {new_default}"
    for name in now.keys() - {name for name, _, _ in old}:
        if now[name][2] == "required" and not now[name][1].startswith("VAR_"):
            yield f"{name} is new and required"


def public_objects(folder):
    """Each module and an instance of each class, by name."""
    results = cases.results(folder)
    modules = {name: getattr(br, name) for name in ("priors", "likelihoods", "diagnostics", "convert", "estimators")}
    return {"bayesreg": br} | modules | results | {"Certificate": results["Mode"].certificate} | cases.estimators()


def tables(thing):
    """The tables that an instance holds or returns."""
    found = attributes(thing)
    found |= {f"{name}()": found[name]() for name in _TABLES if callable(found.get(name))}
    if "predict" in found:
        found["predict()"] = thing.predict(cases.table("new_rows")[cases.COLUMNS])
    return {name: value for name, value in found.items() if isinstance(value, pd.DataFrame)}


def key_paths(value, prefix=""):
    """Every key in some JSON, as `outer.inner`. The members of a list count as one."""
    if isinstance(value, dict):
        return {path for key, inner in value.items() for path in {prefix + key} | key_paths(inner, f"{prefix}{key}.")}
    return set().union(*(key_paths(inner, prefix) for inner in value)) if isinstance(value, list) else set()


def estimates(mode):
    """A mode's numbers, in one flat mapping."""
    return plain(printed_estimates({name: getattr(mode, name) for name in ("coef", *_SCALARS)}))


def printed_estimates(output):
    """The same, from the output of `fit --json`."""
    return {f"coef {name}": value for name, value in output["coef"].items()} | {name: output[name] for name in _SCALARS}


def plain(value):
    """A value as JSON's types. A result inside another gives its estimates only, to keep the record small."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.generic() | np.ndarray():
            return plain(value.tolist())
        case pd.Series():
            return {"index": [str(label) for label in value.index], "values": plain(value.tolist())}
        case pd.DataFrame():
            columns = {str(name): plain(column.tolist()) for name, column in value.items()}
            return {"index": [str(label) for label in value.index], "columns": columns}
        case Mapping():
            return {str(key): plain(inner) for key, inner in value.items()}
        case list() | tuple():
            return [plain(inner) for inner in value]
        case br.priors.Prior() | br.likelihoods.Likelihood():
            settings = {name: plain(getattr(value, name)) for name in inspect.signature(type(value)).parameters}
            return {"class": type(value).__name__, "settings": settings}
        case br.Mode():
            return estimates(value)
        case br.Posterior():
            return plain(value.summary())
        case _ if value is pd.NA:
            return None
    return {name: plain(inner) for name, inner in attributes(value).items() if not callable(inner)}


def values(result, name):
    """The attributes, summaries and predictions of the result that is saved under this name."""
    seen = attributes(result)
    found = {key: value for key, value in seen.items() if not callable(value) and key != "idata"}
    found |= {f"{key}()": seen[key]() for key in _TABLES if callable(seen.get(key))}
    if "predict" in seen:
        new = cases.table("new_rows")
        X = new if "formula" in name else new[cases.COLUMNS]
        offset = new["exposure"] if "offset" in name else None
        found["predict()"] = result.predict(X.to_numpy() if "sparse" in name else X, offset=offset)
    if isinstance(result, br.Posterior):
        draws = result.idata["posterior"].data_vars
        # The first draws of each chain show that the order is kept; the summary covers the rest.
        found["idata"] = {key: {"dims": draws[key].dims, "first": draws[key].values[:, :2]} for key in draws}
    return plain(found)


def differences(old, new, tolerance, where=""):
    """Where `new` departs from `old`. It may have more keys. `tolerance` is relative, and absolute below 1."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key in new:
                yield from differences(old[key], new[key], tolerance, f"{where}/{key}")
            else:
                yield f"{where}/{key} is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for place, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, tolerance, f"{where}[{place}]")
    elif isinstance(old, float) and isinstance(new, int | float):
        both_nan = math.isnan(old) and math.isnan(new)
        if not (both_nan or math.isclose(old, new, rel_tol=tolerance, abs_tol=tolerance)):
            yield f"{where} went from {old} to {new}"
    elif old != new:
        yield f"{where} went from {old!r} to {new!r}"


def moved_estimates(entry, found):
    """Which of a mode's numbers differ from the recorded ones by more than the solver's or the sampler's error."""
    spread = entry.get("sd", {})
    exact = {name: value for name, value in entry["estimates"].items() if name not in spread}
    moved = list(differences(exact, found, _SOLVER_ERROR))
    for name, sd in spread.items():
        mean = entry["mean"][name]
        if not abs(found[name] - mean) <= _DEVIATIONS * sd + _SOLVER_ERROR * max(1, abs(mean)):
            moved.append(f"{name} is {found[name]}, and over seeds was {mean} ± {sd}")
    if not spread:
        zeros = {name for name, value in exact.items() if value == 0}
        moved += [f"{name} is no longer exactly 0" for name in zeros if found.get(name) != 0]
    return moved
