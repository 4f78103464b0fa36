"""The inclusion probabilities over a study."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from bayesreg._studies.sensitivity.fits import Outcome
from bayesreg._studies.summaries.inclusion import inclusion_table

_OF_SETTING = ["label", "likelihood", "grid", "alpha", "scale"]


def inclusion_rows(outcomes: Sequence[Outcome], by_setting: pd.DataFrame) -> pd.DataFrame | None:
    """`Sensitivity.inclusion`."""
    tables = {
        setting: inclusion_table(
            one.target.blocks, one.anchor.draws_for(one.target), one.weights.values if one.method != "refit" else None
        )
        for setting, one in enumerate(outcomes)
        if one.anchor and one.target.selects
    }
    if not tables:
        return None
    table = pd.concat(tables, names=["setting", "term"]).reset_index().rename(columns={"prior": "prior_inclusion"})
    return table.join(by_setting[_OF_SETTING], on="setting")
