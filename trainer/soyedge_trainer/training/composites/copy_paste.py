"""Copy-paste augmentation: composites of leaves that are segmented from single-leaf images.

Each pasted leaf labels the cells that it covers, so the network learns to localize a disease
from image-level labels.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from soyedge import Box
from soyedge.detection.windows import iter_grid_boxes
from soyedge.image.resize import resize_image
from soyedge.opencv import cv2
from soyedge.parallel import map_in_order
from soyedge_trainer.training import augment
from soyedge_trainer.training.composites.segmentation import segment_leaf
from soyedge_trainer.training.composites.synthetic_backgrounds import draw_background, recolor_image
from soyedge_trainer.training.samples import Sample, compute_coverage, make_disease_mask

MAX_SOURCE_IMAGES = 600  # they stay in memory, and segmenting each takes milliseconds
_BACKGROUND_COUNT = 150
_NEAR_LEAF, _ON_LEAF = 1, 2
_IGNORE_INDEX = 0xFFFF
_MIN_CLASS_COVERAGE = 0.12  # of a composite, for a class to be its label


class _Leaf(NamedTuple):
    pixels: np.ndarray
    mask: np.ndarray  # _ON_LEAF, _NEAR_LEAF or 0
    class_map: np.ndarray  # per pixel: a class index, the background index or _IGNORE_INDEX
    class_index: int
    center: np.ndarray  # (x, y) in pixels
    length: int  # the longer edge of the bounding box, in pixels


class CopyPasteAugmenter:
    """Pastes leaves from `images` on real and synthetic backgrounds. `classes` index `labels`.

    outliers: square images that show none of the classes, such as other crops.
    """

    def __init__(
        self,
        images: Iterable[np.ndarray],
        classes: np.ndarray,
        labels: Sequence[str],
        healthy_labels: Sequence[str],
        background_labels: Sequence[str],
        outliers: Sequence[np.ndarray] = (),
    ) -> None:
        self._background_index = len(labels)
        healthy = [labels.index(label) for label in healthy_labels]
        background = [labels.index(label) for label in background_labels]
        self.disease_mask = make_disease_mask(labels, [*healthy_labels, *background_labels])
        self.healthy_index = healthy[0] if healthy else -1
        pairs = zip(images, classes, strict=True)
        leaves = list(map_in_order(lambda pair: self._extract_leaf(*pair, healthy), pairs))
        self._real_backgrounds = [leaf.pixels for leaf in leaves if leaf.class_index in background]
        self.outliers = outliers
        leaves = [leaf for leaf in leaves if leaf.class_index not in background] or leaves
        self._leaves = leaves
        self._healthy = [leaf for leaf in leaves if leaf.class_index in healthy]
        self._diseased = [leaf for leaf in leaves if leaf.class_index not in healthy] or leaves

    def _extract_leaf(self, pixels: np.ndarray, class_index: int, healthy: Sequence[int]) -> _Leaf:
        leaf, bare = (cv2.resize(mask, pixels.shape[1::-1]) > 127 for mask in segment_leaf(pixels))
        # Other leaves in a healthy image are healthy; in a diseased image, their class is unknown.
        default = class_index if class_index in healthy else _IGNORE_INDEX
        class_map = np.select([leaf, bare], [class_index, self._background_index], default)
        x, y, width, height = cv2.boundingRect(leaf.view(np.uint8))
        center, length = np.array([x + width / 2, y + height / 2]), max(width, height)
        mask = np.zeros(leaf.shape, np.uint8)
        cv2.circle(mask, center.astype(int).tolist(), round(0.65 * length), _NEAR_LEAF, -1)
        mask[leaf] = _ON_LEAF
        return _Leaf(pixels, mask, class_map.astype(np.uint16), int(class_index), center, length)

    def sample_background(self, size: int, rng: Generator, zoom: float = 1) -> np.ndarray:
        """Return a (size, size, 3) background with no leaf of any class."""
        if self.outliers and rng.random() < 0.7:
            pixels = _choose_item(self.outliers, rng)
        elif self._real_backgrounds and rng.random() < 0.5:
            pixels = _choose_item(self._real_backgrounds, rng)
        elif rng.random() < 0.2:
            pixels = recolor_image(_choose_item(self._leaves, rng).pixels, rng)
        else:
            pixels = _choose_item(_draw_backgrounds(), rng)
        warp = augment.sample_affine_warp(rng, (0.4 * zoom, 1.1 * zoom))
        return augment.apply_affine_warp(pixels, warp, size)

    def draw_sample(self, size: int, grid_size: int, rng: Generator) -> Sample:
        """Return pasted leaves, a distant scene or a bare background, at random."""
        if (draw := rng.random()) < 0.55:
            return self.sample_composite(size, grid_size, rng)
        coverage = np.zeros((grid_size, grid_size, self._background_index + 1), np.float32)
        coverage[..., -1] = 1  # also leaves that are too small to show a disease
        is_distant = draw < 0.72
        pixels = (
            self.sample_distant_view(size, rng)
            if is_distant
            else self.sample_background(size, rng, 1.1)
        )
        return Sample(augment.degrade_image(augment.apply_color_jitter(pixels, rng), rng), coverage)

    def sample_distant_view(self, size: int, rng: Generator) -> np.ndarray:
        """Return a (size, size, 3) image whose leaves are too small to show a disease."""
        if rng.random() < 0.5:
            columns = round(np.exp(rng.uniform(np.log(2.6), np.log(10))))
            grid = rng.permutation([columns, max(2, round(columns * rng.uniform(0.55, 1)))])
            return self._sample_mosaic(size, grid, rng)
        scene_size = round(size * rng.uniform(1.3, 1.8)), size
        return resize_image(self.sample_scene(scene_size, int(rng.integers(2)), rng), (size, size))

    def _sample_mosaic(self, size: int, grid: np.ndarray, rng: Generator) -> np.ndarray:
        """Return a (columns, rows) `grid` of uncropped images."""
        pixels = np.empty((size, size, 3), np.uint8)
        diseased_fraction = rng.choice((0, 0.3, 1), p=(0.3, 0.5, 0.2)) if self._healthy else 1
        for box in iter_grid_boxes(Box(0, 0, size, size), *grid):
            pool = self._diseased if rng.random() < diseased_fraction else self._healthy
            tile = resize_image(_choose_item(pool, rng).pixels, box[2:])
            pixels[box.y : box.bottom, box.x : box.right] = tile
        return pixels

    def sample_composite(self, size: int, grid_size: int, rng: Generator) -> Sample:
        """Return a few leaves on a background, at the scale of one window of a wide scene."""
        pixels = self.sample_background(size, rng)
        class_map = np.full((size, size), self._background_index, np.uint16)
        if rng.random() < 0.3:  # an uncropped image contributes real soil and hands
            pool = self._healthy if self._healthy and rng.random() < 0.5 else self._leaves
            leaf = _choose_item(pool, rng)
            _paste_leaf(leaf, pixels, class_map, size * rng.uniform(0.7, 3), rng, uncropped=True)
        leaves = [_choose_item(self._healthy or self._leaves, rng) for _ in range(rng.integers(5))]
        if rng.random() < 0.6:
            depth = max(0, len(leaves) - int(rng.integers(2)))
            leaves.insert(depth, _choose_item(self._diseased, rng))
        for leaf in leaves:
            _paste_leaf(leaf, pixels, class_map, size * np.exp(rng.uniform(-0.8, 0.4)), rng)
        if rng.random() < 0.3:
            pixels = augment.apply_motion_blur(pixels, rng.uniform(0.015, 0.05) * size, rng)
        class_map = cv2.resize(class_map, (4 * grid_size,) * 2, interpolation=cv2.INTER_NEAREST)
        coverage = compute_coverage(class_map, self._background_index + 1)
        areas = coverage.mean((0, 1))
        if (areas * self.disease_mask).any():  # one diseased leaf decides the class
            areas *= self.disease_mask
        class_index = int(areas[:-1].argmax()) if areas[:-1].max() > _MIN_CLASS_COVERAGE else -1
        return Sample(augment.apply_color_jitter(pixels, rng), coverage, class_index)

    def sample_scene(
        self, size: tuple[int, int], diseased_count: int, rng: Generator, blur: float = 0
    ) -> np.ndarray:
        """Return a scene of `size` (width, height), with `diseased_count` diseased leaves on top.

        Leaves span 0.2 to 0.5 of the height. `blur` is the motion blur, as a fraction of it.
        """
        pixels = self.sample_background(max(size), rng, zoom=2.5)[: size[1], : size[0]].copy()
        class_map, count = np.empty(size[::-1], np.uint16), rng.integers(12, 36)
        leaves = [_choose_item(self._healthy or self._leaves, rng) for _ in range(count)]
        for leaf in leaves + [_choose_item(self._diseased, rng) for _ in range(diseased_count)]:
            _paste_leaf(leaf, pixels, class_map, size[1] * rng.uniform(0.2, 0.5), rng)
        return augment.apply_motion_blur(pixels, blur * size[1], rng) if blur else pixels


@functools.cache
def _draw_backgrounds() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [draw_background(256, rng) for _ in range(_BACKGROUND_COUNT)]


def _paste_leaf(
    leaf: _Leaf,
    pixels: np.ndarray,
    class_map: np.ndarray,
    length: float,
    rng: Generator,
    uncropped: bool = False,
) -> None:
    """Draw `leaf`, `length` pixels long, at a random pose on `pixels` and `class_map`."""
    size = np.array(pixels.shape[1::-1])
    center, radius = rng.uniform(0, size), length * (9 if uncropped else 0.75)
    corner = np.maximum(center - radius, 0).astype(int)
    width, height = np.minimum(center + radius + 1, size).astype(int) - corner
    region = np.s_[corner[1] : corner[1] + height, corner[0] : corner[0] + width]
    scale = length / leaf.length
    linear = scale * augment.make_rotation_matrix(rng.uniform(0, 2 * np.pi))
    linear[:, 0] *= rng.choice((-1, 1))
    affine = np.column_stack([linear, center - corner - linear @ leaf.center])
    border = cv2.BORDER_REFLECT if uncropped else cv2.BORDER_CONSTANT

    def warp_array(array: np.ndarray, flags: int = cv2.INTER_NEAREST) -> np.ndarray:
        return cv2.warpAffine(array, affine, (width, height), flags=flags, borderMode=border)

    source = cv2.blur(leaf.pixels, (2, 2)) if scale < 0.65 else leaf.pixels  # anti-aliasing
    # Some leaves keep their surroundings, so that a sharp outline does not predict the label.
    threshold = 0 if uncropped else _NEAR_LEAF if rng.random() < 0.15 else _ON_LEAF
    mask = (warp_array(leaf.mask) >= threshold).view(np.uint8)
    cv2.copyTo(warp_array(source, cv2.INTER_LINEAR), mask, pixels[region])
    cv2.copyTo(warp_array(leaf.class_map), mask, class_map[region])


def _choose_item[Item](items: Sequence[Item], rng: Generator) -> Item:
    return items[int(rng.integers(len(items)))]
