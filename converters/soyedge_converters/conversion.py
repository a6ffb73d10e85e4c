"""Conversion of a run to a model file that is validated against the trained network."""

import json
import os
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TypedDict

import keras
import numpy as np
from scipy.special import softmax

from soyedge import ModelError, SoyedgeError, __version__
from soyedge.files import check_overwrite, write_file_atomically
from soyedge.inference.engine import Engine
from soyedge.model.exports import LATEST_EXPORT_FILE
from soyedge.model.file import ModelFile
from soyedge.model.graph import OLDEST_RUNTIME, find_unsupported_operators
from soyedge.model.metadata import ModelMetadata
from soyedge_converters.calibration.detection_threshold import fit_scene_thresholds
from soyedge_converters.calibration.heads import calibrate_presence_head, calibrate_severity_head
from soyedge_converters.calibration.samples import Samples, load_samples, sample_windows
from soyedge_converters.calibration.temperature import fit_temperature
from soyedge_converters.ood.fit import fit_ood_detector, generate_outliers
from soyedge_converters.tflite import equalization
from soyedge_converters.tflite.export import ExportedGraph, export_graph
from soyedge_converters.tflite.package import add_tflite_metadata, package_model
from soyedge_converters.tflite.symptom_vote import add_symptom_vote
from soyedge_converters.validation import ConversionError, validate_scores
from soyedge_trainer.data.training_index import build_model_index_arrays
from soyedge_trainer.networks.build import build_model
from soyedge_trainer.networks.weights import load_weights, set_weights
from soyedge_trainer.progress import log_message
from soyedge_trainer.runs import Run
from soyedge_trainer.training.composites.copy_paste import CopyPasteAugmenter
from soyedge_trainer.training.composites.outliers import load_outliers

_QUANTIZATION_IMAGE_COUNT = 150
# Severe leaves, and those with two diseases, are far from every class's mean. Rejecting them would
# bias a plot's severity, so such models get a higher out-of-distribution threshold.
_GRADED_OOD_FACTOR = 1.25
_HEAD_ARRAYS = {
    "cells": "cell_weights",
    "severity": "severity_weights",
    "presence": "presence_weights",
}
_FILE_NAMES = {"int8": "model.tflite", "onnx": "model.onnx"}


class ConversionResult(TypedDict):
    run: str
    model: str
    precision: str
    network_bytes: int
    file_bytes: int
    temperature: float
    validation: dict[str, float]


def convert_run(
    run: Run,
    target: str = "int8",
    output_path: Path | None = None,
    force: bool = False,
    data: Path | None = None,
    about: Path | None = None,
) -> ConversionResult:
    """Write `run` as a model file. `target` is int8, float16, float32 or onnx.

    data: the dataset's directory, if it has moved. about: a JSON file to add to the metadata.
    """
    output_path = output_path or run.directory / _FILE_NAMES.get(target, f"model-{target}.tflite")
    check_overwrite(output_path, force)
    precision, root = "float32" if target == "onnx" else target, data or Path(run.data)
    metadata = _build_metadata(run, precision, _read_about(about))
    train, val = (load_samples(run, root, split) for split in ("train", "val"))
    model, weights = build_model(run.network, len(run.labels)), load_weights(run.weights)
    set_weights(model, weights)
    heads = {h: np.vstack([weights[f"{h}/0"][0, 0], weights[f"{h}/1"]]) for h in run.heads}
    if run.recipe and run.recipe.symptom_vote and run.healthy:
        model = add_symptom_vote(model, heads["cells"], np.array(run.is_disease))
    temperature, expected = _apply_temperature_scaling(model, val)

    graph = _export_with_ood_detector(model, run, root, metadata, train, val)
    description = metadata.about.get("description", "Leaf classifier")
    network = add_tflite_metadata(graph.flatbuffer, f"soyedge {run.network.arch}", description)
    metadata = replace(metadata, temperature=temperature, taps=graph.tensor_indices)
    metadata = replace(metadata, gate={"photos": len(train.classes) + len(val.classes)})
    arrays = build_model_index_arrays(run.fingerprints)
    arrays["class_weights"] = model.get_layer("logits").kernel.numpy()[0, 0].astype(np.float16)
    # The heads are stored outside the graph, which stays a plain classifier.
    arrays |= {_HEAD_ARRAYS[head]: matrix for head, matrix in heads.items()}
    engine = _load_engine(network, metadata, arrays)
    if run.severity:
        arrays["severity_weights"] = calibrate_severity_head(heads["severity"], engine, run, root)
    if run.multi_label:
        arrays["presence_weights"] = calibrate_presence_head(heads["presence"], engine, run, val)
    metadata = replace(metadata, scene=fit_scene_thresholds(engine, run, root))
    if target == "onnx":
        from soyedge_converters.onnx.export import convert_to_onnx
        from soyedge_converters.onnx.inference import run_onnx_model

        content = network = convert_to_onnx(package_model(network, metadata, arrays))
        scores = run_onnx_model(content, val.pixels)
    else:
        scores = np.array([_compute_graph_scores(engine, image) for image in val.pixels])
    validation = validate_scores(expected, scores, val.classes, run.labels, target)
    if target != "onnx":
        content = package_model(network, replace(metadata, validation=validation), arrays)
    write_file_atomically(output_path, content)
    if target != "onnx" and os.access(run.directory, os.W_OK):
        relative_path = os.path.relpath(output_path.resolve(), run.directory.resolve())
        write_file_atomically(run.directory / LATEST_EXPORT_FILE, relative_path)
    return {
        "run": str(run.directory),
        "model": str(output_path),
        "precision": precision,
        "network_bytes": len(network),
        "file_bytes": len(content),
        "temperature": temperature,
        "validation": validation,
    }


