import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from helpers import (
    FORMAT_1_DIRECTORY,
    REAL_IMAGES,
    requires_real_images,
    skip_missing_tool,
)
from in_process import invoke_failing_command, invoke_soyedge
from soyedge import SoyedgeError
from soyedge.image.resize import resize_image
from soyedge_trainer.data.duplicates.fingerprints import match_fingerprints
from soyedge_trainer.data.loader import load_manifest
from soyedge_trainer.data.synthetic_dataset import draw_dataset
from soyedge_trainer.migration import infer_format_1_recipe
from soyedge_trainer.networks.weights import load_weights, save_weights
from soyedge_trainer.options import Network, Options
from soyedge_trainer.pretrained.initial_weights import (
    InitialWeights,
    choose_initial_weights,
    prepare_dataset,
)
from soyedge_trainer.pretrained.pretraining import pretrain_weights
from soyedge_trainer.runs import Run, find_newest_run
from soyedge_trainer.train import resume_run, train_model
from soyedge_trainer.training import augment, loop
from soyedge_trainer.training.batches import BatchLoader
from soyedge_trainer.training.composites.copy_paste import CopyPasteAugmenter
from soyedge_trainer.training.distillation.symptom_probe import fit_symptom_probe
from soyedge_trainer.training.distillation.targets import FEATURE_COUNT, TeacherMaps
from soyedge_trainer.training.recipe import Recipe, choose_recipe


def load_dataset(directory, input_size=192):
    return prepare_dataset(
        load_manifest(directory), Options(), InitialWeights("scratch"), input_size, Path()
    )[0]


def test_a_default_run_fine_tunes_and_is_never_overwritten(trained, leaves):
    assert Run.open(trained.directory) == trained
    assert (trained.start, trained.healthy) == ("leaf weights", ["healthy"])
    assert trained.result["val_accuracy"] > 0.85
    history = np.loadtxt(trained.directory / "history.csv", delimiter=",", skiprows=1)
    assert history[trained.result["best_epoch"] - 1, 3] == trained.result["val_accuracy"]
    with pytest.raises(SoyedgeError, match="exists"):
        train_model(leaves, Options(), trained.directory)
    with pytest.raises(SoyedgeError, match="is finished"):
        resume_run(leaves, trained.directory)


def test_the_latest_epoch_is_kept_unless_it_is_clearly_worse():
    def select_epoch(images, *recalls):
        history = [loop.EpochMetrics(n, 1, 1, 0.9, recall) for n, recall in enumerate(recalls, 1)]
        return loop.select_best_epoch(history, images).epoch

    assert select_epoch(30, 0.33, 0.93, 0.87) == 3
    assert select_epoch(3000, 0.33, 0.93, 0.87) == select_epoch(30, 0.33, 0.93, 0.6) == 2


