"""The dictionary's pictures: each penalty, its prior, and what the two make of one observation z ~ N(β, 1)."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy import special

import bayesreg as br

P = br.priors
Z = np.linspace(-6, 6, 121)
BETA = np.linspace(-14, 14, 5600)  # It steps over 0, where some densities are infinite.
SHOWN = np.abs(BETA) < 4
BLUE, ORANGE = "#0072B2", "#D55E00"


class Entry(NamedTuple):
    penalty: Callable[[np.ndarray], np.ndarray]  # −log p(β), up to a constant.
    prior: br.priors.Prior | None = None  # The package's, where its mode is that penalty's.
    is_proper: bool = True
    spike: float = 0.0  # The prior probability of exactly 0.


def mixture(variances, weights):
    """The penalty of a mixture of centred normals."""
    return lambda b: -np.log(np.exp(-(b[:, None] ** 2) / variances / 2) / np.sqrt(variances) @ weights)


def clipped(t, start, end):
    """A slope of 1 up to `start`, which falls in a line to 0 at `end`."""
    return np.minimum(t, end) - (np.clip(t, start, end) - start) ** 2 / (2 * (end - start))


V = np.geomspace(1e-9, 1e7, 400)
ENTRIES = {
    "flat": Entry(np.zeros_like, P.Flat(), is_proper=False),
    "gaussian": Entry(lambda b: b**2 / 2, P.Gaussian(scale=1.0)),
    "laplace": Entry(np.abs, P.Laplace(alpha=1.0)),
    "elastic-net": Entry(lambda b: 0.75 * np.abs(b) + 0.125 * b**2, P.ElasticNet(alpha=1.0, l1_ratio=0.75)),
    "informative": Entry(lambda b: (b - 1.5) ** 2 / 2, P.Informative(mean=1.5, sd=1.0)),
    "student-t": Entry(lambda b: 2 * np.log1p(b**2 / 1.47), P.StudentT(scale=0.7)),
    "bridge": Entry(lambda b: 2 * np.abs(b) ** 0.5, P.Bridge(alpha=2.0)),
    "mcp": Entry(lambda b: clipped(np.abs(b), 0, 3), P.MCP(alpha=1.0), is_proper=False),
    "scad": Entry(lambda b: clipped(np.abs(b), 1, 3.7), P.SCAD(alpha=1.0), is_proper=False),
    "from-penalty": Entry(
        lambda b: 2 * np.maximum(np.abs(b) - 1, 0), P.FromPenalty(lambda t: np.maximum(t - 1, 0), alpha=2.0)
    ),
    "horseshoe": Entry(mixture(V, np.sqrt(V) / (1 + V))),
    # Among many columns a Dirichlet's share is a gamma variable, here of shape ½ and mean 1.
    "r2d2": Entry(mixture(V, np.sqrt(V) * np.exp(-V / 2))),
    "spike-slab": Entry(lambda b: b**2 / 18, spike=0.5),
    # For the log odds of one proportion.
    "jeffreys": Entry(lambda b: np.log(np.cosh(b / 2))),
}


def modes(prior):
    """From orthonormal columns, on which each coefficient sees only its own z."""
    root = np.sqrt(Z.size)
    return br.Model(root * np.eye(Z.size), root * Z, prior, br.likelihoods.Gaussian(sigma=root), intercept=False).map()


def estimates(entry):
    """The density on the grid, and at each z the mode, if there is one, and the posterior mean."""
    penalty = entry.penalty(BETA)
    mass = special.softmax(-penalty)
    joint, at_zero = (
        np.exp(-((Z[:, None] - BETA) ** 2) / 2) * mass * (1 - entry.spike),
        entry.spike * np.exp(-(Z**2) / 2),
    )
    mean = joint @ BETA / (joint.sum(axis=1) + at_zero)
    mode = BETA[np.argmin((Z[:, None] - BETA) ** 2 / 2 + penalty, axis=1)]
    if entry.spike:
        mode = mode * (joint.sum(axis=1) > at_zero)
    has_pole = penalty[BETA.size // 2 + 1] - penalty[BETA.size // 2] > 0.15
    return mass * (1 - entry.spike) / (BETA[1] - BETA[0]), None if has_pole else mode, mean


def new_axes(*titles):
    axes = plt.subplots(1, 3, figsize=(7.5, 1.9), layout="constrained")[1]
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, fontsize=9, loc="left")
        ax.tick_params(labelsize=8)
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def draw(entry):
    density, mode, mean = estimates(entry)
    left, middle, right = new_axes(
        "The penalty on β" if mode is not None else "−log prior: no floor, so no penalty",
        "The prior" + " (improper)" * (not entry.is_proper),
        "The estimate from z ~ N(β, 1)",
    )
    penalty = entry.penalty(BETA) - entry.penalty(BETA).min() + (np.log(10) / 2 if entry.spike else 0)
    left.plot(BETA[SHOWN], penalty[SHOWN], color=ORANGE)
    left.set_ylim(-0.3, 6.5)
    middle.fill_between(BETA[SHOWN], density[SHOWN], color=BLUE, alpha=0.35, linewidth=0)
    middle.plot(BETA[SHOWN], density[SHOWN], color=BLUE)
    middle.set(ylim=(0, min(1.25 * density.max(), 1.0) if not entry.spike else 0.25), yticks=[])
    if entry.spike:
        left.plot(0, penalty.min(), "o", color=ORANGE, markerfacecolor="white", markersize=4)
        left.plot(0, 0, "o", color=ORANGE, markersize=4)
        middle.annotate("", (0, 0.25), (0, 0), arrowprops={"arrowstyle": "-|>", "color": BLUE, "linewidth": 2})
    right.plot(Z, Z, color="#BBBBBB", linewidth=0.8)
    if mode is not None:
        right.plot(Z, mode if entry.prior is None else modes(entry.prior).coef, color=ORANGE, label="mode")
    right.plot(Z, mean, color=BLUE, linestyle="--", label="posterior mean")
    right.legend(frameon=False, fontsize=8, loc="upper left", borderaxespad=0, handlelength=1.5)
    return left.figure


def draw_pairs(penalty, paths):
    """A penalty that ties two coefficients together, and draws of several from its prior."""
    left, middle, right = new_axes("The penalty on β₁ and β₂", "The prior", "Draws of 30 coefficients")
    x, y = np.meshgrid(*[np.linspace(-3, 3, 121)] * 2)
    left.contour(x, y, penalty(x, y), [0.5, 1.5, 2.5], colors=ORANGE, linewidths=1.2)
    middle.imshow(np.exp(-penalty(x, y)), cmap="Blues", extent=(-3, 3, -3, 3), origin="lower")
    left.set_aspect("equal")
    right.plot(paths.T, drawstyle="steps-mid", linewidth=1.1)
    return left.figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="folder for the figures")
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    by_group = np.repeat(np.sqrt(rng.gamma(3, 2, (1, 6))), 5, axis=1) * rng.standard_normal((1, 30))
    figures = {name: draw(entry) for name, entry in ENTRIES.items()} | {
        "group-laplace": draw_pairs(np.hypot, by_group),
        "differences": draw_pairs(lambda x, y: np.abs(x - y), np.cumsum(rng.laplace(size=(2, 30)), axis=1)),
    }
    for name, figure in figures.items():
        figure.savefig(output / f"dictionary-{name}.png", dpi=100)


if __name__ == "__main__":
    main()
