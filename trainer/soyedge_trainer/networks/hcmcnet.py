"""HcmcNet: "A hypergraph cell membrane computing network model for soybean disease
identification", Scientific Reports (2024), https://doi.org/10.1038/s41598-024-81325-x.
Equation numbers are the paper's. A "membrane" is its term for a block of layers.

The seven membranes are input, PCFE, OFE, UTFE, dynamic attention, fully connected and output.
"""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from keras.layers import Concatenate, MaxPool2D

from soyedge_trainer.networks.layers import (
    ExportableLayer,
    PixelConv,
    Tensor,
    apply_conv_block,
    apply_pointwise_conv,
    apply_stem,
    pool_features,
)
from soyedge_trainer.networks.registry import HcmcnetShape
from soyedge_trainer.options import Network


def build_pcfe(x: Tensor, width: int) -> Tensor:
    """Pyramid convolutional feature extraction: parallel 3x3, 5x5 and 7x7 kernels, twice."""
    for stage in (1, 2):
        filters, name = width * stage // 2, f"pcfe_{stage}"
        x = apply_conv_block(x, filters, 1, f"{name}_in")
        pyramid = [apply_conv_block(x, filters, k, f"{name}_{k}x{k}") for k in (3, 5, 7)]
        x = MaxPool2D(2)(apply_conv_block(Concatenate()(pyramid), 4 * filters, 1, f"{name}_out"))
    return x


def build_ofe(x: Tensor, width: int) -> Tensor:
    """Ordinary feature extraction: sequential 5x5, 7x7 and 1x1 kernels, after the entry."""
    x = MaxPool2D(2)(apply_conv_block(x, width, 5, "ofe_5x5"))
    x = apply_conv_block(x, 2 * width, 7, "ofe_7x7")
    return MaxPool2D(2)(apply_conv_block(x, 4 * width, 1, "ofe_1x1"))


class JoinSkip(keras.layers.Layer):
    """Concatenates `x` and `skip`, after resizing `x` to the size of `skip`, which may be odd."""

    def call(self, x: Tensor, skip: Tensor) -> Tensor:
        return tf.concat([tf.image.resize(x, tf.shape(skip)[1:3]), skip], axis=-1)

    def compute_output_shape(self, x_shape: tuple, skip_shape: tuple) -> tuple:
        return (*skip_shape[:-1], x_shape[-1] + skip_shape[-1])


def build_utfe(x: Tensor, width: int) -> Tensor:
    """U-type feature extraction: an encoder and a decoder with skip connections."""
    fine = apply_conv_block(x, width, 3, "utfe_down_1")
    coarse = apply_conv_block(MaxPool2D(2)(fine), 2 * width, 3, "utfe_down_2")
    x = apply_conv_block(MaxPool2D(2)(coarse), 4 * width, 3, "utfe_bottom")
    x = apply_conv_block(JoinSkip()(x, coarse), width, 3, "utfe_up_2")
    x = apply_conv_block(JoinSkip()(x, fine), width, 3, "utfe_up_1")
    return MaxPool2D(2)(apply_conv_block(MaxPool2D(2)(x), 4 * width, 1, "utfe_out"))


def _estimate_reciprocal(x: Tensor, low: float, high: float) -> Tensor:
    """Return 1/x on [low, high] within 0.02%, from 32 hinges: XNNPACK has no int8 division."""
    knots = np.geomspace(low, high, 33)
    slopes = np.diff(1 / knots) / np.diff(knots)
    hinges = tf.nn.relu(apply_pointwise_conv(x, -np.ones((1, 32))) + knots[1:].astype(np.float32))
    offset = np.full(1, 1 / high, np.float32)
    return apply_pointwise_conv(hinges, np.diff(slopes, append=0)[:, None]) + offset


class DynamicAttention(ExportableLayer):
    """Weights each branch by W = Y / sum(Y), with Y = mean(sigmoid(GAP(F))) (eqs. 4 and 5)."""

    def call(self, maps: Sequence[Tensor]) -> list[Tensor]:
        pooled = [tf.sigmoid(tf.reduce_mean(x, (1, 2), keepdims=True)) for x in maps]
        if self.exporting:
            width = pooled[0].shape[-1]
            scores = [apply_pointwise_conv(x, np.full((width, 1), 1 / width)) for x in pooled]
            # The maps are ReLU outputs, so each score is between 1/2 and 1.
            scale = _estimate_reciprocal(sum(scores[1:], scores[0]), len(maps) / 2, len(maps))
        else:
            scores = [tf.reduce_mean(x, -1, keepdims=True) for x in pooled]
            scale = 1 / tf.add_n(scores)
        return [x * (score * scale) for x, score in zip(maps, scores, strict=True)]

    def compute_output_shape(self, shapes: list[tuple]) -> list[tuple]:
        return list(shapes)


def build_features(pixels: Tensor, network: Network) -> Tensor:
    shape = network.shape
    assert isinstance(shape, HcmcnetShape)
    builders, width = {"pcfe": build_pcfe, "ofe": build_ofe, "utfe": build_utfe}, shape.width
    # Input membrane
    if shape.stem_filters:
        x = apply_stem(pixels, shape.stem_filters // 2, shape.stem_filters)
        entries = [apply_conv_block(x, width, 1, f"{name}_entry") for name in network.branches]
    else:
        arguments = shape.entry_stride, "same", PixelConv
        entries = [
            MaxPool2D(2)(apply_conv_block(pixels, width, 3, f"{name}_entry", *arguments))
            for name in network.branches
        ]
    maps = [builders[name](x, width) for name, x in zip(network.branches, entries, strict=True)]

    # Dynamic attention membrane (eq. 3). A single branch always has weight 1.
    if network.dynamic_attention and len(maps) > 1:
        maps = DynamicAttention(name="dynamic_attention")(maps)
    x = Concatenate()(maps) if len(maps) > 1 else maps[0]
    x = apply_conv_block(x, shape.head, 1, "feature_map")
    if shape.pooled:
        return pool_features(x)

    # Fully connected membrane
    x = keras.layers.Flatten()(x)
    x = keras.layers.Dense(shape.fully_connected, "relu", name="fully_connected")(x)
    return keras.layers.Reshape((1, 1, shape.fully_connected), name="features")(x)
