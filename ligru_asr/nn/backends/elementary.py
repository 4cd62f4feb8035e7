"""The primitives as both fused backends compute them, from `exp`, `log1p`, `absolute` and `where`.

Each lets a NaN through, so that an overflow stays visible. `log1p` is only called on [0, 1].
"""

from torch import Tensor, absolute, exp, log1p, where


def relu(x: Tensor) -> Tensor:
    return where(x < 0, 0.0, x)


def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


def tanh(x: Tensor) -> Tensor:
    return 2 / (1 + exp(-2 * x)) - 1


def logsigmoid(x: Tensor) -> Tensor:
    return where(x < 0, x, 0.0) - log1p(exp(-absolute(x)))


def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return where(a > b, a, b) + log1p(exp(-absolute(a - b)))


FUNCTIONS = {function.__name__: function for function in (relu, sigmoid, tanh, logsigmoid, logaddexp)}
