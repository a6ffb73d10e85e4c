"""Disease detection from the dense head's logits for each feature map cell of each window."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import compress

import numpy as np

from soyedge.detection.windows import WindowOutputs
from soyedge.inference.engine import Engine
from soyedge.opencv import cv2
from soyedge.prediction import Box, Prediction

# A region includes the connected cells down to this fraction of its peak, less HYSTERESIS, in
# log odds above the threshold. A lower fraction covers more diseased leaves, and more of the rest.
PEAK_FRACTION, HYSTERESIS = 0.4, 0.7
MIN_SCORE = 0.02  # limits the weight of the classifier's vote
# The threshold is fitted on FITTED_GRID. More windows magnify blemishes, so there each cell also
# gets this fraction of a healthy overview's log odds.
HEALTHY_VOTE_WEIGHT, FITTED_GRID = 0.4, (2, 2)
FITTED_WINDOW_COUNT = math.prod(FITTED_GRID)
MIN_LEAF_FRACTION = 0.04  # with a smaller fraction of leaf cells, "healthy" becomes unknown


class DiseaseScoreMap:
    """Per-cell scores over `roi`.

    log_odds: (cell rows, cell columns) log odds of disease, minus `threshold`. Above 0 is positive.
    """

    def __init__(self, engine: Engine, roi: Box, windows: WindowOutputs, threshold: float) -> None:
        self._engine, self._roi, self._ood_scores = engine, roi, windows.ood_scores
        self._overview: Prediction | None = None
        self._window_count = windows.ood_scores.size / engine.output_shapes["feature_map"][0] ** 2
        odds = np.exp(windows.logits - windows.logits.max(0), dtype=np.float64) + 1e-300
        self._leaf_probability = 1 - odds[-1] / odds.sum(0)
        # Without a healthy class no role is known, and each class is detected as it was boxed.
        others = engine.healthy + engine.background
        is_disease = np.array([label not in others for label in engine.labels] + [False])
        self._is_disease, self._odds = is_disease[:-1], odds[:-1]
        self.log_odds = np.log(odds[is_disease].sum(0) + 1e-300) - np.log(odds[~is_disease].sum(0))
        self.log_odds -= threshold

    def merge_overview(self, overview: Prediction, sensitivity: float) -> None:
        """Add the prediction for all of `roi`, which sees the context that windows lack.

        If it finds disease, the most diseased cells become positive. In any case it shares in the
        vote between diseases.
        """
        self._overview, is_disease = overview, self._is_disease
        if not is_disease.any():
            return
        self._ood_scores[:] = -1  # the image is of this crop, even if its windows are too close
        scores = np.array(list(overview.scores.values())) + MIN_SCORE
        odds = sensitivity * scores[is_disease].sum() / max(scores[~is_disease].sum(), MIN_SCORE)
        if odds > 1:
            self.log_odds += max(0, math.log(odds) - self.log_odds.max())
        elif self._window_count > FITTED_WINDOW_COUNT:
            self.log_odds += HEALTHY_VOTE_WEIGHT * math.log(odds)
        self._odds[is_disease] *= scores[is_disease, None, None]

    def classify_scene(self) -> Prediction:
        """Return the prediction for all of `roi`, with its regions by descending confidence."""
        regions, is_positive = [], self.log_odds > 0
        if is_positive.any():
            _, components = cv2.connectedComponents(
                (self.log_odds > -HYSTERESIS).view(np.uint8), connectivity=4
            )
            peaks = np.zeros(components.max() + 1)
            np.maximum.at(peaks, components[is_positive], self.log_odds[is_positive])
            mask = self.log_odds > PEAK_FRACTION * peaks[components] - HYSTERESIS
            _, components, stats, _ = cv2.connectedComponentsWithStats(
                mask.view(np.uint8), connectivity=4
            )
            is_positive &= mask
            (rows, columns), roi = is_positive.shape, self._roi
            for index in np.unique(components[is_positive]):
                box = Box(*stats[index, :4].tolist()).scale_by(
                    roi.width / columns, roi.height / rows
                )
                regions.append(
                    self._classify_cells(components == index, box.translate_by(*roi[:2]))
                )
        scene = self._classify_cells(np.ones_like(is_positive), None)
        regions = sorted(
            (r for r in regions if scene.label and r.label), key=lambda r: -r.confidence
        )
        if regions:
            main = next((region for region in regions if region.label == scene.label), regions[0])
            labels = {region.label for region in regions}
            if self._overview and self._overview.label == main.label:
                labels.update(self._overview.diseases)
            scene = replace(scene if main.label == scene.label else main, box=main.box)
            scene.diseases = [label for label, _ in scene.top(len(scene.scores)) if label in labels]
        elif is_positive.any():  # what looks diseased is not this crop, so nothing is established
            scene = self._engine.make_prediction(scene.scores.values(), reject=True)
        severity = self._overview.severity if self._overview and scene.label else None
        return replace(scene, regions=regions, severity=severity)

    def classify_box(self, box: Box) -> Prediction:
        """Return the prediction for the cells in `box`, which is in pixels of the full image."""
        (rows, columns), roi = self.log_odds.shape, self._roi
        cells = box.translate_by(-roi.x, -roi.y).scale_by(columns / roi.width, rows / roi.height)
        x, y = min(cells.x, columns - 1), min(cells.y, rows - 1)
        mask = np.zeros((rows, columns), bool)
        mask[y : y + max(1, cells.height), x : x + max(1, cells.width)] = True
        return self._classify_cells(mask, box)

    def compute_ood_score(self, mask: np.ndarray | slice = np.s_[:]) -> float:
        """Return the windows' mean OOD score over `mask`, weighted by where they show leaves."""
        weights = self._leaf_probability[mask] + 1e-6
        return float((self._ood_scores[mask] * weights).sum() / weights.sum())

    def _classify_cells(self, mask: np.ndarray, box: Box | None) -> Prediction:
        """The maximum cell sets the probability of disease, and the cells vote on the class."""
        odds, log_odds, is_disease = self._odds[:, mask], self.log_odds[mask], self._is_disease
        peak, leaf_probability = float(log_odds.max()), self._leaf_probability[mask]
        disease_probability, scores = 1 / (1 + math.exp(-max(peak, -700))), np.empty(len(odds))
        for classes, weights, probability in (
            (is_disease, log_odds >= min(peak, 0), disease_probability),
            (~is_disease, leaf_probability + 1e-6, 1 - disease_probability),
        ):
            totals = (odds[classes] / odds[classes].sum(0) * weights).sum(1)
            scores[classes] = probability * totals / totals.sum()
        candidates = list(compress(self._engine.labels, is_disease == (peak > 0)))
        has_leaves = float(np.mean(leaf_probability > 0.5)) >= MIN_LEAF_FRACTION
        prediction = self._engine.make_prediction(
            (scores / scores.sum()).tolist(),
            ood_score=self.compute_ood_score(mask),
            reject=peak <= 0 and not (has_leaves and candidates),
            candidates=candidates,
        )
        return replace(prediction, box=box)
