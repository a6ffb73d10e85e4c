"""A linear classifier of the teacher's patches, fitted by multiple-instance learning.

A small network that learns from image labels alone can rely on the framing, the light or the soil.
Labels for each patch leave it only the symptoms.
"""

import keras
import numpy as np
import tensorflow as tf

_TOP_PATCH_COUNT = 6  # an image's logit is the mean over its most diseased patches
_MIN_STEPS, _MAX_STEPS = 150, 600
_BATCH_SIZE, _LEARNING_RATE, _PENALTY = 64, 0.03, 1e-3
_DISABLED_LOGIT = -1e4


def fit_symptom_probe(
    maps: np.ndarray, indices: np.ndarray, classes: np.ndarray, disease_mask: np.ndarray
) -> np.ndarray:
    """Return (features + 1, classes + 1) weights, with the bias in the last row.

    The last column is "no disease". Its logit is 0, and that of each other non-disease is disabled.
    maps: (N, height, width, features), and classes: (N,), of which the rows `indices` are used.
    """
    feature_count, none_index = maps.shape[-1], len(disease_mask) - 1
    targets = np.where(disease_mask[classes], classes, none_index)
    offsets = np.float32(_DISABLED_LOGIT) * np.append(1 - disease_mask[:-1], np.float32(0))
    offsets -= np.log(disease_mask.sum() + 1) * disease_mask  # starts at even odds of any disease
    weights = keras.Variable(np.zeros((feature_count + 1, len(disease_mask)), np.float32))
    step_count = min(_MAX_STEPS, _MIN_STEPS + len(indices) // 4)
    schedule = keras.optimizers.schedules.PolynomialDecay(_LEARNING_RATE, step_count, 0)
    optimizer, rng = keras.optimizers.Adam(schedule), np.random.default_rng(0)

    @tf.function(autograph=False)
    def update_weights(patches: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            masked = weights * disease_mask
            logits = tf.einsum("npf,fc->ncp", tf.cast(patches, tf.float32), masked[:-1])
            pooled = tf.reduce_mean(tf.math.top_k(logits, _TOP_PATCH_COUNT).values, 2)
            logits = pooled + masked[-1] + offsets
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            loss += _PENALTY * tf.reduce_sum(tf.square(masked[:-1]))
        optimizer.apply([tape.gradient(loss, weights)], [weights])

    for _ in range(step_count):
        rows = rng.choice(indices, min(_BATCH_SIZE, len(indices)))
        update_weights(maps[rows].reshape(len(rows), -1, feature_count), targets[rows])
    fitted = weights.numpy()
    fitted[-1] += offsets
    return fitted
