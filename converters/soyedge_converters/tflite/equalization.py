"""Gives all channels of each MobileNetV3 tensor one range, so that the network survives int8.

TFLite has one scale for a whole tensor. With ImageNet weights, some channels span less than one
step of it, and the next convolution amplifies their rounding error. Each channel is therefore
divided by its range, and the kernels that read it are multiplied by that (Nagel et al. 2019).
"""

import functools
from collections import defaultdict
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf
from keras.layers import Activation, Add, BatchNormalization, Conv2D, DepthwiseConv2D, ReLU

from soyedge_trainer.networks.baseline import normalize_pixels
from soyedge_trainer.networks.layers import Tensor

ARCH = "mobilenetv3-small"
_MIN_RANGE = 0.05  # bounds the gain of a dead channel
_BATCH_SIZE = 8


def equalize_activations(model: keras.Model, images: np.ndarray) -> None:
    """Rescale `model` in place. Its outputs for `images`, the calibration set, do not change."""
    backbone = model.get_layer("backbone")
    norms = [layer for layer in backbone.layers if isinstance(layer, BatchNormalization)][:-1]
    gates = [layer for layer in backbone.layers if layer.name.endswith("excite_conv_1")]
    extrema = _measure_extrema(backbone, [*norms, *gates], images)
    residual_groups = defaultdict(list)  # tensors that are added must share their scales
    for norm in norms:
        maximum, negated_minimum = extrema[norm]
        ranges = maximum.clip(_MIN_RANGE)
        match _list_consumers(backbone, norm):
            case [ReLU() as relu]:
                relu.max_value = 6.0
                _divide_outputs(norm, ranges / 6)
                _multiply_inputs(backbone, [norm], ranges / 6)
            case [Activation() as hard_swish]:
                ranges = np.maximum(ranges, negated_minimum.clip(max=3))  # it is 0 below -3
                max_gates = _compute_max_gates(maximum)
                hard_swish.activation = functools.partial(_apply_hard_swish, ranges, max_gates)
                _divide_outputs(norm, ranges)
                _multiply_inputs(backbone, [norm], ranges * max_gates / 6)
            case _:
                residual_groups[_find_last_sum(backbone, norm)].append(norm)
    for group in residual_groups.values():
        ranges = np.max([extrema[norm] for norm in group], (0, 1)).clip(_MIN_RANGE)
        for norm in group:
            _divide_outputs(norm, ranges)
        _multiply_inputs(backbone, group, ranges)
    for gate in gates:
        max_gates = _compute_max_gates(extrema[gate][0])
        gate.set_weights([gate.kernel / max_gates, (gate.bias + 3) / max_gates - 3])
        _multiply_inputs(backbone, [gate], max_gates)


def _measure_extrema(
    backbone: keras.Model, layers: list[keras.Layer], images: np.ndarray
) -> dict[keras.Layer, np.ndarray]:
    """Return the (2, channels) maximum and negated minimum of each layer's output."""
    stacks = (keras.ops.stack([layer.output, -layer.output]) for layer in layers)
    probe = keras.Model(backbone.input, [keras.ops.max(stack, (1, 2, 3)) for stack in stacks])
    results = (
        probe.predict_on_batch(normalize_pixels(np.float32(batch), ARCH))
        for batch in np.array_split(images, len(images) // _BATCH_SIZE + 1)
    )
    return {layer: np.max(values, 0) for layer, *values in zip(layers, *results, strict=True)}


def _compute_max_gates(maximum: np.ndarray) -> np.ndarray:
    """Return the hard sigmoid of `maximum`."""
    return (maximum + 3).clip(_MIN_RANGE, 6) / 6


def _apply_hard_swish(ranges: np.ndarray, max_gates: np.ndarray, scaled: Tensor) -> Tensor:
    """Return 6 * hard_swish(x) / (ranges * max_gates), where `scaled` is x / ranges."""
    scaled = tf.clip_by_value(scaled, -1.0, 1.0)
    kernel = (ranges / max_gates)[None, None, :, None]
    gates = tf.nn.depthwise_conv2d(scaled, kernel, (1, 1, 1, 1), "VALID")
    return scaled * tf.nn.relu6(tf.nn.bias_add(gates, 3 / max_gates))


def _divide_outputs(norm: BatchNormalization, scales: np.ndarray) -> None:
    for weight in (norm.gamma, norm.beta):
        weight.assign(weight / scales)


def _multiply_inputs(model: keras.Model, sources: list[keras.Layer], scales: np.ndarray) -> None:
    """Scale the input channels of each convolution that reads one of `sources`."""
    for layer in {layer for source in sources for layer in _find_convolutions(model, source)}:
        layer.kernel.assign(layer.kernel * scales[:, None])


def _list_consumers(model: keras.Model, source: keras.Operation) -> list[keras.Operation]:
    return [
        operation
        for operation in model.operations
        if any(tensor is source.output for tensor in keras.tree.flatten(operation.input))
    ]


def _find_last_sum(model: keras.Model, source: keras.Layer) -> keras.Layer:
    sums = [layer for layer in _list_consumers(model, source) if isinstance(layer, Add)]
    return _find_last_sum(model, sums[0]) if sums else source


def _find_convolutions(model: keras.Model, source: keras.Operation) -> Iterator[keras.Layer]:
    """Yield the first convolution on each path from `source`."""
    for operation in _list_consumers(model, source):
        if isinstance(operation, Conv2D | DepthwiseConv2D):
            yield operation
        else:
            yield from _find_convolutions(model, operation)
