"""A Gaussian for each class, fitted to the graph's nodes under the labels that spread to them.

A dozen labels cannot give a class's shape, but hundreds of mostly right ones can. Each covariance
is drawn towards the common one, as in Friedman's "Regularized Discriminant Analysis".
"""

from typing import Self

import numpy as np
from scipy.linalg.lapack import dtrtri

from confacq_stream._arrays import Points
from confacq_stream._compiled import vector_kernel
from confacq_stream.learning.auto.arithmetic import Panels
from confacq_stream.learning.auto.spreading import FLOOR
from confacq_stream.learning.auto.weights import softmax

MOST_NUMBERS = 1_000_000  # in all the covariances, each of which a prediction must read
_LEAST_SHARE = 0.05
_ROUNDNESS = 0.15  # how far the common covariance is drawn towards a sphere
TEMPERATURE = 3  # Real classes are not Gaussian, so the plain likelihoods are far too sure.


class Gaussians:
    def __init__(self, whiteners: Points, centres: Points, offsets: Points) -> None:
        self.arrays = {"whiteners": whiteners, "centres": centres, "offsets": offsets}
        self._whiteners = Panels(whiteners.reshape(-1, whiteners.shape[2]))
        self._centres, self._offsets = centres, offsets

    @classmethod
    def fit(cls, nodes: Points, shares: Points) -> Self:
        classes, width = shares.shape[1], nodes.shape[1]
        sharp = np.square(shares, dtype=np.float64)
        sharp /= sharp.sum(axis=1, keepdims=True) + 1e-30
        sharp *= sharp >= _LEAST_SHARE
        counts = sharp.sum(axis=0) + 1e-9
        means, scatters = sharp.T @ nodes / counts[:, None], np.empty((classes, width, width))
        for code in range(classes):
            own = np.flatnonzero(sharp[:, code])
            offsets = (nodes[own] - means[code]) * np.sqrt(sharp[own, code, None])
            scatters[code] = offsets.T @ offsets
        common = scatters.sum(axis=0) / counts.sum()
        # Where each class is a single point, the spread of all the nodes sets the scale.
        sphere = common.trace() / width + 1e-3 * nodes.var(axis=0).mean() + 1e-12
        common = (1 - _ROUNDNESS) * common + _ROUNDNESS * sphere * np.eye(width)
        roots = np.linalg.cholesky((scatters + width * common) / (counts + width)[:, None, None])
        whiteners = np.array([dtrtri(root, lower=True)[0] for root in roots])
        offsets = np.log(counts) - np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        centres = np.einsum("cij,cj->ci", whiteners, means)
        return cls(*(array.astype(np.float32) for array in (whiteners, centres, offsets)))

    def scores(self, points: Points) -> Points:
        distances = np.empty((len(points), len(self._offsets)), np.float32)
        for tile in self._whiteners.tiles(len(points)):
            whitened = np.ascontiguousarray(self._whiteners.products(points[tile]))
            _squared_distances(whitened, self._centres, distances[tile])
        return np.asarray(np.log(softmax((self._offsets - distances / 2) / TEMPERATURE) + FLOOR))


@vector_kernel
def _squared_distances(whitened: Points, centres: Points, distances: Points) -> None:
    classes, width = centres.shape
    for row in range(len(whitened)):
        for code in range(classes):
            own, total = whitened[row, code * width :], np.float32(0)
            for column in range(width):
                total += (own[column] - centres[code, column]) ** 2
            distances[row, code] = min(total, np.float32(1e30))
