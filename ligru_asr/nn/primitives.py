"""The functions that a cell may call, as torch computes them.

The fused backends run the same cell code with these names bound to their own versions. `activate` and
`gate` stand for a layer's `activation` and `gate_activation`. A `*_back(x, grad)` function carries `grad`
back through its function at `x`.
"""

from torch import Tensor, relu, rsqrt, sigmoid, tanh, where
from torch.nn import functional

__all__ = [
    "activate",
    "activate_back",
    "gate",
    "gate_back",
    "logaddexp",
    "logsigmoid",
    "relu",
    "rsqrt",
    "sigmoid",
    "tanh",
    "where",
]


# torch's own logsigmoid and logaddexp give NaN in ONNX Runtime on large inputs.
def logsigmoid(x: Tensor) -> Tensor:
    return -functional.softplus(-x, threshold=50)


def logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return where(a > b, a, b) + functional.softplus(where(a > b, b - a, a - b))


def relu_back(x: Tensor, grad: Tensor) -> Tensor:
    return where(x > 0, grad, 0.0)


def leaky_relu(x: Tensor) -> Tensor:
    return where(x > 0, x, x / 100)


def leaky_relu_back(x: Tensor, grad: Tensor) -> Tensor:
    return where(x > 0, grad, grad / 100)


def tanh_back(x: Tensor, grad: Tensor) -> Tensor:
    y = tanh(x)
    return grad * (1 - y * y)


def softplus(x: Tensor) -> Tensor:
    return -logsigmoid(-x)


def softplus_back(x: Tensor, grad: Tensor) -> Tensor:
    return grad * sigmoid(x)


def sigmoid_back(x: Tensor, grad: Tensor) -> Tensor:
    y = sigmoid(x)
    return grad * y * (1 - y)


def hard_sigmoid(x: Tensor) -> Tensor:
    return where(x < -3, 0.0, where(x > 3, 1.0, x / 6 + 0.5))


def hard_sigmoid_back(x: Tensor, grad: Tensor) -> Tensor:
    return where(x * x < 9, grad / 6, 0.0)


def _relu(x: Tensor) -> Tensor:
    return relu(x)


def _tanh(x: Tensor) -> Tensor:
    return tanh(x)


def _sigmoid(x: Tensor) -> Tensor:
    return sigmoid(x)


# The wrappers above let a backend find torch's own functions by name, and replace them.
ACTIVATIONS = {
    "relu": (_relu, relu_back),
    "leaky_relu": (leaky_relu, leaky_relu_back),
    "tanh": (_tanh, tanh_back),
    "softplus": (softplus, softplus_back),
}
GATE_ACTIVATIONS = {"sigmoid": (_sigmoid, sigmoid_back), "hard_sigmoid": (hard_sigmoid, hard_sigmoid_back)}

activate, activate_back = ACTIVATIONS["tanh"]
gate, gate_back = GATE_ACTIVATIONS["sigmoid"]
