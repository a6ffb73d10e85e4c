"""Distillation targets: the teacher's features, and the symptoms that it sees in each patch.

The teacher runs once per image. Its maps are then warped with each augmented sample, so the
teacher's cost does not depend on the number of epochs.
"""

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np
from scipy.special import softmax

from soyedge.files import replace_atomically
from soyedge_trainer.data.dataset import Dataset, load_recorded_image
from soyedge_trainer.progress import track_progress
from soyedge_trainer.training.distillation.symptom_probe import fit_symptom_probe
from soyedge_trainer.training.distillation.teacher import INPUT_SIZE, Teacher
from soyedge_trainer.training.samples import make_disease_mask, sample_warped_map

FEATURE_COUNT = 256
_PCA_IMAGE_COUNT = 200


class TeacherMaps:
    """The teacher's feature map of each training image, reduced by PCA and cached at `path`.

    non_diseases: the labels of the classes that have no symptom.
    """

    def __init__(
        self, teacher: Teacher, dataset: Dataset, path: Path, non_diseases: Collection[str] = ()
    ) -> None:
        if not path.exists():
            _write_feature_maps(teacher, dataset, path)
        self._maps, indices = np.load(path, mmap_mode="r"), dataset.get_indices("train")
        self.disease_mask = make_disease_mask(dataset.labels, non_diseases)
        self._probe = fit_symptom_probe(self._maps, indices, dataset.classes, self.disease_mask)

    def sample_targets(
        self, index: int, warp: np.ndarray, grid_size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets of each of the (grid_size, grid_size) cells of a warped image.

        They are the mean of its features (FEATURE_COUNT), and the probability of each disease in
        its most diseased patch (classes + 1), where the last is the probability of none.
        """
        count = math.ceil(self._maps.shape[1] / grid_size)  # points per cell, on each axis
        points = sample_warped_map(self._maps[index], warp, count * grid_size)
        points = np.asarray(points, np.float32).reshape(-1, FEATURE_COUNT)
        shape = (grid_size, count, grid_size, count, -1)
        logits = (points @ self._probe[:-1]).reshape(shape).max((1, 3)) + self._probe[-1]
        return points.reshape(shape).mean((1, 3)), softmax(logits, -1)


def _write_feature_maps(teacher: Teacher, dataset: Dataset, path: Path) -> None:
    indices = dataset.get_indices("train")
    position_means, projection = _fit_projection(teacher, dataset, indices)
    shape = (len(dataset.images), teacher.grid_size, teacher.grid_size, FEATURE_COUNT)
    with replace_atomically(path) as temporary_path:
        maps = np.lib.format.open_memmap(temporary_path, "w+", np.float16, shape)
        for index in track_progress(indices, "Computing teacher features", len(indices)):
            # Not the stored pixels, since resizing twice blurs a small image's lesions.
            pixels = load_recorded_image(dataset.root, dataset.images[index], INPUT_SIZE)
            features = teacher.extract_features(pixels) - position_means
            maps[index] = (features @ projection).reshape(shape[1:])
        maps.flush()
        del maps


def _fit_projection(
    teacher: Teacher, dataset: Dataset, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean features (patches, D) and the PCA projection (D, FEATURE_COUNT)."""
    rng, size = np.random.default_rng(0), dataset.store.shape[0]
    # Over randomly rolled images, the mean at each position is the transformer's positional
    # encoding, which a convolutional network can't learn.
    images = (
        np.roll(dataset.get_pixels(index), rng.integers(size, size=2), (0, 1))
        for index in rng.permutation(indices)[:_PCA_IMAGE_COUNT]
    )
    features = np.array([teacher.extract_features(image) for image in images])
    position_means = features.mean(0)
    rows = (features - position_means).reshape(-1, features.shape[-1])
    feature_stds = rows.std(0) + 1e-6
    rows /= feature_stds
    variances, components = np.linalg.eigh(rows.T @ rows / len(rows))
    stds = np.sqrt(np.maximum(variances[::-1][:FEATURE_COUNT], 1e-6))
    # Partial whitening: otherwise leaf-background contrast dominates the lesion components.
    scaled = components[:, ::-1][:, :FEATURE_COUNT] / np.sqrt(stds * stds.mean())
    return position_means, (scaled / feature_stds[:, None]).astype(np.float32)
