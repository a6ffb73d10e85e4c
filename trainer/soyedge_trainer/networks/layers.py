"""Layers that the network families share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

type Tensor = Any


class ExportableLayer(keras.layers.Layer):
    """A layer with two equivalent forms: one that trains fast and, while `exporting` is set, one
    that uses only operators that XNNPACK accelerates on every supported runtime."""

    exporting = False


@contextmanager
def use_export_forms(model: keras.Model) -> Iterator[None]:
    layers = [layer for layer in model._flatten_layers() if isinstance(layer, ExportableLayer)]
    for layer in layers:
        layer.exporting = True
    try:
        yield
    finally:
        for layer in layers:
            layer.exporting = False


class FusedBatchNorm(keras.layers.BatchNormalization):
    """Batch normalization on TensorFlow's fused kernel, which Keras 3 does not use."""

    def __init__(self, name: str) -> None:
        super().__init__(momentum=0.9, name=name)

    def call(self, inputs: Tensor, training: bool | None = None, mask: None = None) -> Tensor:
        if not training:
            return super().call(inputs, training=False)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma, self.beta, epsilon=self.epsilon
        )
        for moving, current in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + current * (1 - self.momentum))
        return outputs


class PixelConv(keras.layers.Conv2D, ExportableLayer):
    """A convolution on pixels from 0 to 255. The division by 255 is folded into its kernel."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        kernel, size = kernel / 255.0, self.kernel_size[0]
        if not self.exporting or self.strides[0] != size:
            return super().convolution_op(inputs, kernel)
        # XNNPACK pads the 3 channels at each kernel position to 4 or 8. Patches do not overlap
        # here, so a patch row can be one position with 3 * size channels, which needs less padding.
        rows = tf.reshape(inputs, (-1, inputs.shape[1], inputs.shape[2] // size, 3 * size))
        return tf.nn.conv2d(rows, tf.reshape(kernel, (size, 1, 3 * size, -1)), (size, 1), "VALID")


class GroupedPointwiseConv(ExportableLayer):
    """A grouped 1x1 convolution with `filters` output channels per group."""

    def __init__(self, groups: int, filters: int, name: str) -> None:
        super().__init__(name=name)
        self.groups, self.filters = groups, filters

    def build(self, shape: tuple[int, ...]) -> None:
        kernel_shape = (1, 1, shape[-1] // self.groups, self.groups * self.filters)
        self.kernel = self.add_weight(name="kernel", shape=kernel_shape, initializer="he_normal")

    def call(self, inputs: Tensor) -> Tensor:
        kernel = tf.convert_to_tensor(self.kernel)
        if not self.exporting:
            # TensorFlow has no fast CPU gradient for grouped convolution: use a block diagonal.
            blocks = np.kron(np.eye(self.groups), np.ones((kernel.shape[2], self.filters)))
            kernel = tf.tile(kernel, (1, 1, self.groups, 1)) * blocks
        return tf.nn.conv2d(inputs, kernel, 1, "VALID")

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], self.groups * self.filters)


def apply_pointwise_conv(x: Tensor, matrix: ArrayLike, bias: ArrayLike | None = None) -> Tensor:
    """Apply a constant 1x1 convolution. `matrix` has shape (input channels, output channels)."""
    product = tf.nn.conv2d(x, np.asarray(matrix, np.float32)[None, None], 1, "VALID")
    return product if bias is None else tf.nn.bias_add(product, np.asarray(bias, np.float32))


def apply_conv_block(
    x: Tensor,
    filters: int,
    kernel_size: int,
    name: str,
    stride: int = 1,
    padding: str = "same",
    layer_type: type = keras.layers.Conv2D,
) -> Tensor:
    """Apply convolution, batch normalization and ReLU."""
    x = layer_type(filters, kernel_size, stride, padding, use_bias=False, name=f"{name}_conv")(x)
    return keras.layers.ReLU(name=name)(FusedBatchNorm(f"{name}_norm")(x))


def apply_stem(
    pixels: Tensor, first_filters: int, second_filters: int, kernel_size: int = 4, stride: int = 4
) -> Tensor:
    """Apply the input membrane's two convolutions. `kernel_size` and `stride` are the first's."""
    x = apply_conv_block(pixels, first_filters, kernel_size, "input_1", stride, "same", PixelConv)
    return apply_conv_block(x, second_filters, 3, "input_2", stride=2)


def apply_residual_blocks(x: Tensor, count: int, name: str) -> Tensor:
    """Apply `count` inverted residual blocks (Sandler et al. 2018), of expansion 2."""
    filters = x.shape[-1]
    for prefix in (f"{name}_{index + 1}" for index in range(count)):
        y = apply_conv_block(x, 2 * filters, 1, f"{prefix}_expand")
        y = keras.layers.DepthwiseConv2D(3, 1, "same", use_bias=False, name=f"{prefix}_depthwise")(
            y
        )
        y = keras.layers.ReLU()(FusedBatchNorm(f"{prefix}_depthwise_norm")(y))
        y = keras.layers.Conv2D(filters, 1, use_bias=False, name=f"{prefix}_project")(y)
        x = keras.layers.Add()([x, FusedBatchNorm(f"{prefix}_project_norm")(y)])
    return x


def pool_features(x: Tensor) -> Tensor:
    return keras.layers.GlobalAveragePooling2D(keepdims=True, name="features")(x)
