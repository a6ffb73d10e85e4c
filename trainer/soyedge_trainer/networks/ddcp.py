"""DDC-P: "A cell P system with membrane division and dissolution rules for soybean leaf disease
recognition", Plant Methods 21, 39 (2025), https://doi.org/10.1186/s13007-025-01362-z.
Equation numbers are the paper's. A "membrane" is its term for a block of layers.

The n parallel SGEFA membranes are concatenated along the channel axis, so each of their steps is
one wide operator. Membrane i owns slice i of the channel axis of every `sgefa_` weight.
"""

import keras
import numpy as np
import tensorflow as tf

from soyedge_trainer.networks.layers import (
    ExportableLayer,
    FusedBatchNorm,
    GroupedPointwiseConv,
    Tensor,
    apply_conv_block,
    apply_residual_blocks,
    apply_stem,
    pool_features,
)
from soyedge_trainer.networks.registry import DdcpShape
from soyedge_trainer.options import Network


class EFA(ExportableLayer):
    """Efficient feature attention (eqs. 5-10), applied to each of `membranes` channel groups."""

    def __init__(self, membranes: int, name: str) -> None:
        super().__init__(name=name)
        self.membranes = membranes

    def build(self, shape: tuple[int, ...]) -> None:
        self.mix = GroupedPointwiseConv(self.membranes, shape[-1] // self.membranes, "mix")
        self.norm = FusedBatchNorm("norm")
        self.mix.build(shape)
        self.norm.build(shape)

    def call(self, z: Tensor, training: bool | None = None) -> Tensor:
        rows, columns = self._average_axis(z, 2), self._average_axis(z, 1)
        channel_attention = tf.sigmoid(self._average_axis(rows, 1))
        if self.exporting:  # with frozen batch norm statistics, concatenation has no effect
            rows, columns = (tf.nn.relu(self.norm(self.mix(part))) for part in (rows, columns))
        else:
            joined = tf.concat([rows, tf.transpose(columns, (0, 2, 1, 3))], axis=1)
            joined = tf.nn.relu(self.norm(self.mix(joined), training=training))
            height = tf.shape(z)[1]
            rows, columns = joined[:, :height], tf.transpose(joined[:, height:], (0, 2, 1, 3))
        return z * (tf.sigmoid(rows) * channel_attention) * tf.sigmoid(columns)

    def _average_axis(self, x: Tensor, axis: int) -> Tensor:
        """Return the mean over the height (axis 1) or the width (axis 2), keeping the axis."""
        if not self.exporting:
            return tf.reduce_mean(x, axis, keepdims=True)
        # Older XNNPACK has no single-axis mean; a constant depthwise kernel is equivalent.
        length = x.shape[axis]
        window = (length, 1) if axis == 1 else (1, length)
        kernel = np.full((*window, x.shape[3], 1), 1 / length, np.float32)
        return tf.nn.depthwise_conv2d(x, kernel, (1, 1, 1, 1), "VALID")

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape


def build_sgefa(x: Tensor, shape: DdcpShape, n: int, efa: bool) -> Tensor:
    """Return the concatenated outputs of all n sandglass (SGEFA) membranes (eq. 13)."""
    x = keras.layers.Conv2D(n * shape.sgefa_inner, 1, use_bias=False, name="sgefa_first")(x)
    x = keras.layers.ReLU(6.0)(FusedBatchNorm("sgefa_first_norm")(x))
    x = EFA(n, "sgefa_attention")(x) if efa else x
    x = FusedBatchNorm("sgefa_second_norm")(
        GroupedPointwiseConv(n, shape.sgefa_outer, "sgefa_second")(x)
    )
    size = shape.depthwise_kernel
    x, padding = _pad_input(x, size, symmetric=shape.fusion_stride == 1)
    x = keras.layers.DepthwiseConv2D(size, 2, padding, use_bias=False, name="sgefa_depthwise")(x)
    return FusedBatchNorm("sgefa_depthwise_norm")(x)


def _pad_input(x: Tensor, kernel_size: int, symmetric: bool) -> tuple[Tensor, str]:
    """Return a convolution's input and padding mode.

    With a stride, "same" pads the bottom and right more, which shifts the feature map. Symmetric
    padding at the last stride shifts it back, so each cell is aligned with its image region.
    """
    return (keras.layers.ZeroPadding2D(kernel_size // 2)(x), "valid") if symmetric else (x, "same")


def build_features(pixels: Tensor, network: Network) -> Tensor:
    shape = network.shape
    assert isinstance(shape, DdcpShape) and network.membranes
    # Input membrane
    filters = shape.first_filters, shape.second_filters
    x = apply_stem(pixels, *filters, shape.first_kernel, shape.first_stride)
    x = keras.layers.MaxPool2D(3, 2, "same")(x)
    x = apply_residual_blocks(x, shape.residual_blocks, "input_residual")

    x = build_sgefa(x, shape, network.membranes, network.efa)

    # EFA membrane
    x, padding = _pad_input(x, 3, symmetric=shape.fusion_stride > 1)
    x = apply_conv_block(x, shape.fusion, 3, "fusion", shape.fusion_stride, padding)
    x = EFA(1, "attention")(x) if network.efa else x

    # Output membrane
    return pool_features(apply_conv_block(x, shape.head, 1, "feature_map"))
