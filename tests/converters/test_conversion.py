import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tflite
from scipy.special import softmax

from graded_leaves import FORMAT_3_DIRECTORY, draw_graded_dataset, draw_graded_leaf
from helpers import FORMAT_1_DIRECTORY, compute_max_score_error, make_leaf_image, skip_missing_tool
from soyedge import Classifier, ModelError, SoyedgeError
from soyedge.image.preprocessing import load_image
from soyedge.inference.runtime import create_interpreter, describe_delegation
from soyedge.model import graph
from soyedge.model.file import ModelFile
from soyedge_converters import conversion
from soyedge_converters.calibration.detection_threshold import estimate_threshold
from soyedge_converters.calibration.heads import calibrate_severity_head
from soyedge_converters.calibration.samples import Samples
from soyedge_converters.calibration.temperature import fit_temperature
from soyedge_converters.conversion import convert_run
from soyedge_converters.ood import fit
from soyedge_converters.ood.fit import fit_ood_detector
from soyedge_converters.tflite.package import get_score_names, package_model
from soyedge_converters.validation import ConversionError, validate_scores
from soyedge_trainer.data.synthetic_dataset import draw_dataset
from soyedge_trainer.networks.build import build_model
from soyedge_trainer.networks.weights import load_weights, set_weights
from soyedge_trainer.options import Network, Options
from soyedge_trainer.runs import Run
from soyedge_trainer.train import train_model
from soyedge_trainer.training.composites.copy_paste import CopyPasteAugmenter
from soyedge_trainer.training.composites.synthetic_backgrounds import draw_background

pytestmark = pytest.mark.usefixtures("small_calibration")
IMAGES = [
    load_image(make_leaf_image(label, seed), (160, 160))
    for label in ("healthy", "rings")
    for seed in range(4)
]


def test_int8_is_fully_integer_with_one_output(trained):
    data = (trained.directory / "model.tflite").read_bytes()
    subgraph, tensor_types = tflite.Model.GetRootAs(data).Subgraphs(0), tflite.TensorType
    types = {subgraph.Tensors(index).Type() for index in range(subgraph.TensorsLength())}
    assert (
        types == {tensor_types.UINT8, tensor_types.INT8, tensor_types.INT32}
        and subgraph.OutputsLength() == 1
    )
    pixels = subgraph.Tensors(subgraph.Inputs(0))
    assert (pixels.Type(), pixels.Quantization().Scale(0)) == (tensor_types.UINT8, 1)


def test_model_file_contains_no_paths(trained, leaves):
    data = (trained.directory / "model.tflite").read_bytes()
    for private in (leaves.name, str(leaves.parent), str(Path.home()), ".jpg", "site-packages"):
        assert private.encode() not in data


@pytest.mark.parametrize(
    "precision, tolerance", [("int8", 0.08), ("float16", 0.01), ("float32", 1e-4)]
)
def test_export_matches_temperature_scaled_network(trained, precision, tolerance):
    run = replace(trained, recipe=replace(trained.recipe, symptom_vote=False))
    result = convert_run(run, precision, Path("out.tflite"))
    model = build_model(trained.network, 3)
    set_weights(model, load_weights(trained.weights))
    size = (trained.network.input_size,) * 2
    expected = softmax(
        model(np.float32([load_image(image, size) for image in IMAGES])) / result["temperature"],
        axis=1,
    )
    classifier = Classifier("out.tflite")
    actual = [list(p.scores.values()) for p in classifier.predict_many(IMAGES)]
    np.testing.assert_allclose(actual, expected, atol=tolerance)
    assert classifier.explain(IMAGES[-1]).heatmap.max() > 0.9
    with pytest.raises(SoyedgeError, match="exists"):
        convert_run(trained, precision, Path("out.tflite"))


@pytest.mark.parametrize("target", ["int8", "onnx"])
def test_symptom_vote_adds_the_strongest_cell_to_each_disease(trained, target):
    result = convert_run(trained, target, Path("out.model"))
    assert result["validation"]["agreement"] == 1
    if target == "onnx":
        return
    model = build_model(trained.network, 3, ["cells"])
    set_weights(model, load_weights(trained.weights))
    logits, cells = map(np.array, model(np.float32([load_image(i, (192, 192)) for i in IMAGES])))
    margins = cells[..., 1:3] - cells[..., [0, 3]].max(-1, keepdims=True)
    logits[:, 1:] += margins.max((1, 2)) - 0.5
    actual = np.array(list(run_stock_interpreter("out.model", IMAGES)))[:, :3]
    expected = softmax(logits / result["temperature"], axis=1)
    np.testing.assert_allclose(actual / actual.sum(1, keepdims=True), expected, atol=0.05)