def test_a_resumed_run_matches_an_uninterrupted_run(leaves, tmp_path, monkeypatch):
    options = Options(epochs=3, from_scratch=True)
    uninterrupted = train_model(leaves, options, tmp_path / "uninterrupted")
    validate, calls = loop.Trainer.validate_model, []

    def abort_third_epoch(self):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return validate(self)

    monkeypatch.setattr(loop.Trainer, "validate_model", abort_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        train_model(leaves, options)
    with pytest.raises(SoyedgeError, match="no finished run"):
        find_newest_run(finished=True)
    with pytest.raises(SoyedgeError, match="other options"):
        resume_run(leaves, options=Options(epochs=9))
    resumed = load_weights(resume_run(leaves).weights)
    assert len(calls) == 4
    for key, expected in load_weights(uninterrupted.weights).items():
        np.testing.assert_allclose(resumed[key], expected, atol=1e-4)


def test_training_on_two_devices_matches_one_device(leaves, trained):
    code = f"""
import pathlib, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from soyedge_trainer import train as training
from soyedge_trainer import options
from soyedge_trainer.training import step
training.train_model(pathlib.Path({str(leaves)!r}), options.Options(epochs=12), pathlib.Path("run"))
assert step.get_strategy().num_replicas_in_sync == 2"""
    subprocess.run([sys.executable, "-c", code], check=True)
    losses = np.loadtxt("run/history.csv", delimiter=",", skiprows=1)[:, 1]
    single_device_losses = np.loadtxt(trained.directory / "history.csv", delimiter=",", skiprows=1)[
        :, 1
    ]
    assert (
        losses[0] == pytest.approx(single_device_losses[0], rel=0.2)
        and losses[-1] < 0.7 * losses[0]
    )


def test_a_rare_class_is_oversampled_and_the_log_prior_matches(leaves, tmp_path):
    shutil.copytree(leaves, tmp_path / "set")
    for path in sorted((tmp_path / "set/rings").iterdir())[5:]:
        path.unlink()
    batches = BatchLoader(load_dataset(tmp_path / "set"), Recipe(1), 0)
    classes = [
        batch.classes for epoch in range(20) for batch in batches.iterate_epoch(epoch, 32, 1)
    ]
    fractions = np.bincount(np.concatenate(classes)) / np.size(classes)
    assert fractions[1] > 2 * batches.class_counts[1] / batches.class_counts.sum()
    prior = np.exp(batches.log_prior)
    np.testing.assert_allclose(fractions, prior / prior.sum(), atol=0.01)


@pytest.mark.parametrize(
    "start, has_new_classes, expected",
    [("leaf weights", True, 6e-3), ("leaf weights", False, 1.5e-3), ("another run", True, 1.5e-3)],
)
def test_a_known_crop_gets_a_lower_learning_rate(start, has_new_classes, expected):
    recipe = choose_recipe(Options(), 500, start, has_new_classes=has_new_classes)
    assert recipe.learning_rate == expected


def test_the_papers_recipe_has_no_augmentation(leaves):
    options = Options(recipe="paper")
    batches = BatchLoader(load_dataset(leaves), recipe := choose_recipe(options, 72, "scratch"), 0)
    samples = {
        pixels.tobytes()
        for n in (0, 1)
        for b in batches.iterate_epoch(n, 32, 1)
        for pixels in b.pixels
    }
    assert (
        len(samples) == 72
        and recipe.epochs == 100
        and choose_initial_weights(options).name == "scratch"
    )


def test_init_preserves_the_parent_split(trained, leaves):
    child = train_model(leaves, Options(epochs=1, seed=5, init=str(trained.directory)))
    assert child.load_images() == trained.load_images()
    assert child.result["val_accuracy"] > 0.8 and child.pretraining == trained.pretraining


def test_an_unknown_healthy_class_is_rejected(leaves):
    with pytest.raises(SoyedgeError, match="healthy, rings, specks"):
        train_model(leaves, Options(healthy_class="fine"))


def test_teacher_features_follow_the_warp(leaves):
    class MeanColorTeacher:
        grid_size = 14

        def extract_features(self, pixels):
            return np.resize(
                resize_image(pixels, (14, 14)).astype(float).T, (FEATURE_COUNT, 14, 14)
            ).T.reshape(-1, FEATURE_COUNT)

    dataset = load_dataset(leaves, 160)
    batches = BatchLoader(
        dataset, Recipe(1), 0, TeacherMaps(MeanColorTeacher(), dataset, Path("maps.npy"))
    )
    batch = next(batches.iterate_epoch(0, 160, 10))
    cells = batch.pixels.reshape(32, 10, 16, 10, 16, 3).mean((2, 4))
    colors, targets = cells.reshape(32, -1, 3), batch.teacher[..., :3].reshape(32, -1, 3)
    explained = [
        LinearRegression().fit(t, c).score(t, c) for c, t in zip(colors, targets, strict=True)
    ]
    assert np.mean(explained) > 0.7


def test_symptom_probe_finds_the_patches_that_cause_the_label():
    rng, classes = np.random.default_rng(0), np.arange(90) % 3
    maps = rng.normal(0, 0.3, (90, 8, 8, 12)).astype(np.float16)
    maps[classes == 1, :2, :3, 0] += 3
    maps[classes == 2, 5:, 6:, 1] += 3
    probe = fit_symptom_probe(maps, np.arange(60), classes, np.float32([0, 1, 1, 0]))
    expected = np.full((30, 8, 8), 3)
    expected[classes[60:] == 1, :2, :3], expected[classes[60:] == 2, 5:, 6:] = 1, 2
    np.testing.assert_array_equal((maps[60:] @ probe[:-1] + probe[-1]).argmax(-1), expected)


def test_a_window_of_a_diseased_image_is_healthy_where_the_teacher_sees_no_symptom(leaves):
    class RightHalfTeacher:
        """Sees a symptom only in windows whose centre is in the right half of the image."""

        def sample_targets(self, index, warp, grid_size):
            symptoms = np.eye(4)[1 if warp[0, 2] > 0 else 3]
            return np.ones((grid_size, grid_size, FEATURE_COUNT)), symptoms

    dataset = load_dataset(leaves)
    augmenter = CopyPasteAugmenter([], [], dataset.labels, ["healthy"], [])
    batches = BatchLoader(dataset, Recipe(1, window_fraction=1), 0, RightHalfTeacher(), augmenter)
    batch = next(batches.iterate_epoch(0, 64, 2))
    has_symptom, is_healthy = batch.symptoms[:, 0, 0, 1] == 1, batch.targets[:, 0] == 1
    assert is_healthy[~has_symptom].all() and 0.4 < np.mean(~is_healthy[has_symptom]) < 0.95
    assert (batch.targets.sum(1) == 1).all()


def test_warped_samples_are_as_sharp_as_the_input_of_a_prediction():
    image = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    warp = np.column_stack([augment.make_rotation_matrix(0.2), [0, 0]])
    sample = augment.apply_affine_warp(resize_image(image, (384, 384)), warp, 192)
    assert sample.std() > 0.8 * resize_image(image, (192, 192)).std()


@pytest.fixture
def teacher():
    try:
        from transformers import Dinov2Config, Dinov2Model
    except ImportError:
        skip_missing_tool("the teacher extra")
    config = Dinov2Config(
        hidden_size=96, num_hidden_layers=1, num_attention_heads=2, image_size=224
    )
    Dinov2Model(config).save_pretrained("teacher")
    return "teacher"


def test_pretraining_then_starting_from_it(leaves, teacher, capsys):
    Path("weights/unfinished-0").mkdir(parents=True)  # left by another command; must not be read
    for name in ("weights/checkpoint.npz", "weights/unfinished-0/teacher.npy"):
        Path(name).write_text("left over")
    arguments = f"--teacher {teacher} --epochs 1 --leave-out Specks --credit Us. --json".split()
    metadata = json.loads(invoke_soyedge("pretrain", leaves, "--out", "weights", *arguments).stdout)
    assert (metadata["classes"], metadata["left_out"]) == (["healthy", "rings"], ["specks"])
    run = train_model(leaves, Options(epochs=1, init="weights", teacher=teacher))
    assert "trained on 48 of these images" in capsys.readouterr().err
    assert run.pretraining["credit"] == "Us."
    shutil.rmtree("weights")
    assert len(choose_initial_weights(Options(init=str(run.directory))).seen.keypoints) == 48


def test_hcmcnet_is_pretrained_from_the_stem_of_ddcp(leaves, teacher, monkeypatch):
    monkeypatch.setattr(loop.Trainer, "fit", lambda *_: None)
    monkeypatch.setattr("keras.utils.set_random_seed", lambda _: None)
    pretrain_weights([leaves], Path("weights"), teacher, {"ddcp": 1, "hcmcnet": 1})
    ddcp, hcmcnet = (load_weights(Path(f"weights/{arch}.npz")) for arch in ("ddcp", "hcmcnet"))
    assert np.array_equal(ddcp["input_2_conv/0"], hcmcnet["input_2_conv/0"])


def test_excluding_an_unknown_class_is_rejected(leaves):
    with pytest.raises(SoyedgeError, match="'grape' is not one of: healthy"):
        pretrain_weights([leaves], Path("weights"), "teacher", {"ddcp": 1}, leave_out=["grape"])


def test_a_format_1_run_serves_as_init(tmp_path):
    parent = Run.open(shutil.copytree(FORMAT_1_DIRECTORY / "run", tmp_path / "parent"))
    child = train_model(draw_dataset(tmp_path / "new", 12, 3), Options(epochs=1, init="parent"))
    assert child.network == parent.network and child.network.shape.head == 320
    assert child.result["val_accuracy"] == 1


def test_an_unfinished_format_1_run_resumes(tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "unfinished-run", tmp_path / "run")
    before = json.loads(str(load_weights(directory / "checkpoint.npz")["history"]))
    run = resume_run(draw_dataset(tmp_path / "leaves", 12), directory)
    history = np.loadtxt(directory / "history.csv", delimiter=",", skiprows=1)
    assert history[:-1].tolist() == before and history[-1, 1] < 1.3 * before[-1][1]
    assert Run.open_finished(directory) == run


@pytest.mark.parametrize("key, shape", [("state/25", (1, 1, 256, 4)), ("state/62", (3,))])
def test_a_checkpoint_with_mismatched_variables_is_rejected(tmp_path, key, shape):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "unfinished-run", tmp_path / "run")
    path = directory / "checkpoint.npz"
    save_weights(path, load_weights(path) | {key: np.zeros(shape, np.float32)})
    with pytest.raises(SoyedgeError, match="checkpoint.npz do not match the network"):
        resume_run(draw_dataset(tmp_path / "leaves", 12), directory)


