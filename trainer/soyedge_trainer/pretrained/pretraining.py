"""Pretraining: distills a teacher on several datasets into initial weights for `train`."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from soyedge.files import check_overwrite, write_file_atomically
from soyedge.model.labels import assign_roles
from soyedge.names import normalize_name
from soyedge_trainer.data.dataset import Dataset, create_image_store, read_images, split_dataset
from soyedge_trainer.data.loader import load_manifest
from soyedge_trainer.data.manifest import DataError, DatasetManifest
from soyedge_trainer.data.training_index import TrainingImageIndex
from soyedge_trainer.networks.weights import Weights, get_weights, save_weights, set_weights
from soyedge_trainer.options import Network
from soyedge_trainer.progress import log_message
from soyedge_trainer.training.batches import BatchLoader
from soyedge_trainer.training.distillation.targets import TeacherMaps
from soyedge_trainer.training.distillation.teacher import Teacher
from soyedge_trainer.training.loop import Trainer
from soyedge_trainer.training.recipe import make_pretraining_recipe


def _exclude_classes(
    manifest: DatasetManifest, names: Sequence[str]
) -> tuple[DatasetManifest, list[str]]:
    """Return `manifest` without the named classes, and their labels."""
    labels = manifest.labels
    for name in names:
        if normalize_name(name) not in map(normalize_name, labels):
            cause = f"leave_out= {name!r} is not one of: {', '.join(labels)}"
            raise DataError(cause, parameters=["leave_out"])
    excluded = [label for label in labels if normalize_name(label) in map(normalize_name, names)]
    images = [image for image in manifest.images if image.label not in excluded]
    labels = [label for label in labels if label not in excluded]
    return manifest._replace(labels=labels, images=images), excluded


def prepare_distinct_images(
    manifest: DatasetManifest, keypoint_roots: Sequence[Path], size: int, directory: Path
) -> tuple[Dataset, TrainingImageIndex]:
    """Return a dataset with one image per near-duplicate group, and its training image index.

    It is split as `train` splits it, so `train` has validation and test images that are untrained.
    """
    store = create_image_store(size, directory, len(manifest.images))
    inventory = read_images(manifest, store, allow_label_conflicts=True)
    dataset = split_dataset(manifest, inventory, store, np.zeros(len(inventory.items), bool), 0)
    item_indices = np.searchsorted([item.row for item in inventory.items], dataset.rows)
    groups, images = inventory.duplicate_ids[item_indices], dataset.images
    train, val = (
        indices[np.unique(groups[indices], return_index=True)[1]]
        for indices in map(dataset.get_indices, ("train", "val"))
    )
    signatures = [
        inventory.signatures[item_indices[index]]
        for index in train
        for root in keypoint_roots
        if (dataset.root / images[index].path).resolve().is_relative_to(root.resolve())
    ]
    fingerprints, kept = dataset.fingerprints[dataset.get_indices("train")], np.r_[train, val]
    distinct = replace(dataset, images=[images[index] for index in kept], rows=dataset.rows[kept])
    return distinct, TrainingImageIndex.from_signatures(fingerprints, signatures)


def _copy_stem(sources: Iterable[Weights], model: keras.Model) -> None:
    """Initialize the stem of `model` from a network that was pretrained before it, if it fits."""
    initial = get_weights(model)
    stem = {key for key in initial if key.startswith(("input_1_", "input_2_"))}
    for source in sources:
        if all(key in source and source[key].shape == initial[key].shape for key in stem):
            set_weights(model, initial | {key: source[key] for key in stem})


def _hash_inputs(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]


def pretrain_weights(
    roots: Sequence[Path],
    directory: Path,
    teacher: str,
    epochs: Mapping[str, int],
    leave_out: Sequence[str] = (),
    keypoints: Sequence[Path] = (),
    credit: str = "",
    force: bool = False,
) -> dict[str, Any]:
    """Write card.json, seen.npz and ARCH.npz for each key of `epochs`; return the metadata."""
    check_overwrite(directory / "card.json", force)
    if unknown := [root for root in keypoints if root not in roots]:
        cause = f"keypoints= {unknown[0]} is not one of the datasets"
        raise DataError(cause, parameters=["keypoints"])
    networks = [Network(arch) for arch in epochs]
    manifest, excluded = _exclude_classes(load_manifest(roots), leave_out)
    model, input_size = Teacher(teacher), max(network.input_size for network in networks)
    directory.mkdir(parents=True, exist_ok=True)
    dataset, seen = prepare_distinct_images(manifest, keypoints or roots, input_size, directory)
    log_message(f"Pretraining on {len(dataset.get_indices('train'))} distinct images.")
    # Intermediate files are named by a hash of their inputs, so only an identical call resumes.
    inputs_hash = _hash_inputs(teacher, dataset.images, seen.fingerprints.tobytes())
    cache_directory, roles = directory / f"unfinished-{inputs_hash}", assign_roles(dataset.labels)
    non_diseases, weights = [*roles.healthy, *roles.background], dict[str, Weights]()
    maps = TeacherMaps(model, dataset, cache_directory / "teacher.npy", non_diseases)
    for network in networks:
        keras.utils.set_random_seed(0)
        learner = Trainer(network, dataset, ["cells"] if network.shape.pooled else [])
        _copy_stem(weights.values(), learner.model)
        recipe = make_pretraining_recipe(epochs[network.arch])
        checkpoint = cache_directory / f"{network.arch}-{_hash_inputs(network, recipe)}.npz"
        learner.fit(BatchLoader(dataset, recipe, 0, maps), checkpoint)
        weights[network.arch] = get_weights(learner.model)
    metadata = {
        "teacher": teacher,
        "epochs": dict(epochs),
        "networks": {n.arch: {"network": asdict(n), "file": f"{n.arch}.npz"} for n in networks},
        "classes": dataset.labels,
        "photos": len(dataset.get_indices("train")),
        "left_out": excluded,
        "credit": credit,
    }
    seen.save(directory / "seen.npz")
    for arch, arrays in weights.items():
        save_weights(directory / f"{arch}.npz", arrays, float16=True)
    text = json.dumps(metadata, indent=2, ensure_ascii=False)
    write_file_atomically(directory / "card.json", text + "\n")
    del maps  # Windows can't delete a memory-mapped file
    for path in directory.glob("unfinished-*"):
        shutil.rmtree(path)
    return metadata
