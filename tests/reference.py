"""The confidence measure as its paper writes it: slow, dense and obvious.

Equations are those of "Data Acquisition for Improving Model Confidence". All labels are the
classifier's predictions. `cap` stands in for a minimum over no rows.
"""

import numpy as np


def distances(point, rows):
    return np.sqrt(((np.asarray(rows, np.float64) - np.asarray(point, np.float64)) ** 2).sum(1))


def radii(points, labels, train, train_labels, cap):
    """Equation 2: G and Ḡ for each evaluation row."""
    same, other = [], []
    for point, label in zip(points, labels, strict=True):
        found, alike = distances(point, train), np.asarray(train_labels) == label
        same.append(found[alike].min() if alike.any() else cap)
        other.append(found[~alike].min() if not alike.all() else cap)
    return np.array(same, np.float64), np.array(other, np.float64)


def confidence(points, labels, train, train_labels, cap):
    """Equation 1."""
    same, other = radii(points, labels, train, train_labels, cap)
    return float(((other - same) / 2).sum())


def gain(samples, sample_labels, points, labels, train, train_labels, cap):
    """The change in confidence when the samples join the training set: the paper's UMCI.

    Joining never widens a radius, which matters only to a row farther than the cap.
    """
    before = radii(points, labels, train, train_labels, cap)
    joined = np.vstack([train, samples]), np.concatenate([train_labels, sample_labels])
    after = np.minimum(before, radii(points, labels, *joined, cap))
    return float(((after[1] - before[1]) - (after[0] - before[0])).sum() / 2)


def cips(samples, sample_labels, points, labels, train, train_labels, cap, own=None):
    """Equation 4 for each sample alone, leaving out the evaluation row `own[i]`."""
    found = []
    for i, (sample, label) in enumerate(zip(samples, sample_labels, strict=True)):
        kept = np.arange(len(points)) != (-1 if own is None else own[i])
        found.append(gain([sample], [label], points[kept], labels[kept], train, train_labels, cap))
    return np.array(found, np.float64)