@pytest.mark.parametrize(
    "arch, start, expected",
    [
        ("ddcp", "scratch", (110, 4e-3, 0.62, True)),
        ("hcmcnet", "leaf weights", (45, 2e-3, 0.78, False)),
        ("hcmcnet-paper", "scratch", (50, 2e-4, 0.62, False)),
        ("resnet50", "imagenet", (25, 1e-3, 0.62, False)),
    ],
)
def test_the_format_1_recipe_is_frozen(arch, start, expected):
    stored = infer_format_1_recipe(asdict(Options(Network(arch))), 1000, start)
    recipe = Recipe.from_json(stored)
    assert (recipe.epochs, recipe.learning_rate, recipe.min_crop) == expected[:3]
    assert recipe.progressive_resizing == expected[3]
    assert not recipe.muon and not recipe.composite_fraction


def test_saving_a_stored_run_reproduces_its_keys(tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY.parent / "format-3/run", tmp_path / "run")
    expected = json.loads((directory / "run.json").read_bytes())
    Run.open(directory).save()
    assert json.loads((directory / "run.json").read_bytes()) == expected


@pytest.mark.parametrize(
    "flags, expected",
    [
        ("--arch hcmcnet --no-efa", "--no-efa does not apply to hcmcnet"),
        ("--init run --from-scratch", "--init can't be combined with --from-scratch"),
        ("--max-epochs 3", "--max-epochs needs --search"),
    ],
)
def test_conflicting_options_are_reported_as_flags(flags, expected):
    assert expected in invoke_failing_command("train", "absent", *flags.split())