def test_degraded_model_is_not_written(trained, monkeypatch, tmp_path):
    export = conversion.export_graph

    def export_with_logit_offset(model, *arguments):
        model.get_layer("logits").bias.assign_add([1e5] * 3)  # the same in float
        return export(model, *arguments)

    monkeypatch.setattr(conversion, "export_graph", export_with_logit_offset)
    with pytest.raises(ConversionError, match="convert to float16"):
        convert_run(trained, output_path=tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())


def test_rejected_validation_images_pass_validation(trained, monkeypatch):
    monkeypatch.setattr(
        conversion, "fit_ood_detector", lambda *a: fit_ood_detector(*a)._replace(threshold=0.1)
    )
    metrics = convert_run(trained, output_path=Path("out.tflite"))["validation"]
    assert metrics["unknown"] == metrics["agreement"] == 1


def validate_predictions(classes, after, confidence):
    """Validate a file that predicts `after` against a network that is always correct."""
    expected = np.where(np.eye(3)[classes], confidence, (1 - confidence) / 2)
    return validate_scores(expected, np.eye(4)[after], classes, ["a", "b", "rust"], "int8")


def test_validation_tolerates_two_changed_predictions():
    classes = np.arange(99) % 3
    assert validate_predictions(classes, [1, 2, *classes[2:]], 0.9)["accuracy"] == pytest.approx(
        97 / 99
    )
    with pytest.raises(ConversionError, match="100.0% to 97.0%"):
        validate_predictions(classes, [1, 2, 0, *classes[3:]], 0.9)


def test_validation_tolerates_near_ties_that_flip():
    classes = np.arange(99) % 3
    metrics = validate_predictions(classes, [*(classes[:9] + 1) % 3, *classes[9:]], 0.42)
    assert metrics["agreement"] == pytest.approx(90 / 99)


@pytest.mark.parametrize("image_count", [9, 15, 135])
def test_near_ties_biased_to_one_class_fail_validation(image_count):
    classes = np.arange(image_count) % 3
    with pytest.raises(ConversionError, match="recall of 'rust' fell"):
        validate_predictions(classes, np.where(classes == 2, 0, classes), 0.34)


def test_unsupported_operator_versions_raise(trained, monkeypatch):
    operators = graph.iter_operators
    monkeypatch.setattr(
        graph, "iter_operators", lambda data: [o._replace(version=12) for o in operators(data)]
    )
    with pytest.raises(ConversionError, match="2.13 can't load ADD version 12, CONV_2D version 12"):
        convert_run(trained, output_path=Path("out.tflite"))


def test_ood_threshold_is_robust_to_a_validation_outlier(classifier):
    def fit_threshold(outlier_indices):
        pixels = np.stack(
            [load_image(make_leaf_image("rings", seed), (160, 160)) for seed in range(60)]
        )
        classes = np.zeros(60, int)
        augmenter = CopyPasteAugmenter(pixels[:5], classes[:5], ["rings"], [], [])
        pixels[outlier_indices] = 255 - pixels[outlier_indices]
        train, val = Samples(pixels[:50], classes[:50]), Samples(pixels[50:], classes[50:])
        no_windows = Samples(pixels[:0], classes[:0])
        return fit_ood_detector(classifier.engine, train, val, no_windows, augmenter).threshold

    assert fit_threshold([55]) < 2.5 * fit_threshold([])


def test_the_linear_ood_score_rejects_every_given_outlier(classifier):
    def load_leaves(label, seeds):
        return np.stack([load_image(make_leaf_image(label, seed), (160, 160)) for seed in seeds])

    pixels, classes = load_leaves("rings", range(40)), np.zeros(40, int)
    outliers = list(load_leaves("specks", range(80)))
    augmenter = CopyPasteAugmenter(pixels[:5], classes[:5], ["rings"], [], [], outliers)
    samples = (Samples(pixels[rows], classes[rows]) for rows in np.s_[:30, 30:, :0])
    detector = fit_ood_detector(classifier.engine, *samples, augmenter)
    features = [classifier.engine.run(image, "features")["features"] for image in outliers]
    assert (features @ detector.outlier_weights + detector.outlier_bias).min() > 0


