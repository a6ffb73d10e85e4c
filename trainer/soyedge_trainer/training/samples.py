"""One augmented training sample, with its targets for the classifier and the dense head."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from soyedge.opencv import cv2
from soyedge_trainer.data.manifest import LabeledBox
from soyedge_trainer.training.composites.segmentation import compute_vegetation_mask

_BOX_MASK_SIZE = 48
_UNBOXED_WEIGHT = 0.8  # annotators leave some diseased leaves without a box


class Sample(NamedTuple):
    pixels: np.ndarray  # (size, size, 3) uint8 RGB
    # (grid, grid, classes + 1): the fraction of each cell that each class is known to cover, with
    # the background last. A cell's fractions sum to less than 1 where its content is uncertain.
    coverage: np.ndarray
    class_index: int = -1  # -1 if it has no single class


def make_disease_mask(labels: Sequence[str], non_diseases: Collection[str]) -> np.ndarray:
    """Return a value for each coverage channel: 1 for a disease, and otherwise 0."""
    return np.array([*(label not in non_diseases for label in labels), False], np.float32)


def label_cells(
    pixels: np.ndarray, box_coverage: np.ndarray, healthy_index: int, weight: float = 1
) -> np.ndarray:
    """Return `box_coverage`, with the rest of each cell labeled healthy where it is green, and
    background elsewhere. `healthy_index` may be -1, the background's."""
    grid_shape = box_coverage.shape[:2]
    green = cv2.resize(
        compute_vegetation_mask(pixels[::4, ::4]).astype(np.float32),
        grid_shape,
        interpolation=cv2.INTER_AREA,
    )
    healthy = 0.2 + 0.8 * green  # a pale or shaded leaf may not be green
    coverage, remainder = box_coverage.copy(), weight * (1 - box_coverage.sum(-1))
    coverage[..., healthy_index] += remainder * healthy
    coverage[..., -1] += remainder * (1 - healthy)
    return coverage


def label_cells_from_boxes(
    pixels: np.ndarray,
    boxes: tuple[LabeledBox, ...],
    labels: list[str],
    healthy_index: int,
    warp: np.ndarray,
    grid_size: int,
) -> np.ndarray:
    """Return the coverage of `pixels`, which `warp` sampled from an image with these `boxes`."""
    class_map = np.full((_BOX_MASK_SIZE, _BOX_MASK_SIZE), -1)
    for box in sorted(boxes, key=lambda box: (box.left - box.right) * (box.bottom - box.top)):
        left, top, right, bottom = np.multiply(box[1:], _BOX_MASK_SIZE)
        if box.label in labels:  # the smallest box is drawn last, and each covers a pixel
            rows, columns = slice(int(top), int(bottom) + 1), slice(int(left), int(right) + 1)
            class_map[rows, columns] = labels.index(box.label)
    sampled = sample_warped_map(class_map, warp, 4 * grid_size)
    coverage = compute_coverage(sampled, len(labels) + 1)
    return label_cells(pixels, coverage, healthy_index, _UNBOXED_WEIGHT)


def sample_warped_map(source: np.ndarray, warp: np.ndarray, size: int) -> np.ndarray:
    """Return the (size, size, ...) nearest values of a square `source` under an affine `warp`."""
    centers = (np.arange(size) * 2 + 1) / size - 1
    x, y = warp[:, 0, None, None] * centers + warp[:, 1, None, None] * centers[:, None]
    points = np.stack([y + warp[1, 2], x + warp[0, 2]])
    points = np.where(abs(points) > 1, 2 * np.sign(points) - points, points)  # reflect borders
    rows, columns = np.clip(((points + 1) / 2 * len(source)).astype(int), 0, len(source) - 1)
    return source[rows, columns]


def compute_coverage(class_map: np.ndarray, channel_count: int) -> np.ndarray:
    """Return each class's fraction of each 4x4 cell of `class_map`. Other values are ignored."""
    grid_size, one_hot = len(class_map) // 4, class_map[..., None] == np.arange(channel_count)
    return one_hot.reshape(grid_size, 4, grid_size, 4, -1).mean((1, 3), np.float32)
