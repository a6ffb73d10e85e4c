import keras
import numpy as np

from soyedge_converters.tflite.equalization import ARCH, equalize_activations
from soyedge_trainer.networks.baseline import normalize_pixels
from soyedge_trainer.networks.build import build_model
from soyedge_trainer.options import Network


def test_channels_get_one_range_and_the_features_do_not_change():
    keras.utils.set_random_seed(0)
    rng, model = np.random.default_rng(0), build_model(Network(ARCH), 2)
    backbone, images = model.get_layer("backbone"), rng.integers(256, size=(9, 64, 64, 3))
    inputs = normalize_pixels(np.float32(images), ARCH)
    for layer in backbone.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.gamma.assign(np.exp(rng.uniform(-3, 2, layer.gamma.shape)))
            layer.beta.assign(rng.normal(0, 1.5, layer.beta.shape))
            layer.momentum = 0
    backbone(inputs, training=True)  # sets the batch norm statistics
    probe = keras.Model(backbone.input, [backbone.get_layer("conv_bn").output, backbone.output])
    stem, expected = probe(inputs)
    assert np.ptp(np.log10(np.abs(stem).max((0, 1, 2)))) > 1

    equalize_activations(model, images)
    stem, actual = probe(inputs)
    np.testing.assert_allclose(np.abs(np.maximum(stem, -1)).max((0, 1, 2)), 1, atol=1e-4)
    assert np.abs(actual - expected).mean() < 1e-3 * np.std(expected, 0).mean()
