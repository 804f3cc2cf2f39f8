"""Gradient descent with momentum, Adam and AdamW."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np

from dy2static.eager import Tensor, no_grad
from dy2static.optim.lr import LRScheduler, checked

Parameters: TypeAlias = "Iterable[Tensor] | Iterable[Mapping[str, object]] | None"


class Clip(Protocol):
    def scale_for(self, parameters: Iterable[Tensor]) -> float:
        """What to multiply all their gradients by."""


class _Settings(NamedTuple):
    """A parameter's own, where its group has them."""

    rate_factor: float = 1.0
    weight_decay: float | None = None


def _grouped(parameters: Parameters) -> dict[Tensor, _Settings]:
    listed: list[object] = [] if parameters is None or isinstance(parameters, Tensor) else list(parameters)
    has_groups = bool(listed) and all(isinstance(each, Mapping) for each in listed)
    found: dict[Tensor, _Settings] = {}
    for group in cast("list[Mapping[str, Any]]", listed) if has_groups else [{"params": listed}]:
        if unknown := group.keys() - {"params", "learning_rate", "weight_decay"}:
            raise ValueError(f"a group has `params`, `learning_rate` and `weight_decay`, not {min(unknown)!r}")
        given: Any = group.get("params", ())
        members: list[Tensor] = [given] if isinstance(given, Tensor) else list(given)
        if not all(isinstance(member, Tensor) for member in members):
            raise ValueError(_NOT_PARAMETERS)
        if not found.keys().isdisjoint(members):
            raise ValueError("a parameter is in more than one group")
        decay = checked("weight_decay", group["weight_decay"] or 0) if "weight_decay" in group else None
        found.update(dict.fromkeys(members, _Settings(checked("learning_rate", group.get("learning_rate", 1)), decay)))
    if not found:
        raise ValueError(_NOT_PARAMETERS)
    return found


_NOT_PARAMETERS = "`parameters` is a list of one or more Tensors, such as `model.parameters()`, or of groups of them"


