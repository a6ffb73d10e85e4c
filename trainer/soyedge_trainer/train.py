"""Training from a dataset to a finished run directory."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from scipy.linalg import block_diag

from soyedge.errors import SoyedgeError
from soyedge.files import write_file_atomically
from soyedge.image.resize import resize_image
from soyedge.model.labels import Roles, assign_roles, require_roles
from soyedge_trainer.data.dataset import Dataset, reload_dataset
from soyedge_trainer.data.loader import DataPaths, get_data_directory, load_manifest
from soyedge_trainer.data.manifest import DataError, DatasetManifest
from soyedge_trainer.data.training_index import build_run_index_arrays
from soyedge_trainer.migration import infer_format_1_recipe
from soyedge_trainer.networks.baseline import load_imagenet_weights
from soyedge_trainer.networks.weights import get_weights, load_weights, save_weights, set_weights
from soyedge_trainer.options import Options
from soyedge_trainer.pretrained.initial_weights import (
    InitialWeights,
    apply_initial_shape,
    choose_initial_weights,
    prepare_dataset,
)
from soyedge_trainer.progress import log_message
from soyedge_trainer.runs import Run, choose_run_directory, find_newest_run
from soyedge_trainer.training.batches import BatchLoader, interleave_classes
from soyedge_trainer.training.composites.copy_paste import MAX_SOURCE_IMAGES, CopyPasteAugmenter
from soyedge_trainer.training.composites.outliers import load_outliers
from soyedge_trainer.training.distillation.targets import TeacherMaps
from soyedge_trainer.training.distillation.teacher import Teacher
from soyedge_trainer.training.loop import Trainer, select_best_epoch
from soyedge_trainer.training.recipe import Recipe, choose_recipe

_CHECKPOINT_FILE, _TEACHER_MAPS_FILE = "checkpoint.npz", "checkpoint-teacher.npy"
_MAX_GRADE_COUNT = 12  # a severity column with more distinct values is a percentage


def load_training_manifest(
    data: DataPaths, options: Options, initial: InitialWeights
) -> DatasetManifest:
    """Return the manifest, and raise for an invalid role before the slow decoding of images."""
    manifest = load_manifest(
        data,
        options.label_column,
        options.photo_column,
        severity_column=options.severity_column,
        non_diseases=[*(options.healthy_class or ()), *(options.background_class or ())],
    )
    _require_roles(manifest.labels, options, initial)
    return manifest


def train_model(data: DataPaths, options: Options, output_directory: Path | None = None) -> Run:
    directory = choose_run_directory(output_directory, options.network.arch)
    initial = choose_initial_weights(options)
    manifest = load_training_manifest(data, options, initial)
    teacher = Teacher(options.teacher) if options.teacher else None
    input_size = apply_initial_shape(initial, options).network.input_size
    dataset, initial = prepare_dataset(manifest, options, initial, input_size, directory)
    directory = choose_run_directory(output_directory, options.network.arch)  # may be taken by now
    return train_on_dataset(dataset, options, initial, directory, teacher)


def train_on_dataset(
    dataset: Dataset,
    options: Options,
    initial: InitialWeights,
    directory: Path,
    teacher: Teacher | None = None,
) -> Run:
    """Create a run in `directory` and train it on a dataset that is already decoded and split."""
    options = apply_initial_shape(initial, options)
    roles, severity = (
        _require_roles(dataset.labels, options, initial),
        _describe_severity(dataset, options),
    )
    multi_label = any(len(image.diseases or ()) > 1 and not image.boxes for image in dataset.images)
    image_count = len(dataset.get_indices("train"))
    has_new_classes = not set(dataset.labels) <= set(initial.labels or ())
    needs_uncropped_leaf = bool(severity) or multi_label
    run = Run(
        directory,
        _resolve_paths(options),
        options.network,
        str(dataset.root.resolve()),
        dataset.labels,
        roles.healthy,
        roles.background,
        choose_recipe(options, image_count, initial.name, needs_uncropped_leaf, has_new_classes),
        initial.name,
        initial.pretraining,
        severity=severity,
        multi_label=multi_label,
        shortcuts=dataset.shortcuts,
        store_size=dataset.store.shape[0],
    )
    if initial.custom_index_path:
        write_file_atomically(run.pretraining_index_path, initial.custom_index_path.read_bytes())
    run.save_split(dataset.images)
    save_weights(run.fingerprints, build_run_index_arrays(dataset, initial.seen))
    run.save()
    return _finish_run(run, dataset, initial, teacher)


def resume_run(
    data: DataPaths, directory: Path | None = None, options: Options | None = None
) -> Run:
    """Continue a run with its stored options and split. `options`, if given, must match them."""
    data = get_data_directory(data)
    run = Run.open(directory) if directory else find_newest_run(finished=False, data=data.resolve())
    if run.result is not None:
        cause = f"{run.directory} is finished"
        raise SoyedgeError(cause, "to fine-tune it, pass it as init=", parameters=["init"])
    if options:
        network = replace(options.network, shape=run.options.network.shape)
        if replace(_resolve_paths(options), init=run.options.init, network=network) != run.options:
            raise SoyedgeError(f"{run.directory} was started with other options", "omit them")
    log_message(f"Resuming {run.directory}.")
    dataset = reload_dataset(
        data,
        run.labels,
        run.load_images(),
        run.network.input_size,
        run.directory,
        store_size=run.store_size,
    )
    run.data = str(data.resolve())
    initial = InitialWeights(run.start)  # a checkpoint supersedes the weights, which may be deleted
    if run.start != "scratch" and not (run.directory / _CHECKPOINT_FILE).exists():
        initial = choose_initial_weights(run.options)
        if run.start == "leaf weights" and initial.pretraining != run.pretraining:
            log_message(
                "No epoch finished and the pretrained weights changed; using random weights."
            )
            initial, run.start = InitialWeights("scratch"), "scratch"
    teacher = Teacher(run.options.teacher) if run.options.teacher else None
    return _finish_run(run, dataset, initial, teacher)


def _require_roles(labels: list[str], options: Options, initial: InitialWeights) -> Roles:
    declared = options.healthy_class, options.background_class, options.disease_class
    return require_roles(labels, *declared, known=initial.roles)


def _resolve_paths(options: Options) -> Options:
    init = options.init and str(Path(options.init).resolve())
    return replace(
        options, init=init, outliers=[str(Path(path).resolve()) for path in options.outliers or ()]
    )


def _describe_severity(dataset: Dataset, options: Options) -> dict[str, Any] | None:
    """Return the model metadata's `severity`, from the training images' values."""
    if not options.severity_column:
        return None
    images = (dataset.images[index] for index in dataset.get_indices("train"))
    values = sorted({image.severity for image in images if image.severity is not None})
    if len(values) < 2:
        cause = f"the training images have fewer than two values of {options.severity_column!r}"
        raise DataError(
            cause, "fill that column, or omit severity_column=", parameters=["severity_column"]
        )
    severity = {"column": options.severity_column, "min": values[0], "max": values[-1]}
    if len(values) <= _MAX_GRADE_COUNT:
        return severity | {"kind": "grade", "grades": values}
    return severity | {"kind": "percent"}


def _log_roles(run: Run) -> None:
    diseases = assign_roles(run.labels, recorded=Roles(run.healthy, run.background, [])).diseases
    roles = {"Healthy": run.healthy, "Background": run.background, "Diseases": diseases}
    log_message(" ".join(f"{role}: {', '.join(names) or 'none'}." for role, names in roles.items()))
    if not run.healthy:
        log_message("Tiles need a healthy class; if one of these is healthy, set it as such.")


def _create_batches(run: Run, dataset: Dataset, teacher: Teacher | None) -> BatchLoader:
    indices = dataset.get_indices("train")
    recipe = run.recipe or Recipe.from_json(
        infer_format_1_recipe(asdict(run.options), len(indices), run.start)
    )
    maps, augmenter = None, None
    if teacher:
        path = run.directory / _TEACHER_MAPS_FILE
        maps = TeacherMaps(teacher, dataset, path, [*run.healthy, *run.background])
    if recipe.composite_fraction:
        # A scene with boxes has no main leaf to cut out, and a pasted leaf takes only one label.
        records = (dataset.images[index] for index in indices)
        is_simple = np.array([not record.boxes and len(record.labels) == 1 for record in records])
        indices = indices[is_simple] if is_simple.mean() >= 0.5 else indices
        indices = indices[interleave_classes(dataset.classes[indices])[:MAX_SOURCE_IMAGES]]
        size = round(1.4 * run.network.input_size)
        images = [resize_image(dataset.get_pixels(index), (size, size)) for index in indices]
        outliers = load_outliers(run.options.outliers or (), size)
        augmenter = CopyPasteAugmenter(
            images, dataset.classes[indices], run.labels, run.healthy, run.background, outliers
        )
    return BatchLoader(dataset, recipe, run.options.seed, maps, augmenter, run.severity_unit)


def _finish_run(
    run: Run, dataset: Dataset, initial: InitialWeights, teacher: Teacher | None
) -> Run:
    log_message(f"Training {run.network.arch} from {initial.name}, into {run.directory}.")
    _log_roles(run)
    keras.utils.set_random_seed(run.options.seed)
    batches, checkpoint = _create_batches(run, dataset, teacher), run.directory / _CHECKPOINT_FILE
    if run.options.search:
        from soyedge_trainer.search.loop import search_membranes

        learner, first_epoch = search_membranes(run, batches, run.options.search)
        run.network = learner.network
    else:
        learner, first_epoch = Trainer(run.options.network, dataset, run.heads), 0
        if not checkpoint.exists():
            _load_initial_weights(learner, initial)
    history = learner.fit(batches, checkpoint, first_epoch)
    best = select_best_epoch(history, len(dataset.get_indices("val")))
    save_weights(run.weights, get_weights(learner.model))
    run.save_table("history.csv", history)
    run.result = {
        "epochs": history[-1].epoch,
        "best_epoch": best.epoch,
        "val_accuracy": best.val_accuracy,
        "shortcuts": run.shortcuts,
        "parameters": learner.model.count_params(),
        "photos": {split: len(dataset.get_indices(split)) for split in ("train", "val", "test")},
    }
    run.save()
    del batches  # Windows can't delete the teacher's feature maps while they are memory-mapped
    for path in run.directory.glob("checkpoint*.np[yz]"):
        path.unlink()
    return run


def _load_initial_weights(learner: Trainer, initial: InitialWeights) -> None:
    if initial.name == "imagenet":
        load_imagenet_weights(learner.model, learner.network.arch)
    if initial.weights_path and initial.labels:
        weights = load_weights(initial.weights_path)
        # A class with the same label keeps its output weights; a new class starts from zero.
        matches = np.equal.outer(np.array(initial.labels), np.array(learner.dataset.labels))
        mappings = {"logits": matches, "presence": matches, "cells": block_diag(matches, 1)}
        for layer, mapping in mappings.items():
            for key in {f"{layer}/0", f"{layer}/1"} & weights.keys():
                weights[key] = weights[key] @ mapping
        set_weights(learner.model, get_weights(learner.model) | weights)
