"""Predicts the status from other fields with a small cross-validated decision tree."""

from dataclasses import dataclass

import numpy as np

from privsurv_shared import Bools, Floats, Ints

_SAMPLE_SIZE = 5000  # Divided equally among the statuses, so that a rare status is assessed too.
_FOLD_COUNT = 5
_MIN_SPLIT_SIZE = 10
_MIN_CHI_SQUARE = 6  # Per degree of freedom. An insignificant split increases the prediction error.


@dataclass(frozen=True)
class StatusPrediction:
    """Out-of-fold probabilities of each status for each sampled patient."""

    probabilities: Floats  # (patient, status)
    status: Ints
    weights: Floats  # They sum to 1.

    def compute_accuracy(self, alpha: float = 0) -> float:
        """Return the expected accuracy given the noisy status too (uninformative at α = 0)."""
        correct = [
            p * (c.argmax(axis=1) == self.status) for p, c in self._compute_posteriors(alpha)
        ]
        return float(self.weights @ np.sum(correct, axis=0))

    def compute_identified_event_fraction(self, certainty: float, alpha: float = 0) -> float:
        """Return the fraction of patients with an event whose posterior reaches `certainty`."""
        patients = np.arange(len(self.status))
        identified = [
            p * (c[patients, self.status] >= certainty) for p, c in self._compute_posteriors(alpha)
        ]
        return float((self.weights * (self.status > 0)) @ np.sum(identified, axis=0))

    def compute_error_reduction(self, status: int) -> float:
        """Return the relative reduction in error for `status`, against the majority class."""
        has_status = self.status == status
        prevalence = self.weights @ has_status
        error_rate = self.weights @ ((self.probabilities[:, status] > 0.5) != has_status)
        return float(1 - error_rate / min(prevalence, 1 - prevalence))

    def _compute_posteriors(self, alpha: float) -> list[tuple[Floats, Floats]]:
        """For each noisy status, return each patient's likelihood of it and posterior given it."""
        status_count = self.probabilities.shape[1]
        likelihoods = (1 + np.expm1(alpha) * np.eye(status_count)) / (
            np.expm1(alpha) + status_count
        )
        return [
            (
                likelihood[self.status],
                self.probabilities * likelihood / (self.probabilities @ likelihood)[:, None],
            )
            for likelihood in likelihoods
        ]


def draw_stratified_sample(status: Ints) -> tuple[Ints, Floats]:
    """Return patient indices sampled by status, and their normalized sampling weights."""
    # A fixed seed makes the report reproducible. No release depends on it.
    rng = np.random.default_rng(0)
    groups = [np.flatnonzero(status == s) for s in np.flatnonzero(np.bincount(status))]
    samples = [
        rng.choice(g, min(len(g), _SAMPLE_SIZE // len(groups)), replace=False) for g in groups
    ]
    sample_weights = [len(g) / len(c) / len(status) for g, c in zip(groups, samples, strict=True)]
    return np.concatenate(samples), np.repeat(sample_weights, [len(c) for c in samples])


def predict_status(
    features: Floats,
    is_categorical: Bools,
    status: Ints,
    weights: Floats,
    status_count: int,
    depth: int,
) -> StatusPrediction:
    """Cross-validate a tree on a stratified sample. `features` has shape (feature, patient)."""
    features = np.nan_to_num(features, nan=-1e300)
    masses = np.eye(status_count)[:, status] * weights
    probabilities = np.empty((len(status), status_count))
    for fold in range(_FOLD_COUNT):
        is_held_out = np.arange(len(status)) % _FOLD_COUNT == fold
        encoded = [
            _encode_by_event_rate(levels, masses * ~is_held_out)
            for levels in features[is_categorical]
        ]
        x = np.vstack([features[~is_categorical], *encoded])
        status_masses = masses.sum(axis=1)
        probabilities[is_held_out] = _predict_with_tree(
            x[:, ~is_held_out], masses[:, ~is_held_out], x[:, is_held_out], status_masses, depth
        )
    return StatusPrediction(probabilities, status, weights)


def _encode_by_event_rate(levels: Floats, masses: Floats) -> Floats:
    """Replace each unordered level with its rate of each cause, on which the tree can split."""
    codes = np.unique(levels, return_inverse=True)[1]
    by_level = np.array([np.bincount(codes, mass) for mass in masses])
    event_rates: Floats = by_level[1:] / by_level.sum(axis=0).clip(min=1e-300)
    return event_rates[:, codes]


def _predict_with_tree(
    x: Floats, masses: Floats, test_x: Floats, parent_probabilities: Floats, depth: int
) -> Floats:
    """Fit a tree on `x` by Gini impurity, and return the leaf probabilities for `test_x`.

    `masses` has shape (status, patient): a patient's weight in their status's row, and 0 elsewhere.
    """
    size, total = x.shape[1], masses.sum()
    proportions = masses.sum(axis=1) / total
    # Shrink `proportions` toward the parent's with a pseudocount of 2.
    node_probabilities = (size * proportions + 2 * parent_probabilities) / (size + 2)
    probabilities: Floats = np.tile(node_probabilities, (test_x.shape[1], 1))
    impurity = 1 - proportions @ proportions
    if depth == 0 or size < _MIN_SPLIT_SIZE or impurity < 1e-12 or not len(probabilities):
        return probabilities
    order = np.argsort(x, axis=1)
    ordered = np.take_along_axis(x, order, axis=1)
    left = np.cumsum(masses[:, order[:, :-1]], axis=2)
    left_mass = left.sum(axis=0)
    gain = ((left - left_mass * proportions[:, None, None]) ** 2).sum(axis=0) / (
        left_mass * (total - left_mass)
    )
    gain[ordered[:, 1:] == ordered[:, :-1]] = 0
    feature, last = np.unravel_index(gain.argmax(), gain.shape)
    if gain[feature, last] * size / impurity < _MIN_CHI_SQUARE:
        return probabilities
    threshold = ordered[feature, last : last + 2].mean()
    for side in (np.less_equal, np.greater):
        train, test = side(x[feature], threshold), side(test_x[feature], threshold)
        if train.any():
            probabilities[test] = _predict_with_tree(
                x[:, train], masses[:, train], test_x[:, test], node_probabilities, depth - 1
            )
    return probabilities