class Optimizer:
    """A subclass names the arrays that it keeps for each parameter, and says how far to move one.

    `parameters` may be groups: dicts with `params`, and perhaps their own `weight_decay`, and a `learning_rate` that
    multiplies the optimiser's.
    """

    # What a pickle from an earlier release lacks.
    _settings: tuple[_Settings, ...] = ()
    _clip: Clip | None = None

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters,
        weight_decay: float | None,
        moments: tuple[str, ...],
        grad_clip: Clip | None = None,
    ) -> None:
        self._schedule = learning_rate if isinstance(learning_rate, LRScheduler) else None
        self._rate = np.array(0.0 if self._schedule else checked("learning_rate", learning_rate))
        self._weight_decay = checked("weight_decay", weight_decay or 0)
        grouped = _grouped(parameters)
        if not all(parameter._is_parameter or parameter.stop_gradient for parameter in grouped):
            raise ValueError("a Tensor that is computed from others cannot be optimised: pass those instead")
        if grad_clip is not None and not hasattr(grad_clip, "scale_for"):
            raise TypeError(f"grad_clip is an object such as `nn.ClipGradByGlobalNorm(1.0)`, not {grad_clip!r}")
        self._moments, self._clip = moments, grad_clip
        self._settings = tuple(grouped.values()) if set(grouped.values()) != {_Settings()} else ()
        self._slots: tuple[tuple[Any, ...], ...] = tuple(
            (parameter, *(np.zeros(parameter.shape, parameter.dtype) for _ in moments)) for parameter in grouped
        )
        self._counts = np.zeros(len(self._slots), np.int64)

    def get_lr(self) -> float:
        return self._rate.item() if self._schedule is None else float(self._schedule.get_lr())

    def set_lr(self, value: float) -> None:
        if self._schedule is not None:
            raise RuntimeError("the learning rate follows a schedule, and cannot be set")
        if not value >= 0:
            raise ValueError("the learning rate is at least 0")
        self._rate[()] = value

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        rate = self.get_lr()
        with no_grad():
            scale = (
                None if self._clip is None else self._clip.scale_for(slot[0] for slot in itertools.chain(self._slots))
            )
            # Unlike a tuple, a chain makes a staged loop unroll at once.
            for place, (parameter, *moments) in enumerate(itertools.chain(self._slots)):
                gradient = None if parameter.stop_gradient else parameter.grad
                if gradient is not None:
                    factor, decay = self._settings[place] if self._settings else (1, None)
                    own_rate = rate if factor == 1 else rate * factor
                    gradient = gradient if scale is None else gradient * scale
                    if decay := self._weight_decay if decay is None else decay:
                        gradient = self._decayed(parameter, gradient, own_rate, decay)
                    self._counts[place] += 1
                    parameter -= self._descent(gradient, own_rate, int(self._counts[place]), *moments)

    def _decayed(self, parameter: Any, gradient: Any, rate: float, decay: float) -> Any:
        """The gradient to step by."""
        return gradient + decay * parameter

    def _descent(self, gradient: Any, rate: float, count: int, *moments: Any) -> Any:
        raise NotImplementedError

    def clear_grad(self) -> None:
        """Set every parameter's `grad` to None."""
        for slot in itertools.chain(self._slots):
            slot[0].clear_grad()

    def _arrays(self, count: int | None = None) -> dict[str, Any]:
        named = {"steps": self._counts[:count], "learning_rate": self._rate}
        for place, (_, *moments) in enumerate(self._slots[:count]):
            named.update((f"{name}.{place}", moment) for name, moment in zip(self._moments, moments))
        return named if self._schedule is None else named | {"last_epoch": self._schedule._epoch}

    def state_dict(self) -> dict[str, Any]:
        """Copies of the arrays that training needs to go on, the schedule's place included."""
        return {name: array.copy() for name, array in self._arrays().items()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The state may be that of the first parameters only, as when the model has gained some."""
        count = np.size(state_dict.get("steps", self._counts))
        arrays = self._arrays(count)
        for name in arrays.keys() | state_dict.keys():
            if name not in arrays or name not in state_dict or np.shape(state_dict[name]) != arrays[name].shape:
                raise ValueError(f"the state_dict is another optimiser's: they differ in {name!r}")
        for name, array in arrays.items():
            array[...] = state_dict[name]
        if count < len(self._slots):
            warnings.warn(f"the state_dict has only the first {count} of {len(self._slots)} parameters", stacklevel=2)


class SGD(Optimizer):
    """`velocity = momentum * velocity + gradient`, then a step of `learning_rate * velocity`.

    `weight_decay` adds that multiple of the parameter to its gradient.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters = None,
        weight_decay: float | None = None,
        grad_clip: Clip | None = None,
        *,
        momentum: float = 0.0,
    ) -> None:
        self._momentum = checked("momentum", momentum)
        super().__init__(learning_rate, parameters, weight_decay, ("velocity",) if momentum else (), grad_clip)

    def _descent(self, gradient: Any, rate: float, count: int, *moments: Any) -> Any:
        if not moments:
            return rate * gradient
        (velocity,) = moments
        velocity[...] = self._momentum * velocity + gradient
        return rate * velocity


class Momentum(SGD):
    """`SGD`, with the name and the order of arguments that Paddle has for it."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        *,
        weight_decay: float | None = None,
        grad_clip: Clip | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, momentum=momentum)


class Adam(Optimizer):
    """Kingma and Ba's method. `weight_decay` adds that multiple of the parameter to its gradient."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: float | None = None,
        grad_clip: Clip | None = None,
    ) -> None:
        self._beta1, self._beta2 = checked("beta1", beta1, below=1), checked("beta2", beta2, below=1)
        self._epsilon = checked("epsilon", epsilon)
        super().__init__(learning_rate, parameters, weight_decay, ("moment1", "moment2"), grad_clip)

    def _descent(self, gradient: Any, rate: float, count: int, *moments: Any) -> Any:
        mean, square = moments
        mean[...] = self._beta1 * mean + (1 - self._beta1) * gradient
        square[...] = self._beta2 * square + (1 - self._beta2) * (gradient * gradient)
        # Both corrections for the start from zero are moved onto numbers, which leaves one division per element.
        root = math.sqrt(1 - self._beta2**count)
        return rate * root / (1 - self._beta1**count) * mean / (np.sqrt(square) + self._epsilon * root)


class AdamW(Adam):
    """Adam, where `weight_decay` times the rate is the share that a parameter shrinks by, whatever its gradient."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: float | None = 0.01,
        *,
        grad_clip: Clip | None = None,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip)

    def _decayed(self, parameter: Any, gradient: Any, rate: float, decay: float) -> Any:
        parameter *= 1 - rate * decay
        return gradient