def convert_with_fallback(run: Run, root: Path) -> tuple[ConversionResult, str | None]:
    """Convert to int8, or to float32 if that fails. Return the result, and why int8 failed."""
    try:
        return convert_run(run, data=root), None
    except ConversionError as error:
        log_message(f"Converting {run.directory} to float32, since {error.cause}.")
        return convert_run(run, "float32", data=root), error.cause


def _compute_graph_scores(engine: Engine, pixels: np.ndarray) -> np.ndarray:
    """Return (classes + 1,) scores. A rejected image's round to 0, so they come from its logits."""
    outputs = engine.run(pixels, "probability", "logits")
    if outputs["probability"].argmax() < len(engine.labels):
        return outputs["probability"]
    return np.append(softmax(outputs["logits"]), 2)


def _export_with_ood_detector(
    model: keras.Model, run: Run, root: Path, metadata: ModelMetadata, train: Samples, val: Samples
) -> ExportedGraph:
    """Export twice: the detector is fitted on the first graph's features, and is in the second."""
    size, precision = run.network.input_size, str(metadata.precision)
    images, classes = (array[:_QUANTIZATION_IMAGE_COUNT] for array in train)
    outliers = load_outliers(run.options.outliers or (), size)
    augmenter = CopyPasteAugmenter(
        images, classes, run.labels, run.healthy, run.background, outliers
    )
    # The int8 ranges must also cover the activations of composites and outliers.
    windows = sample_windows(run, root, augmenter)
    calibration_images = [*images, *windows.pixels[:45], *generate_outliers(augmenter, size, 24)]
    if precision == "int8" and run.network.arch == equalization.ARCH:
        equalization.equalize_activations(model, images)
    graph = export_graph(model, size, precision, calibration_images)
    engine = _load_engine(graph.flatbuffer, replace(metadata, taps=graph.tensor_indices), {})
    if precision == "int8":
        _correct_logit_bias(model, engine, images)
    detector = fit_ood_detector(engine, train, val, windows, augmenter)
    if run.severity or run.multi_label:
        detector = detector._replace(threshold=_GRADED_OOD_FACTOR * detector.threshold)
    return export_graph(model, size, precision, calibration_images, detector.build_head)


def _correct_logit_bias(model: keras.Model, engine: Engine, images: np.ndarray) -> None:
    """Cancel the mean error that quantization adds to each logit (Nagel et al. 2019)."""
    layer, batches = model.get_layer("logits"), np.array_split(images, len(images) // 16 + 1)
    expected = np.concatenate([model.predict_on_batch(np.float32(batch)) for batch in batches])
    actual = np.array([engine.run(image, "logits")["logits"] for image in images])
    layer.bias.assign_add((expected - actual).mean(0))


def _load_engine(network: bytes, metadata: ModelMetadata, arrays: dict[str, np.ndarray]) -> Engine:
    if unsupported := find_unsupported_operators(network):
        raise ConversionError(
            f"{OLDEST_RUNTIME} can't load {', '.join(unsupported)}",
            "Convert to float32, or install the TensorFlow version in constraints.txt",
        )
    content = package_model(network, metadata, arrays)
    try:
        return Engine(ModelFile(content, f"the {metadata.precision} model"))
    except ModelError as error:
        raise ConversionError(error.cause) from error


def _apply_temperature_scaling(model: keras.Model, val: Samples) -> tuple[float, np.ndarray]:
    """Fold a temperature into the last layer. Return it, and the (N, classes) probabilities."""
    layer, image_count = model.get_layer("logits"), len(val.classes)
    logit_model = keras.Model(model.input, layer.output)
    rotations = range(4 if image_count < 300 else 1)  # reduces the variance on a small set
    batches = (
        np.rot90(batch, rotation, (1, 2)).astype(np.float32)
        for rotation in rotations
        for batch in np.split(val.pixels, range(16, image_count, 16))
    )
    logits = np.concatenate([logit_model.predict_on_batch(batch)[:, 0, 0] for batch in batches])
    temperature = fit_temperature(logits, np.tile(val.classes, len(rotations)), image_count)
    # An offset common to all logits changes no probability, and would waste their int8 range.
    centred = (weight - weight.mean(-1, keepdims=True) for weight in layer.get_weights())
    layer.set_weights([weight / temperature for weight in centred])
    return round(temperature, 4), softmax(logits[:image_count] / temperature, axis=1)


def _build_metadata(run: Run, precision: str, about: dict[str, str]) -> ModelMetadata:
    assert run.result is not None
    return ModelMetadata(
        labels=run.labels,
        healthy=run.healthy,
        background=run.background,
        network=run.network.to_metadata(),
        precision=precision,
        parameters=run.result["parameters"],
        heat_maps=run.network.shape.pooled,
        created=date.today().isoformat(),
        soyedge=__version__,
        training={
            "start": run.start,
            "recipe": run.options.recipe,
            "epochs": run.result["epochs"],
            "seed": run.options.seed,
            "photos": run.result["photos"],
            "shortcuts": run.shortcuts,
            "teacher_on_these_photos": run.options.teacher is not None,
            "pretraining_credit": run.pretraining and run.pretraining["credit"],
        },
        about=about,
        severity=run.severity,
        multi_label=run.multi_label,
    )


def _read_about(path: Path | None) -> dict[str, str]:
    try:
        about = json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise SoyedgeError(f"{path} is not JSON: {error}") from error
    if not isinstance(about, dict) or not all(isinstance(text, str) for text in about.values()):
        raise SoyedgeError(f'{path} must be an object of strings, such as {{"description": "..."}}')
    return about
