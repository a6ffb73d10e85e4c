"""Fitting of the OOD detector, on a run's images and on synthetic outliers."""

from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import LogisticRegression

from soyedge.image.resize import resize_image
from soyedge.inference.engine import Engine
from soyedge_converters.calibration.samples import Samples
from soyedge_converters.ood.detector import MAX_DEVIATION, ClassStatistics, OodDetector
from soyedge_trainer.training.augment import apply_color_jitter
from soyedge_trainer.training.composites.copy_paste import CopyPasteAugmenter

_MAX_COMPONENTS, _MIN_SHRINKAGE = 192, 0.01
_FOLD_COUNT, _MAX_OUTLIERS, _OUTLIERS_PER_IMAGE = 5, 1200, 20
# The factor on the distance threshold, and the fraction of validation images that the linear score
# must accept. Real outliers make that score reliable, so it takes over some of the rejections.
_THRESHOLDS, _THRESHOLDS_WITH_OUTLIERS = (1.1, 0.995), (1.4, 0.985)


def generate_outliers(augmenter: CopyPasteAugmenter, size: int, count: int) -> Iterator[np.ndarray]:
    """Yield (size, size, 3) images: blank, noise, background, or leaves too small to classify."""
    rng = np.random.default_rng(0)
    for index in range(count):
        if index % 6 == 0:
            noise = rng.normal(0, rng.choice((0, 2, 10, 60)), (size, size, rng.choice((1, 3))))
            color = rng.uniform(-40, 295, rng.choice((1, 3))) * np.ones(3)
            yield np.clip(color + noise, 0, 255).astype(np.uint8)
        elif index % 6 < 4:
            yield apply_color_jitter(augmenter.sample_background(size, rng, 1.1), rng)
        else:
            yield apply_color_jitter(augmenter.sample_distant_view(size, rng), rng)


def fit_ood_detector(
    engine: Engine, train: Samples, val: Samples, windows: Samples, augmenter: CopyPasteAugmenter
) -> OodDetector:
    """Return a detector fitted on `engine`'s features, which include its quantization error.

    windows: what tiling shows the network. Their classes get clusters of their own.
    """
    train_features = _extract_augmented_features(engine, train.pixels)
    val_features = _extract_augmented_features(engine, val.pixels)
    outlier_count = min(_MAX_OUTLIERS, _OUTLIERS_PER_IMAGE * len(train.classes))
    outliers = [*augmenter.outliers, *generate_outliers(augmenter, engine.size[0], outlier_count)]
    depth, first_cluster = train_features.shape[-1], len(engine.labels) + 1
    window_features = _extract_features(engine, windows.pixels).reshape(-1, depth)

    def fit_statistics(rows: np.ndarray) -> ClassStatistics:
        features = np.vstack([train_features[rows].reshape(-1, depth), window_features])
        classes = train.classes[rows].repeat(train_features.shape[1])
        return fit_class_statistics(features, np.append(classes, first_cluster + windows.classes))

    # In-sample distances are biased low, so the threshold comes from cross-validation.
    folds = np.argsort(np.argsort(train.classes, kind="stable")) % _FOLD_COUNT
    held_out = [
        compute_distances(fit_statistics(folds != fold), train_features[folds == fold])
        for fold in np.unique(folds)
    ]
    statistics = fit_statistics(folds >= 0)
    # Only validation images are also new to the network, but there may be very few. Both
    # estimates ignore isolated outliers, which would make the threshold accept everything.
    q25, q75, q95 = np.quantile(compute_distances(statistics, val_features), (0.25, 0.75, 0.95))
    tukey_fence = q75 + 3 * (q75 - q25)
    threshold = max(np.quantile(np.concatenate(held_out), 0.9), min(q95, tukey_fence), 1e-3)
    inliers = np.vstack([train_features.reshape(-1, depth), window_features])
    margin, accepted_fraction = _THRESHOLDS_WITH_OUTLIERS if augmenter.outliers else _THRESHOLDS
    outlier_features = _extract_features(engine, outliers)
    linear = _fit_outlier_score(inliers, val_features, outlier_features, accepted_fraction)
    return OodDetector(statistics, float(margin * threshold), *linear)


def _extract_features(engine: Engine, images: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([engine.run(image, "features")["features"] for image in images])


def _extract_augmented_features(engine: Engine, images: Iterable[np.ndarray]) -> np.ndarray:
    """Return (N, 4, features): unchanged, at half brightness, and twice rotated and jittered."""
    rng, features = np.random.default_rng(0), []
    for image in images:
        image = resize_image(image, engine.size)
        rotated = (apply_color_jitter(np.rot90(image, turns).copy(), rng) for turns in (1, 2))
        features.append(_extract_features(engine, [image, image[::-1] // 2, *rotated]))
    return np.array(features)


def fit_class_statistics(features: np.ndarray, classes: np.ndarray) -> ClassStatistics:
    """Return the class means and shared whitening of `features`, which has a row a sample."""
    present, indices = np.unique(classes, return_inverse=True)
    centres = np.array([features[classes == index].mean(0) for index in present])
    residuals = features - centres[indices]
    variances, directions = np.linalg.eigh(ledoit_wolf(residuals, assume_centered=True)[0])
    whitening = directions / np.sqrt(variances + _MIN_SHRINKAGE * variances.mean() + 1e-8)
    # Keep the low-variance components, which separate outliers best. Skip those beyond the
    # sample's rank, and let dead units take at most half of the components.
    dead_count = int(np.sum(~residuals.any(0)))
    first = max(0, len(variances) - (len(residuals) + 1) // 2, dead_count - _MAX_COMPONENTS // 2)
    whitening = whitening[:, first : first + _MAX_COMPONENTS]
    # Quantized as in the int8 graph, so that the threshold is fitted on what the graph computes.
    step = np.abs(whitening).max(0) / 127
    whitening = np.round(whitening / step) * step
    mean, projections = centres.mean(0), centres.T / (np.sum(centres**2, 1) + 1e-12)
    return ClassStatistics(mean, whitening, (centres - mean) @ whitening, projections)


def compute_distances(statistics: ClassStatistics, features: np.ndarray) -> np.ndarray:
    """Return, for each feature vector, the lowest threshold at which the graph accepts it."""
    features = features.reshape(-1, len(statistics.mean))
    whitened = (features - statistics.mean) @ statistics.whitening
    deviations = (whitened - centre for centre in statistics.centres)
    squares = [np.minimum(deviation**2, MAX_DEVIATION**2).mean(1) for deviation in deviations]
    return np.min(squares / np.maximum(features @ statistics.projections, 1e-3).T, 0)


def _fit_outlier_score(
    train: np.ndarray, val: np.ndarray, outliers: np.ndarray, accepted_fraction: float
) -> tuple[np.ndarray, float]:
    """Return the weights and bias of a logistic regression on features (outlier exposure)."""
    train, val = (features.reshape(-1, outliers.shape[1]) for features in (train, val))
    scale = train.std(0) + 0.2 * train.std(0).mean() + 1e-6
    mean, targets = train.mean(0), np.repeat([0, 1], [len(train), len(outliers)])
    model = LogisticRegression(alpha=50, class_weight="balanced", max_iter=300)
    model.fit((np.vstack([train, outliers]) - mean) / scale, targets)
    weights = model.coef_[0] / scale
    # The boundary accepts the validation images, even if they resemble the composites.
    even_odds = mean @ weights - model.intercept_[0]
    boundary = max(even_odds, np.quantile(val @ weights, accepted_fraction))
    return weights / 8, float(-boundary / 8)
