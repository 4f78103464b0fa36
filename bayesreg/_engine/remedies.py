"""Advice that names only the settings that a model has. Each function gives a clause, such as "fix sigma"."""

from __future__ import annotations

from collections.abc import Iterable

from bayesreg._core.specification import setting_names
from bayesreg._engine.blocks import Block
from bayesreg._engine.target import Target
from bayesreg.priors._base import DEFAULT_BLOCK


def _for_each(blocks: Iterable[Block], by_setting: dict[str, str], otherwise: str = "") -> str:
    """For each block, the advice under the first of these settings that its prior has. `{}` stands for that prior."""
    clauses = []
    for block in blocks:
        settings = setting_names(block.prior)
        advice = next((text for setting, text in by_setting.items() if setting in settings), otherwise)
        clauses.append(advice.format("the prior" + f" of {block.name!r}" * (block.name != DEFAULT_BLOCK)))
    return " and ".join(clauses)


def give_alpha(blocks: Iterable[Block]) -> str:
    return _for_each(blocks, {"alpha": "give {} an alpha"}, "replace {} by one such as Laplace(alpha=0.1)")


def give_scale(blocks: Iterable[Block]) -> str:
    advice = {"scale": "give {} a scale= instead, or let it learn one"}
    return _for_each(blocks, advice, "replace {} by one that learns its scale, such as Laplace()")


def lighten_tails(target: Target) -> str:
    advice = {
        "nu": "raise the nu of {}",
        "scale": f"give {{}} a number for scale or alpha, or scale=HalfT(nu={target.flat.size + 3})",
        "slab_scale": "give {} a finite slab_scale",
    }
    return _for_each((block for block in target.active if block.tails), advice, "give {} a lighter tail")


def learn_nothing(target: Target) -> str:
    """What would free the mode from the posterior's medians; empty if it is free of them."""
    shapes = [shape.name for shape in target.likelihood.learned if not shape.is_maximised]
    clauses = [give_alpha(target.learned_blocks), *(f"give the likelihood a number for {name}" for name in shapes)]
    return " and ".join(filter(None, clauses))