def test_ood_distance_separates_outliers_despite_dead_units():
    rng = np.random.default_rng(0)
    features = np.zeros((1600, 512))
    features[..., :200] = rng.normal(5, 1, (1600, 200))
    classes = fit.fit_class_statistics(features, np.arange(1600) % 2)
    inliers, outliers = (
        fit.compute_distances(classes, array) for array in (features, features**2 / 5)
    )
    assert outliers.min() > inliers.max() > 0


def run_stock_interpreter(path, images):
    """Yield each image's scores from an interpreter, without the SDK."""
    interpreter = create_interpreter(
        Path(path).read_bytes(), "stock", 1, None, lambda it: it["shape"].tolist()
    )
    (input_details,), (scores,) = interpreter.get_input_details(), interpreter.get_output_details()
    delegation = describe_delegation(interpreter)
    assert delegation["partitions"] == 1 and delegation["operators"] - delegation["delegated"] <= 3
    for image in images:
        interpreter.set_tensor(
            input_details["index"], load_image(image, tuple(input_details["shape"][1:3]))[None]
        )
        interpreter.invoke()
        yield interpreter.get_tensor(scores["index"])[0]


def test_stock_interpreter_matches_sdk_predictions(trained):
    path, rng = trained.directory / "model.tflite", np.random.default_rng(5)
    # Blending each leaf with an outlier crosses the OOD threshold in small steps.
    images = [
        np.uint8(weight * image + (1 - weight) * other)
        for image in IMAGES
        for other in (draw_background(160, rng), image[..., ::-1])
        for weight in np.linspace(0, 1, 25)
    ]
    classifier = Classifier(path)
    sdk_labels = [p.label for p in classifier.predict_many(images)]
    external = [
        [*classifier.labels, None][row.argmax()] for row in run_stock_interpreter(path, images)
    ]
    assert sdk_labels == external and 0.2 < sdk_labels.count(None) / len(sdk_labels) < 0.95


def test_class_named_unknown_is_disambiguated():
    assert get_score_names(["rust", "unknown"]) == ["rust", "unknown (class)", "unknown"]


def test_temperature_is_recovered_and_bounded_without_errors():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(logits * 2.5, classes, 4000) == pytest.approx(2.5, rel=0.07)
    perfect = np.tile([4.0, 0], (9, 1))
    assert softmax(perfect[0] / fit_temperature(perfect, np.zeros(9, int), 9))[0] < 0.97


def test_temperature_preserves_margin_of_untrained_network():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 0.02, (300, 2))
    logits /= fit_temperature(logits, rng.integers(2, size=300), 300)
    assert np.median(np.ptp(logits, axis=1)) == pytest.approx(0.4)


@pytest.mark.parametrize("arch", ["hcmcnet", "ddcp-paper"])
def test_other_networks_train_convert_and_explain(leaves, arch):
    run = train_model(leaves, Options(Network(arch), epochs=2))
    classifier = Classifier(convert_run(run)["model"])
    assert describe_delegation(classifier.engine.acquire_session().interpreter)["partitions"] == 1
    assert classifier.explain(make_leaf_image()).heatmap.shape == (224, 224)


def test_hcmcnet_paper_converts_without_heat_maps(tmp_path):
    network = Network("hcmcnet-paper")
    network = replace(network, shape=replace(network.shape, input_size=67, width=8))
    run = train_model(draw_dataset(tmp_path / "few", 4), Options(network, epochs=1))
    classifier = Classifier(convert_run(run)["model"])
    assert describe_delegation(classifier.engine.acquire_session().interpreter)["partitions"] == 1
    with pytest.raises(ModelError, match="no heat maps"):
        classifier.explain(make_leaf_image())


def test_baseline_converts_to_float32(tmp_path):
    options = Options(Network("mobilenetv3-small"), epochs=2)
    result = convert_run(train_model(draw_dataset(tmp_path / "few", 6), options), "float32")
    assert result["validation"]["agreement"] == 1
    classifier = Classifier(result["model"])
    assert (
        classifier.engine.size == (224, 224)
        and len(classifier.predict(make_leaf_image()).scores) == 3
    )


