"""Runs torch code with simulated rounding differences in its operators. See `parity.rounding`."""

import re
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tritonbuild.parity.cases import Run
from tritonbuild.parity.rounding import TIE_BREAKER, Rounded, Rounding
from tritonbuild.repository.dtypes import Tensors

# Operators whose rounding differs between runtimes. Copies, maxima and similar operators are exact, and models rely
# on that, so they get no noise.
_INEXACT = re.compile(
    r"(add|b|badd)?mm|matmul|linear|einsum|mv|dot|conv.*|.*(lstm|gru|rnn).*|.*attention.*|.*norm.*|.*softmax|"
    r"(log|cum)?(sum|prod)(exp)?|mean|var.*|std.*|.*avg_pool.*|upsample.*|grid_sampler.*|fft.*|.*dist.*|"
    r"div|reciprocal|pow|r?sqrt|exp.*|log(1p|2|10)?|a?(sin|cos|tan)h?2?|erf.*|.*sigmoid.*|.elu|mish|softplus|"
    r"arg(max|min)"
)
_EXACT = re.compile("expand.*|relu")
# Runtimes approximate these with an absolute error: one unit in the last place of 1 (or of the argument), rather
# than of the result.
_ABSOLUTE = re.compile(r"(log_)?sigmoid.*|softplus|log_softmax")
_LIKE_ARGUMENT = ("gelu", "silu", "mish")
_SATURATING = ("tanh", "erf", "softmax")
_UNORDERED = ("topk", "sort", "argsort", "kthvalue", "median")


def with_rounding_noise(run: Run) -> Rounded:
    def rounded(inputs: Tensors, rounding: Rounding) -> Tensors:
        with _Noisy(rounding):
            return run(inputs)

    return rounded


class _Noisy(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self._rounding = rounding

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = function.__name__.partition(".")[0].lstrip("_")
        place = int(name in ("addmm", "baddbmm"))  # In these two, the first argument is the bias.
        operand: Any = args[place] if len(args) > place else None
        if name in _UNORDERED and not kwargs.get("stable"):
            return self._reordered(function, args, kwargs)
        is_inexact = _INEXACT.fullmatch(name) and not _EXACT.fullmatch(name)
        if not _is_float(operand) or not is_inexact or name.endswith("_"):
            return function(*args, **kwargs)
        moved = torch.where(operand.abs() == 1, operand, self._perturbed(operand, operand))
        result = function(*args[:place], moved, *args[place + 1 :], **kwargs)
        if not _is_float(result):
            return result
        if name in _SATURATING:
            return self._perturbed(result, result.abs() + 1e7 * TIE_BREAKER, 0.25)
        if name in _LIKE_ARGUMENT or _ABSOLUTE.fullmatch(name):
            return self._perturbed(result, operand if name in _LIKE_ARGUMENT else 1.0, 0.25)
        return result

    def _perturbed(self, tensor: Any, size: Any, steps: float = 1.0) -> Any:
        step = steps * self._rounding.step(torch.finfo(tensor.dtype).eps)
        return (tensor.double() + self._noise(tensor) * size * step).to(tensor.dtype)

    def _noise(self, tensor: Any) -> Any:
        return torch.from_numpy(self._rounding.noise(tuple(tensor.shape))).double()

    def _reordered(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Break ties at random, because torch does not guarantee the order of equal values."""
        scores = args[0].double()
        if _is_float(args[0]):
            size = scores.abs().nan_to_num(posinf=0) * self._rounding.step(torch.finfo(args[0].dtype).eps)
            scores = scores.clamp(-1e300, 1e300)
            size = torch.where(scores.abs() == 1e300, 1e290, size + TIE_BREAKER)
        else:
            size = 0.25
        plain, perturbed = (
            function(own, *args[1:], **kwargs) for own in (args[0], scores + self._noise(scores) * size)
        )
        if torch.is_tensor(plain):
            return perturbed if "argsort" in function.__name__ else plain
        return plain[0], perturbed[1]


def _is_float(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point()
