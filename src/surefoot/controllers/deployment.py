"""A controller in a real loop: one compiled step, called from Python or exported."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from surefoot._files import atomic
from surefoot._inputs import check_kind, float_dtype, setting, whole
from surefoot._xla import sequential
from surefoot.controllers.base import AbstractController
from surefoot.controllers.loop import Command, ControlLoop, LoopState, as_reference
from surefoot.controllers.references import Target
from surefoot.plants.models import AbstractModel, AbstractSecondOrderModel, check_model
from surefoot.plants.sensors import Sensors
from surefoot.status import Status


def deploy(
    model: AbstractModel,
    controller: AbstractController,
    reference: Any,
    x0: Any,
    *,
    dt: float,
    steps: int,
    sensors: Sensors | None = None,
    live_target: bool = False,
) -> "Deployment":
    """Compile the step that `rollout` runs, for a plant that you step yourself.

    Args:
        model: the nominal dynamics.
        controller: any controller. Its learner may have been trained already.
        reference: as for `rollout`.
        x0: the first state.
        dt: the sampling period.
        steps: how many steps' labels to make room for. An endless learner ignores it.
        sensors: how to estimate labels from the states. With None, each step takes a label.
        live_target: whether each step takes a target, in place of a reference.
    """
    check_model(model)
    check_kind(controller, AbstractController, "controller")
    if live_target and reference is not None:
        raise ValueError("`live_target` replaces the reference, so pass None for that.")
    setting(dt, "dt", above=0)
    lags = None if sensors is None else sensors.lags(float(dt))
    loop = ControlLoop(model, controller, as_reference(reference), float(dt), lags)
    x0 = jnp.atleast_1d(setting(x0, "x0", ndim=1))
    return Deployment(loop, x0, whole(steps, "steps", at_least=1), live_target)


class _Last(NamedTuple):
    asked: Float[Array, " input"]
    """The input before the limits."""
    prediction: Float[Array, " m"]
    report: PyTree


class _Packing:
    """A pytree as few arrays as can be updated in place, since a call pays for each of them."""

    def __init__(self, tree: PyTree) -> None:
        arrays, self.fixed = eqx.partition(tree, eqx.is_array)
        leaves, self.structure = jax.tree.flatten(arrays)
        self.word = jnp.dtype(f"int{8 * float_dtype().itemsize}")
        self.small = {
            place: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
            for place, leaf in enumerate(leaves)
            if leaf.size <= 16_384 and leaf.dtype in (float_dtype(), np.int32, bool)
        }

    def pack(self, tree: PyTree) -> list[Array]:
        leaves = jax.tree.leaves(eqx.filter(tree, eqx.is_array))
        words = [
            jnp.asarray(leaves[place], like.dtype).view(self.word)
            if like.dtype == float_dtype()
            else leaves[place].astype(self.word)
            for place, like in self.small.items()
        ]
        large = [leaf for place, leaf in enumerate(leaves) if place not in self.small]
        return [jnp.concatenate([part.reshape(-1) for part in words]), *large]

    def unpack(self, arrays: Sequence[Array]) -> PyTree:
        leaves, start = list(arrays[1:]), 0
        for place, like in self.small.items():
            part, start = (
                arrays[0][start : start + like.size].reshape(like.shape),
                start + like.size,
            )
            is_float = like.dtype == float_dtype()
            leaves.insert(place, part.view(like.dtype) if is_float else part.astype(like.dtype))
        return eqx.combine(jax.tree.unflatten(self.structure, leaves), self.fixed)


class Deployment:
    """A running controller. Unlike all else in Surefoot it changes in place. `deploy` makes one."""

    def __init__(self, loop: ControlLoop, x0: Array, steps: int, live_target: bool) -> None:
        state, model, size = loop.init(x0, steps), loop.model, len(x0)
        positions = size // 2 if isinstance(model, AbstractSecondOrderModel) else size
        labels = 0 if loop.lags else model.residual_size(x0)
        edges = np.cumsum([size, labels, 3 * positions * live_target]).tolist()
        self._loop = loop
        self._reading = np.zeros(edges[-1], float_dtype())
        self._x, self._label, self._target = np.split(self._reading, edges[:-1])
        self._started = False

        def decide(state: LoopState, reading: Array) -> tuple[LoopState, Command]:
            x, label, target = jnp.split(reading, edges[:-1])
            aim = Target(*target.reshape(3, -1)) if live_target else None
            return loop.step(state, x, label, target=aim)

        def step(arrays: list[Array], reading: Array) -> tuple[list[Array], Array]:
            before, _, faulty = self._packing.unpack(arrays)
            state, command = decide(before, reading)
            finite = jnp.isfinite(command.asked).all()
            u = jnp.where(finite, command.u, before.u)
            last = _Last(command.asked, command.prediction, command.report)
            return self._packing.pack((state._replace(u=u), last, faulty | ~finite)), u

        shapes = eqx.filter_eval_shape(decide, state, jnp.asarray(self._reading))[1]
        last = jax.tree.map(jnp.zeros_like, _Last(shapes.asked, shapes.prediction, shapes.report))
        state = state, last, jnp.array(False)
        self._packing = _Packing(state)
        self._jitted = jax.jit(lambda *args: sequential(lambda: step(*args)), donate_argnums=0)
        # The copies keep the user's own learner from being overwritten.
        self._arrays = [jnp.array(array) for array in self._packing.pack(state)]
        self._step = self._jitted.lower(self._arrays, self._reading).compile()
        self._step([jnp.array(array) for array in self._arrays], self._reading)

    def step(self, x: Any, *, label: Any = None, target: Any = None) -> Float[np.ndarray, " input"]:
        """Learn from a measured state, and give the input to hold until the next one.

        Args:
            x: the state. A bad reading raises a `ValueError`, and changes nothing.
            label: without `sensors`, the residual at the previous step. The first needs none.
            target: with `live_target`, the desired position, velocity and acceleration.
        """
        _fill(self._x, x, "x")
        if label is not None or (self._label.size and self._started):
            _fill(self._label, label, "label")
        if target is not None or self._target.size:
            _fill(self._target, target, "target")
        self._arrays, u = self._step(self._arrays, self._reading)
        self._started = True
        for _ in range(400):  # Waking from a wait would take longer than the step.
            if u.is_ready():
                break
        return np.asarray(u)

    @property
    def learner(self) -> Any:
        """A copy of the adaptive element as it stands."""
        return self._loop.controller.learner(self._unpacked()[0].control)

    @property
    def status(self) -> Status:
        """What has gone wrong. No step raises for it, since a robot needs an input."""
        state, _, faulty = self._unpacked()
        return (
            Status.NOT_FINITE
            if faulty
            else Status(int(self._loop.controller.status(state.control)))
        )

    @property
    def last(self) -> _Last:
        """The latest step's input as it was `asked` for, its `prediction`, and its `report`."""
        return self._unpacked()[1]

    def export(self, path: str | PathLike[str], *, platforms: Sequence[str] | None = None) -> None:
        """Write the step and its present state to a file that needs only JAX and NumPy to run."""
        exported = jax.export.export(self._jitted, platforms=platforms)(self._arrays, self._reading)
        program = np.frombuffer(exported.serialize(), np.uint8)
        with atomic(Path(path)) as file:
            np.savez_compressed(file, *self._arrays, program=program, version=1)

    def _unpacked(self) -> tuple[LoopState, _Last, Array]:
        return self._packing.unpack([jnp.array(array) for array in self._arrays])


_OFF = {"label": "has `sensors`, and makes its own", "target": "was made without `live_target`"}


def _fill(slot: np.ndarray, value: Any, name: str) -> None:
    if not slot.size:
        raise ValueError(f"`{name}` cannot be given: this deployment {_OFF[name]}.")
    if value is None:
        cure = " To estimate labels from states, deploy with `sensors=`." * (name == "label")
        raise ValueError(f"Each step needs `{name}`.{cure}")
    array = np.asarray(value, slot.dtype).ravel()
    if array.size != slot.size or not math.isfinite(sum(array.tolist())):
        raise ValueError(f"`{name}` must be {slot.size} finite numbers, not {value!r}.")
    slot[:] = array