def test_mediapipe_matches_sdk_labels(trained, tmp_path):
    try:
        import mediapipe
        from mediapipe.tasks.python import BaseOptions, vision
    except ImportError, OSError:
        skip_missing_tool("mediapipe, libegl1 and libgles2")
    shutil.copy(trained.directory / "model.tflite", tmp_path / "copy.tflite")
    options = vision.ImageClassifierOptions(BaseOptions(model_asset_path="copy.tflite"))
    classifier = Classifier("copy.tflite")
    with vision.ImageClassifier.create_from_options(options) as external:
        for image in (*IMAGES, np.zeros_like(IMAGES[0])):
            result = external.classify(mediapipe.Image(mediapipe.ImageFormat.SRGB, image))
            (head,) = result.classifications
            scores = {item.category_name: item.score for item in head.categories}
            assert scores.keys() == {*classifier.labels, "unknown"}
            assert head.categories[0].category_name == (
                classifier.predict(image).label or "unknown"
            )


@pytest.mark.parametrize("stored", [FORMAT_1_DIRECTORY, FORMAT_1_DIRECTORY.with_name("format-2")])
def test_stored_run_converts(stored, tmp_path):
    classifier = Classifier(stored / "model.tflite")
    run = Run.open_finished(shutil.copytree(stored / "run", tmp_path / "run"))
    with pytest.raises(SoyedgeError, match="new (folder|directory)"):
        convert_run(run)
    reconverted = Classifier(convert_run(run, data=draw_dataset(tmp_path / "moved", 100))["model"])
    assert (
        max(
            compute_max_score_error(reconverted.predict(image), classifier.predict(image))
            for image in IMAGES
        )
        < 0.05
    )


def test_stored_graded_run_converts_with_its_heads(tmp_path):
    run = Run.open_finished(shutil.copytree(FORMAT_3_DIRECTORY / "run", tmp_path / "run"))
    result = convert_run(run, data=draw_graded_dataset(tmp_path / "moved"))
    image, _ = draw_graded_leaf(("rings", "specks"), 1000)
    actual, expected = (
        Classifier(path).predict(image)
        for path in (result["model"], FORMAT_3_DIRECTORY / "model.tflite")
    )
    assert sorted(actual.diseases) == ["rings", "specks"]
    assert actual.severity == pytest.approx(expected.severity, abs=0.2)


def test_severity_calibration_undoes_shrinkage_towards_the_mean(tmp_path):
    run, root = Run.open(FORMAT_3_DIRECTORY / "run"), draw_graded_dataset(tmp_path / "moved")
    engine = Classifier(FORMAT_3_DIRECTORY / "model.tflite").engine
    shrunk = engine.file.load_array("severity_weights") * 0.8 / run.severity_unit
    weights = calibrate_severity_head(shrunk, engine, run, root)
    records = [record for record in run.load_images("train") if record.severity is not None]
    features = [engine.run(load_image(root / r.path, engine.size), "features") for r in records]
    predicted = np.array([row["features"] for row in features]) @ weights[:-1] + weights[-1]
    actual = np.array([record.severity for record in records])
    assert (predicted.mean(), predicted.std()) == pytest.approx((actual.mean(), actual.std()), 0.02)


def test_newer_format_version_raises(tmp_path):
    record = json.loads((FORMAT_1_DIRECTORY / "run/run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": 4}))
    with pytest.raises(SoyedgeError, match="upgrade"):
        Run.open(tmp_path)
    file = ModelFile((FORMAT_1_DIRECTORY / "model.tflite").read_bytes(), "old")
    newer = package_model(
        file.data[: file.metadata.network_bytes], replace(file.metadata, format_version=4), {}
    )
    with pytest.raises(ModelError, match="upgrade"):
        ModelFile(newer, "new")


@pytest.mark.parametrize("peak", [0.0, 6.0])
def test_detection_threshold_shrinks_to_prior_with_few_leaves(peak):
    few, many = (estimate_threshold([peak] * count, [peak] * 60) for count in (6, 100))
    assert 2 < few < 3.7 and abs(many - peak) < 0.7
