"""The user's own penalty."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from typing import Any

from bayesreg._core.errors import InputError
from bayesreg._core.numerics.curve import Curve
from bayesreg._core.numerics.tabulation import tabulate
from bayesreg.priors._curve_prior import CurvePrior
from bayesreg.priors._expression import function_of


@dataclass(frozen=True, repr=False)
class FromPenalty(CurvePrior):
    """The prior ∝ exp(−P/φ) for P = Nα Σ fⱼ ρ(|βⱼ|), with its normaliser, which depends on σ.

    The function is called here, to make a table, and never again. The table is all that is kept, pickled or saved.
    The mode is global if ρ is convex, and otherwise local. A bounded ρ is an improper prior, as `MCP` is.

    Args:
        rho: A NumPy function of an array of sizes t = |β|: continuous, never falling, and 0 at 0. Or the same as
            text, such as `"log1p(t / 0.1)"`.
        alpha: The penalty, or `"cv"` or `"loo"` to choose it. Required.
        penalty_factor: fⱼ, by position or by column or term name.
    """

    rho: Any = None

    name = "from-penalty"

    def __post_init__(self) -> None:
        given = self.rho
        if isinstance(given, str):
            object.__setattr__(self, "rho", tabulate(function_of(given), given.strip()))
        elif not callable(given):
            raise InputError(f"rho must be a function of t = |β|, such as np.abs or lambda t: t**1.5, not {given!r}.")
        elif not isinstance(given, Curve):
            curve, label = tabulate(given), str(getattr(given, "__name__", ""))
            if not label.isidentifier():  # Two lambdas in one study must not share a label.
                label = f"<function {zlib.crc32(curve.table.data) % 65536:04x}>"
            object.__setattr__(self, "rho", replace(curve, label=label))
        super().__post_init__()

    def arguments(self) -> dict[str, Any]:
        return {"rho": self.rho} | super().arguments()

    def in_words(self) -> str:
        return super().in_words().replace("from penalty", f"penalty {self.rho.label}").replace(", rho as given", "")

    @property
    def formula(self) -> str:
        return f"{self.rho.label if self.rho.label.isidentifier() else 'ρ'}(|βⱼ|)"

    @property
    def _unit_curve(self) -> Curve:
        return self.rho
