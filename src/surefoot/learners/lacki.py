"""Lazily adapted constant kinky inference (Calliess, Roberts, Rasmussen and Maciejowski)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from surefoot._inputs import bound, interval, per_axis, setting, whole
from surefoot._trees import as_pytree, replace
from surefoot._xla import runs_in_lockstep, scan, sequential
from surefoot.learners.base import Prediction
from surefoot.learners.blocks import Blocks, Path
from surefoot.learners.distance import Distance, Norm
from surefoot.learners.online import AbstractOnlineLearner
from surefoot.learners.scores import Ceilings, Slopes, rounding
from surefoot.learners.tables import Best, Flat, Latest
from surefoot.status import Status, keep_first

_LARGEST_TABLE = 20_000
_SCORES_AT_ONCE = 2**26


class _Memory(NamedTuple):
    store: Any
    """`Blocks`, or a table."""
    slope: Float[Array, " m"]
    """The greater of the prior constant and the steepest slope in the data."""
    largest: Float[Array, " m"]
    """The largest label in size, which sets the scale of rounding errors."""
    clash: Bool[Array, ""]
    """Whether some samples fit no function at all, whatever its constant."""


class _Envelope(NamedTuple):
    lower: Float[Array, " m"]
    upper: Float[Array, " m"]
    home: Path
    x: Float[Array, " d"]


class LACKI(AbstractOnlineLearner):
    """Lipschitz interpolation with a constant that it learns.

    With λ = 2 `noise_bound` + `slack`, and for each output:

        L = max (|yᵢ − yⱼ| − λ) / d(sᵢ, sⱼ)^p      u = min yᵢ + L d(x, sᵢ)^p
        bounds = [l − λ/2, u + λ/2]                l = max yᵢ − L d(x, sᵢ)^p

    The mean is the middle of the bounds. They are guaranteed only under a true prior constant,
    since an estimate of L approaches the true one from below.

    Args:
        noise_bound: the most that a label can be wrong by; one value, or one per output.
        slack: the paper's q, which makes L less eager to grow.
        lipschitz: a prior constant, and a floor on L.
        adapt: whether L may grow past the prior. False is plain Lipschitz interpolation.
        norm: "max", 1 or 2.
        weights: multiplies each axis of the input, before the norm.
        metric: a pseudo-metric `(x, s) -> distance` to use in place of the norm.
        exponent: the Hölder exponent p, in (0, 1].
        prior_bounds: a `(lower, upper)` that the function never leaves.
        budget: keep at most this many samples, those that tighten the bounds most.
        window: keep this many samples, the latest, and forget all that the others taught.
        half_width: marks the settings as estimates, as `tune_lacki`'s are. The bounds then lie
            this much farther from the mean than half the gap between l and u.
    """

    noise_bound: Float[Array, "*m"]
    slack: Float[Array, "*m"]
    prior_lipschitz: Float[Array, "*m"] | None
    prior_bounds: tuple[Float[Array, "*m"], Float[Array, "*m"]] | None
    half_width: Float[Array, "*m"] | None
    distance: Distance
    adapt: bool = eqx.field(static=True)
    budget: int | None = eqx.field(static=True)
    window: int | None = eqx.field(static=True)

    def __init__(
        self,
        noise_bound: Any,
        *,
        slack: Any = 0.0,
        lipschitz: Any = None,
        adapt: bool = True,
        norm: Norm = "max",
        weights: Any = None,
        metric: Callable[[Array, Array], Array] | None = None,
        exponent: Any = None,
        prior_bounds: tuple[Any, Any] | None = None,
        budget: int | None = None,
        window: int | None = None,
        half_width: Any = None,
    ) -> None:
        norm = "max" if norm == math.inf else norm
        if norm not in ("max", 1, 2):
            raise ValueError(f'`norm` must be "max", 1 or 2, not {norm!r}.')
        if metric is not None and (weights is not None or norm != "max"):
            raise ValueError("`metric` replaces `norm` and `weights`. Give one or the other.")
        if lipschitz is None and not adapt:
            raise ValueError("`adapt=False` fixes the constant, so it needs `lipschitz`.")
        self.noise_bound = setting(noise_bound, "noise_bound", at_least=0, ndim=1)
        self.slack = setting(slack, "slack", at_least=0, ndim=1)
        self.prior_lipschitz = bound(lipschitz, "lipschitz")
        self.prior_bounds = None if prior_bounds is None else interval(prior_bounds, "prior_bounds")
        self.distance = Distance(
            norm,
            bound(weights, "weights"),
            None if metric is None else as_pytree(metric, "metric"),
            None if exponent is None else setting(exponent, "exponent", above=0, at_most=1),
        )
        self.half_width = None if half_width is None else setting(half_width, "half_width", ndim=1)
        self.adapt = adapt
        self.budget, self.window = _table_size(budget, "budget"), _table_size(window, "window")
        if self.budget and self.window:
            raise ValueError("`budget` and `window` are two ways to forget. Give one or the other.")

    @property
    def lipschitz(self) -> Float[Array, "*m"]:
        """The constant in use, shaped like a label."""
        if self.layout is None:
            return jnp.zeros(()) if self.prior_lipschitz is None else self.prior_lipschitz
        constant = self._constant()
        return constant if self.layout.output_shape else constant[..., 0]

    @property
    def guaranteed(self) -> Bool[Array, ""]:
        """True with a prior constant, until the data contradict it or the noise bound."""
        claimed = self.prior_lipschitz is not None and self.half_width is None
        if not claimed or self.layout is None:
            return jnp.array(claimed)
        return ~(self.memory.clash | self._too_steep())

    @property
    def status(self) -> Int[Array, ""]:
        """Also `CONTRADICTED`, once no function that the settings allow fits the samples."""
        if self.layout is None or self.half_width is not None:
            return super().status
        contradicted = self.memory.clash if self.adapt else self.memory.clash | self._too_steep()
        return keep_first(super().status, contradicted, Status.CONTRADICTED)

    @property
    def endless(self) -> bool:
        return bool(self.budget or self.window)

    def variation(self, offsets: Array) -> Float[Array, " m"]:
        """L d^p across the offsets. A box says nothing about your own metric, so that gives ∞."""
        constant = self._constant()
        if self.distance.metric is not None:
            return jnp.full_like(constant, jnp.inf)
        return constant * self._distance().of_offsets(list(offsets))

    def tolerates(self, noise: Array) -> Bool[Array, ""]:
        return jnp.all(noise - rounding(noise) <= self.noise_bound + self.slack / 2)

    def _too_steep(self) -> Bool[Array, ""]:
        return (self.memory.slope > self._prior_constant()).any(-1)

    def _prior_constant(self) -> Array:
        # Written to broadcast against the memory of a batch of learners too.
        prior, slope = self.prior_lipschitz, self.memory.slope
        assert prior is not None
        return jnp.broadcast_to(prior[..., None] if prior.ndim < slope.ndim else prior, slope.shape)

    def _constant(self) -> Float[Array, " m"]:
        return self.memory.slope if self.adapt else self._prior_constant()

    def _allowance(self) -> Float[Array, " m"]:
        """λ."""
        return jnp.broadcast_to(2 * self.noise_bound + self.slack, self.memory.slope.shape)

    def _distance(self) -> Distance:
        assert self.layout is not None
        weights = self.distance.weights
        if weights is not None:
            weights = per_axis(weights, self.layout.inputs, "weights", "input")
        return replace(self.distance, weights=weights, input_shape=self.layout.input_shape)

    def _empty(self, inputs: int, outputs: int, capacity: int) -> _Memory:
        per_axis(self.noise_bound, outputs, "noise_bound", "output")
        per_axis(self.slack, outputs, "slack", "output")
        if self.half_width is not None:
            per_axis(self.half_width, outputs, "half_width", "output")
        for side in self.prior_bounds or ():
            per_axis(side, outputs, "prior_bounds", "output")
        whole_set = Flat if runs_in_lockstep() else Blocks
        kind = Best if self.budget else Latest if self.window else whole_set
        store = kind.empty(inputs, outputs, self.budget or self.window or capacity)
        return _Memory(store, self._floor(outputs), jnp.zeros(outputs), jnp.array(False))

    def _floor(self, outputs: int) -> Float[Array, " m"]:
        floor = jnp.zeros(()) if self.prior_lipschitz is None else self.prior_lipschitz
        return per_axis(floor, outputs, "lipschitz", "output")

    def _grow(self, capacity: int) -> _Memory:
        store = self.memory.store
        if self.endless:
            return self.memory
        if (padded := store.padded(capacity)) is not None:
            return self.memory._replace(store=padded)
        larger = self._empty(store.inputs, len(self.memory.slope), capacity)
        return replace(self, memory=larger)._fit(*store.samples())

    def _stored(self) -> dict[str, Array]:
        store, slope, largest, clash = self.memory
        rows = dict(zip(("xs", "ys", "held"), store.samples(), strict=True))
        if self.endless:
            rows |= {"notes": store.notes.T} | ({"oldest": store.oldest} if self.window else {})
        else:
            assert self.layout is not None
            order = jnp.argsort(~rows["held"], stable=True)[: self.layout.capacity]
            rows = {name: part[order] for name, part in rows.items()}
        return {**rows, "slope": slope, "largest": largest, "clash": clash}

    def _restored(self, stored: dict[str, Array]) -> _Memory:
        assert self.layout is not None
        xs, ys, held = stored["xs"], stored["ys"], stored["held"]
        empty = self._empty(self.layout.inputs, self.layout.outputs, self.layout.capacity)
        store = empty.store
        if self.endless:
            data, filled = jnp.concatenate([xs, ys], 1).T, held.sum(dtype=jnp.int32)
            store = replace(store, data=data, filled=filled, notes=stored["notes"].T)
            store = replace(store, oldest=stored["oldest"]) if self.window else store
        elif len(xs):
            store = replace(self, memory=empty)._fit(xs, ys, held).store
        return _Memory(store, stored["slope"], stored["largest"], stored["clash"])

    def _envelope(self, x: Array, constant: Array) -> _Envelope:
        m = len(constant)
        start = [jnp.asarray(jnp.inf, x.dtype)] * (2 * m)
        least, home = self.memory.store.search(
            x, self._distance(), Ceilings(constant), start, jnp.array(True)
        )
        return _Envelope(-jnp.stack(least[m:]), jnp.stack(least[:m]), home, x)

    def _bounded(self, lower: Array, upper: Array) -> Prediction:
        if self.prior_bounds is not None:
            lower, upper = jnp.clip(lower, *self.prior_bounds), jnp.clip(upper, *self.prior_bounds)
        finite = jnp.isfinite(lower) & jnp.isfinite(upper)
        middle = jnp.where(finite, lower, 0) / 2 + jnp.where(finite, upper, 0) / 2
        return Prediction(jnp.where(finite, middle, jnp.clip(0, lower, upper)), lower, upper)

    def _prior(self) -> Prediction:
        return self._bounded(jnp.array(-jnp.inf), jnp.array(jnp.inf))

    def _probe(self, x: Array) -> tuple[Prediction, _Envelope | None]:
        envelope = lower, upper, _, _ = self._envelope(x, self._constant())
        # Rounding in the labels and in L d must not cost the guarantee.
        reach = jnp.where(jnp.isfinite(upper - lower), upper - lower, 0)
        margin = self._allowance() / 2 + 2 * lax.stop_gradient(
            rounding(self.memory.largest) + rounding(reach)
        )
        if self.half_width is not None:
            # Where l has crossed u, the bounds still open out from their middle.
            margin = jnp.maximum(jnp.maximum(reach, 0) / 2 + self.half_width, 0) - reach / 2
        margin = jnp.where(jnp.isfinite(x).all(), margin, jnp.nan)
        return self._bounded(lower - margin, upper + margin), envelope

    def _predict(self, x: Array) -> Prediction:
        return sequential(lambda: self._probe(x)[0])

    def _predict_many(self, xs: Array) -> Prediction:
        if runs_in_lockstep():
            return self._side_by_side(lambda x: self._probe(x)[0], xs)
        return scan(lambda _, x: (None, self._probe(x)[0]), None, xs, len(xs))[1]

    def _side_by_side(self, search: Callable[[Any], Any], rows: Any) -> Any:
        """`search` for each row, in batches that leave room for a score of every sample."""
        assert self.layout is not None
        samples = self.budget or self.window or self.layout.capacity
        return lax.map(search, rows, batch_size=_SCORES_AT_ONCE // (samples + 1) + 1)

    def _fit(self, xs: Array, ys: Array, where: Array) -> _Memory:
        if not isinstance(self.memory.store, Flat):
            return super()._fit(xs, ys, where)
        store = self.memory.store.packed(jnp.concatenate([xs, ys], 1), where)

        def meet(row: tuple[Array, ...]) -> tuple[Array, Array]:
            x, y, wanted, count = row
            slope, clash = self._steepest(replace(store, filled=count), x, y, wanted)
            return jnp.where(wanted, slope, 0), wanted & (clash | self._strays(y))

        slopes, clashes = self._side_by_side(meet, (xs, ys, where, where.cumsum(dtype=jnp.int32)))
        steepest = slopes.max(0)
        slope = jnp.where(steepest > self.memory.slope, steepest, self.memory.slope)
        largest = jnp.abs(lax.stop_gradient(ys)).max(0, where=where[:, None], initial=0)
        return _Memory(store, slope, largest, clashes.any())

    def _update(self, x: Array, y: Array) -> _Memory:
        return self._absorb(x, y, jnp.array(True), None)

    def _absorb(self, x: Array, y: Array, wanted: Array, hint: _Envelope | None) -> _Memory:
        store, slope, largest, clash = self.memory
        distance, allowance = self._distance(), self._allowance()
        stray = wanted & self._strays(y)
        if self.window:
            slopes = Slopes(y, allowance)
            store, slope, largest, clash = store.slide(x, slopes, stray, wanted, distance)
            floor = self._floor(len(y))
            return _Memory(store, jnp.where(slope > floor, slope, floor), largest, clash)

        lower, upper, home, asked = self._envelope(x, self._constant()) if hint is None else hint
        if not self.budget:
            # Writing before the search below reads lets XLA update the blocks in place.
            store = store.add(jnp.concatenate([x, y]), home, wanted, distance)
        # Only a label outside [l − λ, u + λ] can steepen the slope, and that is rare.
        outside = ((y - allowance > upper) | (y + allowance < lower)).any()
        outside = wanted & (outside | (asked != x).any())
        slope, clashes = lax.cond(
            outside, lambda: self._steepest(store, x, y, outside), lambda: (slope, jnp.array(False))
        )
        if self.budget:
            store = store.offer(x, y, wanted, distance, slope if self.adapt else self._constant())
        largest = jnp.maximum(largest, jnp.where(wanted, jnp.abs(lax.stop_gradient(y)), 0))
        return _Memory(store, slope, largest, clash | clashes | stray)

    def _steepest(self, store: Any, x: Array, y: Array, needed: Array) -> tuple[Array, Array]:
        """The slope once a sample has met those in `store`, and whether it clashes with one."""
        start = [*(-self.memory.slope[j] for j in range(len(y))), jnp.zeros((), x.dtype)]
        least, _ = store.search(x, self._distance(), Slopes(y, self._allowance()), start, needed)
        return -jnp.stack(least[:-1]), least[-1] < 0

    def _strays(self, y: Array) -> Bool[Array, ""]:
        """Whether a label lies farther outside the prior bounds than noise allows."""
        if self.prior_bounds is None:
            return jnp.array(False)
        (low, high), error = self.prior_bounds, self._allowance() / 2 + rounding(y)
        return ((y + error < low) | (y - error > high)).any()

    def _input_range(self) -> tuple[Array, Array]:
        xs, _, held = self.memory.store.samples()
        among = held[:, None]
        return xs.min(0, where=among, initial=jnp.inf), xs.max(0, where=among, initial=-jnp.inf)


def _table_size(size: Any, name: str) -> int | None:
    if size is not None and (size := whole(size, name, at_least=2)) > _LARGEST_TABLE:
        raise ValueError(
            f"`{name}` is at most {_LARGEST_TABLE:,}, since every step reads every sample, but it "
            f"is {size:,}. Without it, LACKI keeps every sample and reads few."
        )
    return size
