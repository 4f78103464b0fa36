"""The priors and likelihoods that a study visits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bayesreg import priors
from bayesreg._core.errors import InputError, listed, require_number
from bayesreg._core.specification import Specification
from bayesreg._engine.regression import Regression
from bayesreg._engine.terms import Terms
from bayesreg._studies.arguments import as_grid, as_list
from bayesreg._studies.sensitivity.axes import (
    ALPHA,
    MEAN,
    SCALE,
    SD,
    place_of,
    placed,
    spelled_out,
    takes_scale,
    widened,
)
from bayesreg._studies.sensitivity.focus import Focus, focus_on
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods._classes import ClassLikelihood
from bayesreg.priors._base import DEFAULT_BLOCK, BlockPrior, Prior
from bayesreg.priors._flat import Uncovering
from bayesreg.priors._layout import INTERCEPT, INTERCEPT_POSITION

_POINTS = 25
_POINTS_IF_ALL_ARE_REFITTED = 7
_DEFAULT_FAMILIES = (priors.Gaussian, priors.Laplace, priors.Horseshoe)
_WIDENINGS = (0.25, 0.5, 1, 2, 4)  # For an informative prior that has no one sd.
_ODDS_RATIOS = (1 / 9, 1 / 3, 3, 9)
_SCALE_WIDENINGS = (0.1, 0.3, 1, 3, 10)  # For the prior on a group's sd.


@dataclass(frozen=True)
class Setting:
    """One model of the study."""

    model: Regression
    called: str | Prior  # The label of its prior, or the prior that stands for one.
    is_stated: bool = False  # Whether its prior is somebody's belief, which no predictive score can rule out.
    place: dict[str, float] = field(default_factory=dict)  # Its value on each axis of its grid.
    grid: str = ""  # The axis along which it shares draws with its neighbours.

    @property
    def label(self) -> str:
        return self.called if isinstance(self.called, str) else repr(self.called)

    @property
    def in_words(self) -> str:
        return self.called if isinstance(self.called, str) else self.called.in_words()


class Request(NamedTuple):
    """The arguments of `sensitivity` that say what to visit."""

    term: Any
    alphas: Any
    scales: Any
    means: Any
    sds: Any
    priors: Any
    likelihoods: Any
    inclusions: Any = None


class Itinerary(NamedTuple):
    settings: list[Setting]
    own: dict[str, float]  # Where the model's own prior lies on the axes.
    varied: tuple[str, ...]  # The columns whose prior is varied, if they were singled out.


def itinerary_of(model: Regression, asked: Request) -> Itinerary:
    """Each grid point and each prior, under each likelihood."""
    noises = [model.likelihood]
    if asked.likelihoods is not None:
        noises = _distinct(_likelihood(model, given) for given in as_list("likelihoods", asked.likelihoods))
    given = _labelled(model, asked)
    grids = asked.alphas, asked.scales, asked.means, asked.sds, asked.inclusions
    has_grid = any(values is not None for values in grids)
    is_default = not has_grid and not given and asked.likelihoods is None
    needs_block = has_grid or is_default or not all(isinstance(prior, Prior) for _, prior in given)
    term = DEFAULT_BLOCK if asked.term is None and not needs_block else asked.term
    focus = focus_on(model, term, asked.means is not None or asked.sds is not None)
    maker = _Maker(model, focus, has_term=asked.term is not None)
    found = maker.default_study() if is_default else [*maker.grids(asked), *itertools.starmap(maker.given, given)]
    settings = [
        replace(one, model=one.model if noise == model.likelihood else one.model.replace(likelihood=noise))
        for noise in noises
        for one in _without_repeats(found) or [maker.own()]
    ]
    varied = tuple(focus.block.columns.member_names) if focus.model.focus != DEFAULT_BLOCK else ()
    if maker.is_own_term:
        varied = (f"sd of {focus.block.name}" if focus.block in focus.model.target.group_blocks else focus.block.name,)
    return Itinerary(settings, place_of(focus.block), varied)


class _Maker(NamedTuple):
    """Makes the settings, under the model's own likelihood."""

    model: Regression
    focus: Focus
    has_term: bool

    @property
    def is_own_term(self) -> bool:
        """Whether the block is a group effect or a smooth."""
        return any(self.focus.block.name in term.blocks for term in self.model.dataset.design.own_terms)

    def on_scale(self, hyperprior: priors.HalfT, label: str | None = None) -> Setting:
        """With this prior on the block's scale."""
        own = self.focus.block.prior
        if not takes_scale(own):
            raise InputError(f"A HalfT is a prior on a learned scale, which {own!r} cannot have. Give whole priors.")
        prior = own.wrapping(replace(own.unwrapped.at_scale(1.0), scale=hyperprior))  # type: ignore[call-arg]
        is_own = hyperprior == self.focus.block.law.hyperprior
        return self.on_block(own if is_own else prior, label or f"s ~ {hyperprior.describe()}", is_stated=True)

    def own(self) -> Setting:
        is_stated = isinstance(self.focus.block.prior, priors.Informative)
        if self.focus.is_split or self.model.criteria:
            return Setting(self.model, self.model.prior, is_stated)
        return self.on_block(self.focus.block.prior, is_stated=is_stated)

    def on_block(self, prior: BlockPrior, label: str | None = None, **rest: Any) -> Setting:
        base = self.focus.model
        model = base if prior == self.focus.block.prior else base.with_focused(prior)
        return Setting(model, label or (model.prior if base.focus == DEFAULT_BLOCK else prior), **rest)

    def on_grid(self, family: BlockPrior, grid: dict[str, list[float]], is_stated: bool = False) -> list[Setting]:
        """Every combination of the axes' values. Draws are shared along the last axis that has several."""
        along = ([axis for axis, values in grid.items() if len(values) > 1] or list(grid))[-1]
        places = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        return [self.on_block(placed(family, place), is_stated=is_stated, place=place, grid=along) for place in places]

    @property
    def family(self) -> BlockPrior:
        """That of a grid of alphas or scales: the block's own, or ridge in place of a flat prior."""
        own = self.focus.block.prior
        return priors.Gaussian() if isinstance(own, Uncovering) else own

    def grids(self, asked: Request) -> list[Setting]:
        settings = []
        for axis, values in ((ALPHA, asked.alphas), (SCALE, asked.scales)):
            if values is not None:
                settings += self.on_grid(self.family, {axis: as_grid(f"{axis}s", values, closed=axis == ALPHA)})
        if asked.inclusions is not None:
            settings += self._at_inclusions(as_grid("inclusions", asked.inclusions, closed=False))
        grid = {} if asked.means is None else {MEAN: _means(asked.means)}
        grid |= {} if asked.sds is None else {SD: as_grid("sds", asked.sds, closed=False)}
        return settings + (self.on_grid(self._belief(grid), grid, is_stated=True) if grid else [])

    def _at_inclusions(self, values: Iterable[float]) -> list[Setting]:
        own: Any = self.focus.block.prior
        if not own.selects:
            raise InputError(f"inclusions are the prior probabilities of SpikeSlab's terms, and {own!r} has none.")
        return [self.on_block(replace(own, inclusion=value)) for value in values]

    def _other_inclusions(self) -> list[Setting]:
        """Prior odds around the block's own or, if they are learned, around those that the mode's size suggests."""
        block: Any = self.focus.block
        chance = block.prior.inclusion
        if chance is None:
            subset = Terms.of([block]).included(self.focus.model.fit.modes[1][0].theta)
            chance = float(f"{min((subset.sum() + 1) / (subset.size + 2), 0.5):.1g}")
        others = (ratio * chance / (1 - chance + ratio * chance) for ratio in _ODDS_RATIOS)
        return self._at_inclusions(sorted([chance, *(float(f"{p:.2g}") if p < 0.99 else p for p in others)]))

    def _belief(self, grid: Mapping[str, list[float]]) -> BlockPrior:
        """The prior from which a grid of means and sds takes whatever it does not set."""
        block = self.focus.block
        if not np.any(block.columns.entries >= 0):
            raise InputError("The term's columns are constant, so it has no coefficient for a prior. Name another.")
        if isinstance(block.prior, priors.Informative):
            return spelled_out(block)
        if SD not in grid:
            raise InputError(f"means needs sds too, because {block.prior!r} has no sd in the coefficient's own units.")
        return priors.Informative(mean=0.0, sd=grid[SD][0])

    def given(self, label: str | None, given: Any) -> Setting:
        """One of `priors`. With no term, one that is ready made is the model's whole prior."""
        if isinstance(given, priors.HalfT):
            return self.on_scale(given, label)
        prior = self._of_family(given) if isinstance(given, str | type) else given
        is_belief = any(isinstance(part, priors.Informative) for part in prior.by_block.values())
        is_stated = label is not None or (self.has_term and prior is given) or is_belief
        if prior is given and not self.has_term:
            model = self.model if prior == self.model.prior else self.model.replace(prior=prior)
            return Setting(model, label or prior, is_stated)
        if not isinstance(prior, BlockPrior):
            raise InputError(f"With term=, each of priors is one prior for that term, not {prior!r}. Leave term out.")
        return self.on_block(prior, label, is_stated=is_stated)

    def _of_family(self, given: Any) -> Any:
        """A family that is only named learns its scale, and keeps the block's differences and penalty factors."""
        prior, block = _built(Prior, given), self.focus.block
        if not hasattr(prior, "penalty_factor"):
            return prior
        own = block.prior.unwrapped
        factors = getattr(own, "penalty_factor", None)
        if factors is not None and getattr(own, "groups", None) is not None and own.fixed_alpha != 0:  # Named by group.
            factors = np.append(block.shrinkage, 0.0)[block.columns.entries].tolist()
        return block.prior.wrapping(replace(prior, penalty_factor=factors))

    def default_study(self) -> list[Setting]:
        """Three decades around the block's strength and, unless its prior is a belief, some other families."""
        block = self.focus.block
        if isinstance(block.prior, priors.Informative) and block.entries.size:
            belief, place = spelled_out(block), place_of(block)
            if SD not in place:
                return [self.on_block(widened(belief, k), f"sd × {k:g}", is_stated=k == 1) for k in _WIDENINGS]
            found = self.on_grid(belief, self._around(belief, SD, place[SD]))
            return [replace(one, is_stated=one.place[SD] == place[SD]) for one in found]
        if self.is_own_term and (own := block.law.hyperprior) and takes_scale(block.prior):
            wider = [replace(own, scale=own.scale * factor) for factor in _SCALE_WIDENINGS]
            return [self.on_scale(each) for each in (*wider, replace(own, nu=4), replace(own, nu=math.inf))]
        family = self.family.at_alpha(1.0) if _is_flat(block.prior) else self.family
        settings = self.on_grid(family, self._around(family, *self._centre()))
        if block.prior.selects and block.entries.size:
            settings += self._other_inclusions()
        # One coefficient says next to nothing of a scale, and the intercept is nothing to select.
        is_alone = self.focus.model.focus != DEFAULT_BLOCK and block.columns.members.size == 1
        if not is_alone and INTERCEPT_POSITION not in block.columns.members:
            settings += [self.on_block(self._of_family(kind)) for kind in _DEFAULT_FAMILIES]
        return settings + ([] if self.focus.source.focus in self.model.criteria else [self.own()])

    def _around(self, family: BlockPrior, axis: str, centre: float) -> dict[str, list[float]]:
        needs_draws = self.on_block(placed(family, {axis: centre})).model.fit.learns  # For every mode.
        count = _POINTS_IF_ALL_ARE_REFITTED if needs_draws else _POINTS
        return {axis: (centre * 10 ** (family.unwrapped.decades * (np.arange(count) / (count - 1) - 0.5))).tolist()}

    def _centre(self) -> tuple[str, float]:
        """The axis and the value of the model's strength. A flat prior has none, and borrows a learned ridge's."""
        block = self.focus.block
        is_flat = _is_flat(block.prior)
        model = self.focus.model.with_focused(block.prior.wrapping(priors.Gaussian())) if is_flat else self.focus.source
        if not model.target.focused.entries.size:
            raise InputError(
                "The prior covers no coefficient, so it has no strength to vary. Give priors or likelihoods."
            )
        if model.target.focused.follows_sigma:
            fixed, (mode, *_) = model.fit.modes
            return SCALE, fixed.focused.law.scale(mode.sigma or fixed.problem.unit, fixed.focused.s)
        place = place_of(model.target.focused) or {ALPHA: model.fit.modes[0].focused.prior.fixed_alpha or 0.0}
        ((axis, centre),) = place.items()
        if not centre:
            raise InputError("The columns fit y exactly, so the data suggest no strength for the prior. Give alphas.")
        return axis, centre


