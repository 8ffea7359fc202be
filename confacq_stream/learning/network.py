"""A direct predictor for scikit-learn's MLP, whose own spends most of a small call on checks."""

from typing import Any

import numpy as np
from scipy.special import expit, softmax

from confacq_stream._arrays import Floats

_ACTIVATIONS: dict[str, Any] = {
    "identity": lambda sums: sums,
    "logistic": expit,
    "relu": lambda sums: np.maximum(sums, 0, out=sums),
    "tanh": np.tanh,
}


class DirectNetwork:
    def __init__(self, network: Any) -> None:
        self._layers = list(zip(network.coefs_, network.intercepts_, strict=True))
        self._activation = network.activation

    def probabilities(self, inputs: Any) -> Floats:
        signal = np.asarray(inputs)
        if signal.dtype != np.float32:
            signal = signal.astype(np.float64, copy=False)
        if np.isnan(signal).any():
            raise ValueError("it takes no missing values")
        *hidden, (last_weights, last_offsets) = self._layers
        for weights, offsets in hidden:
            signal = _ACTIVATIONS[self._activation](signal @ weights + offsets)
        margins = signal @ last_weights + last_offsets
        if margins.shape[1] == 1:
            margins = np.column_stack([np.zeros_like(margins), margins])
        probabilities: Floats = softmax(margins, axis=1)
        return probabilities