def test_a_pasted_leaf_labels_the_cells_that_it_covers():
    colors = np.uint8([(0, 200, 0), (0, 200, 200), (200, 200, 0)])  # healthy, healthy, diseased
    images = np.broadcast_to(colors[:, None, None], (3, 64, 64, 3)).copy()
    augmenter = CopyPasteAugmenter(
        images, np.arange(3), ["bean", "corn", "rust"], ["bean", "corn"], []
    )
    rng, covered_labels = np.random.default_rng(0), set()
    for pixels, coverage, _ in (augmenter.sample_composite(64, 8, rng) for _ in range(60)):
        for row, column, label in np.argwhere(coverage[..., :3] == 1):
            pixel = pixels[8 * row + 4, 8 * column + 4].astype(float)
            assert np.argmax([np.corrcoef(pixel, color)[0, 1] for color in colors]) == label
            covered_labels.add(label)
    assert covered_labels == {0, 1, 2}


@requires_real_images
def test_pretraining_excluded_ibean_validation_and_test_images():
    manifest, options = load_manifest(REAL_IMAGES / "ibean"), Options(seed=3)
    dataset, initial = prepare_dataset(
        manifest, options, choose_initial_weights(options), 192, Path()
    )
    assert initial.name == "leaf weights" and len(dataset.get_indices("test")) == 132
    # This image is a near-duplicate of a pretraining image.
    assert [p.path for p in dataset.images if p.split == "unused"] == [
        "test/healthy/healthy_0366.jpg"
    ]
    seen = match_fingerprints(dataset.fingerprints, initial.seen.fingerprints)
    assert np.array_equal(np.flatnonzero(seen), dataset.get_indices("train")) and seen.sum() == 919


@requires_real_images
def test_a_dataset_of_only_pretraining_images_is_trained_from_scratch(tmp_path):
    dataset = load_dataset(REAL_IMAGES / "ibean")
    for image in [dataset.images[index] for index in dataset.get_indices("train")[::20]]:
        (tmp_path / "set" / image.label).mkdir(parents=True, exist_ok=True)
        shutil.copy(dataset.root / image.path, tmp_path / "set" / image.label)
    initial = prepare_dataset(
        load_manifest(tmp_path / "set"), Options(), choose_initial_weights(Options()), 160, Path()
    )[1]
    assert initial.name == "scratch"