def _is_flat(prior: BlockPrior) -> bool:
    """Whether it has no strength to vary."""
    return prior.fixed_alpha == 0 or isinstance(prior, Uncovering)


def _means(given: Any) -> list[float]:
    values = as_list("means", given.tolist() if isinstance(given, np.ndarray) else given)
    for value in values:
        require_number("Each of means", value, -math.inf)
    return list(dict.fromkeys(map(float, values)))


def _labelled(model: Regression, asked: Request) -> list[tuple[str | None, Any]]:
    """Each of `priors` with its label, if it has one: a `Prior`, or the name or the class of a family."""
    if asked.priors is None:
        return []
    labels: list[Any]
    if isinstance(asked.priors, Mapping):
        labels, values = list(map(str, asked.priors)), as_list("priors", list(asked.priors.values()))
        if len(set(labels) - {""}) < len(labels):
            raise InputError(f"Each of priors needs a label of its own, but they are {listed(labels)}.")
        design = model.dataset.design
        if asked.term is None and set(labels) <= {INTERCEPT, *design.features, *design.encoder.terms}:
            raise InputError(
                f"The keys of priors label the settings, but {listed(labels)} are in the model. To vary one term's "
                "prior, name it with term=; for one setting with a prior for each term, put the dict in a list."
            )
    else:
        values = as_list("priors", asked.priors)
        labels = [None] * len(values)
    values = [priors.ByTerm(value) if isinstance(value, Mapping) else value for value in values]
    for value in values:
        if not isinstance(value, priors.HalfT):
            _built(Prior, value)
    return list(zip(labels, values, strict=True))


