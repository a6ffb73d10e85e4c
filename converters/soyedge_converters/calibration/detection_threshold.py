"""The thresholds for tiled scenes, fitted on validation images and on composites of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from soyedge.detection.score_map import FITTED_GRID, DiseaseScoreMap
from soyedge.detection.windows import run_windows
from soyedge.image.decode import DecodedImage
from soyedge.inference.engine import Engine
from soyedge.prediction import Box
from soyedge_converters.calibration.samples import load_samples
from soyedge_trainer.runs import Run
from soyedge_trainer.training.composites.copy_paste import CopyPasteAugmenter

_FRAME_GRID = (5, 3)  # the columns and rows that tiles="auto" gives a 1080p frame
_FRAME_COUNT, _MAX_IMAGES = 60, 300
_FALSE_POSITIVE_RATE, _REJECTION_RATE = 0.04, 0.1
# Composites are hard: a third are blurred, and some cutouts include adjacent leaves.
_COMPOSITE_ERROR_RATE = 0.2
# Trained models need similar thresholds, and a few leaves give a noisy estimate. The fit is
# therefore shrunk towards a prior, which has the weight of _PRIOR_LEAF_COUNT leaves.
_PRIOR_THRESHOLD, _PRIOR_LEAF_COUNT = 2.0, 20


def fit_scene_thresholds(engine: Engine, run: Run, root: Path) -> dict[str, float] | None:
    """Return the metadata's `scene`, or None without a dense head."""
    if not run.has_dense_head:
        return None
    images, classes = load_samples(run, root, "val", FITTED_GRID[0], _MAX_IMAGES)
    maps = [_compute_map(engine, image, FITTED_GRID) for image in images]
    ood_threshold = np.quantile([m.compute_ood_score() for m in maps], 1 - _REJECTION_RATE)
    # An image that the classifier calls diseased is positive anyway, and may be mislabeled.
    healthy = [
        index
        for index, image in enumerate(images)
        if run.labels[classes[index]] in run.healthy
        and engine.classify(image).top(1)[0][0] in run.healthy
    ]
    threshold = _PRIOR_THRESHOLD
    if healthy:
        leaves = healthy[:100]
        augmenter = CopyPasteAugmenter(
            images[leaves], classes[leaves], run.labels, run.healthy, run.background
        )
        size, rng = np.multiply(_FRAME_GRID, engine.size[0]).tolist(), np.random.default_rng(0)
        frames = (
            augmenter.sample_scene(size, 0, rng, blur=0.014 * (index % 3 == 0))
            for index in range(_FRAME_COUNT)
        )
        frame_maps = [_compute_map(engine, frame, _FRAME_GRID) for frame in frames]
        threshold = estimate_threshold(
            [maps[index].log_odds.max() for index in healthy],
            [m.log_odds.max() for m in frame_maps],
        )
        frame_scores = [m.compute_ood_score() for m in frame_maps]
        ood_threshold = max(ood_threshold, np.quantile(frame_scores, 1 - _COMPOSITE_ERROR_RATE))
    return {
        "alarm": round(threshold, 3),
        "ood_threshold": round(max(0.0, float(ood_threshold)), 3),
        "leaves": len(healthy),
    }


def estimate_threshold(image_peaks: Sequence[float], frame_peaks: Sequence[float]) -> float:
    """Return a threshold, from the maximum log odds of each healthy image and composite frame."""
    fitted = max(
        np.quantile(image_peaks, 1 - _FALSE_POSITIVE_RATE),
        np.quantile(frame_peaks, 1 - _COMPOSITE_ERROR_RATE),
    )
    weights = len(image_peaks), _PRIOR_LEAF_COUNT
    margin = 4 / len(image_peaks)  # a small sample underestimates the upper tail
    return float(np.average((fitted, _PRIOR_THRESHOLD), weights=weights)) + min(margin, 1)


def _compute_map(engine: Engine, pixels: np.ndarray, grid: tuple[int, int]) -> DiseaseScoreMap:
    roi = Box(0, 0, pixels.shape[1], pixels.shape[0])
    windows, _ = run_windows(engine, DecodedImage(pixels, roi[2:]), roi, grid)
    return DiseaseScoreMap(engine, roi, windows, 0)