def _without_repeats(settings: list[Setting]) -> list[Setting]:
    """Less each setting off the grids whose prior and label an earlier one has."""
    keys = [(one.model.prior, one.label) for one in settings]
    return [one for position, one in enumerate(settings) if one.grid or keys[position] not in keys[:position]]


def _distinct(values: Iterable[Any]) -> list[Any]:
    found = list(values)  # They need have no hash.
    return [value for position, value in enumerate(found) if value not in found[:position]]


def _built(base: type[Specification], given: Any) -> Any:
    if isinstance(given, base):
        return given
    if isinstance(given, str):
        return base.named(given, {})
    if isinstance(given, type) and issubclass(given, base):
        return given()
    raise InputError(f"Each of {base.kind}s must be made from br.{base.kind}s, or name one; got {given!r}.")


def _likelihood(model: Regression, given: Any) -> Likelihood:
    likelihood, probe = _built(Likelihood, given), np.array([-1.0, 2.0])
    if isinstance(likelihood, ClassLikelihood) or isinstance(model.likelihood, ClassLikelihood):
        is_alike = likelihood == model.likelihood
    else:
        is_alike = np.array_equal(likelihood.inverse_link(probe), model.likelihood.inverse_link(probe))
    if not is_alike:
        raise InputError(
            f"{likelihood!r} has another link than the model's {model.likelihood!r}, so its coefficients are in other "
            "units. Study it as a model of its own, and rank the two with br.compare."
        )
    return likelihood
