import csv

import keras
import numpy as np
import pytest

from soyedge_trainer.networks.build import build_model
from soyedge_trainer.networks.weights import get_weights, load_weights, set_weights
from soyedge_trainer.options import Network, Options, Search
from soyedge_trainer.search.controller import choose_action
from soyedge_trainer.search.membranes import dissolve_membrane, divide_membrane
from soyedge_trainer.search.rounds import Round, evaluate_round, select_best_round, should_stop
from soyedge_trainer.train import resume_run, train_model
from soyedge_trainer.training.loop import Trainer

PIXELS = np.random.default_rng(0).uniform(0, 255, (8, 64, 64, 3)).astype(np.float32)


def build_ddcp(count, weights=None):
    keras.utils.set_random_seed(0)
    model = build_model(Network(membranes=count), 3)
    if weights:
        set_weights(model, weights)
    else:
        for _ in range(10):  # fits the batch norm statistics
            model(PIXELS, training=True)
    return model


def test_division_without_noise_changes_no_output():
    parent = build_ddcp(2)
    weights = get_weights(parent)
    child = build_ddcp(3, divide_membrane(weights, 2, 1, np.random.default_rng(0), noise=0))
    np.testing.assert_allclose(child(PIXELS), parent(PIXELS), atol=1e-5)
    assert all(np.array_equal(weights[key], value) for key, value in get_weights(parent).items())


def test_clones_diverge_in_training():
    def compute_clone_distance(model):
        one, other = np.split(get_weights(model)["sgefa_first/0"], 2, -1)
        return np.abs(one - other).mean()

    model = build_ddcp(
        2, divide_membrane(get_weights(build_ddcp(1)), 1, 0, np.random.default_rng(0))
    )
    before = compute_clone_distance(model)
    model.compile(keras.optimizers.Adam(4e-3), keras.losses.SparseCategoricalCrossentropy(True))
    for step in range(90):  # the labels change, so that the gradients do not vanish
        model.train_on_batch(PIXELS, (np.arange(8) + step // 15) % 3)
    assert compute_clone_distance(model) > 1.5 * before > 0


@pytest.mark.parametrize("useless", range(3))
def test_dissolution_removes_the_useless_membrane(useless):
    weights = get_weights(model := build_ddcp(3))
    np.split(weights["fusion_conv/0"], 3, 2)[useless][...] = 0
    set_weights(model, weights)
    expected = model(PIXELS).numpy()

    def compute_loss(candidate):
        set_weights(model, candidate)
        return np.square(model(PIXELS) - expected).sum()

    np.testing.assert_allclose(
        build_ddcp(2, dissolve_membrane(weights, 3, compute_loss))(PIXELS), expected, atol=1e-5
    )
    assert dissolve_membrane(weights, 1, compute_loss) is weights


@pytest.mark.parametrize(
    "accuracies, actions",
    [
        ((0, 0.3, 0.6, 0.75, 0.899), ("dissolve", "divide", "divide")),
        ((0.901, 0.95, 1), ("dissolve", "hold", "hold")),
    ],
)
def test_every_cell_of_the_rule_table(accuracies, actions):
    changes = ((-1, -0.4, -0.151), (-0.149, 0, 0.149, 0.15), (0.151, 0.4, 1))
    for accuracy in accuracies:
        for column, action in zip(changes, actions, strict=True):
            assert {choose_action(accuracy, change, Search()) for change in column} == {action}


def test_a_tie_holds_and_thresholds_are_configurable():
    assert choose_action(0.9, 0, Search()) == choose_action(0.7, -0.15, Search()) == "hold"
    assert choose_action(0.7, 0.7 - 0.85, Search()) == "hold"
    assert choose_action(0.95, 0, Search(high_accuracy=0.98)) == "divide"
    assert choose_action(0.95, -0.1, Search(change_threshold=0.05)) == "dissolve"


def simulate_search(accuracies):
    history = []
    for accuracy in accuracies:
        history.append(evaluate_round(history, accuracy, Search()))
    return history


def test_the_controller_reproduces_the_papers_history():
    history = simulate_search([0.7, 0.82, 0.88, 0.66, 0.87, 0.96, 0.97])
    assert [row.n for row in history] == [1, 2, 3, 4, 3, 4, 4]
    assert history[0].change == 0.7 and select_best_round(history, 888).n == 4


def test_the_search_stops_at_its_limits_and_keeps_one_membrane():
    assert simulate_search([0.95, 0.5])[-1].action == "hold"
    for accuracies in ([0.95] * 15, [0.5] * 10, [0.8, 0.5] * 5):
        assert should_stop(simulate_search(accuracies), Search())
        assert not should_stop(simulate_search(accuracies[:-1]), Search())


def test_the_smallest_n_within_one_standard_error_is_selected():
    history = [Round(n, accuracy, 0, "hold", n) for n, accuracy in ((1, 0.8), (2, 0.93), (3, 0.94))]
    assert (select_best_round(history, 100).n, select_best_round(history, 10_000).n) == (2, 3)


def test_a_search_resumes_and_saves_its_history(leaves, tmp_path, monkeypatch):
    fit, starts = Trainer.fit, []

    def abort_second_round(self, batches, checkpoint, first_epoch):
        starts.append((self.network.membranes, checkpoint.exists()))
        if len(starts) == 2:
            raise KeyboardInterrupt
        return fit(self, batches, checkpoint, first_epoch)

    monkeypatch.setattr(Trainer, "fit", abort_second_round)
    with pytest.raises(KeyboardInterrupt):
        train_model(leaves, Options(epochs=1, search=Search(round_epochs=1, max_epochs=2)))
    run = resume_run(leaves)
    assert starts[2:4] == [(1, True), (2, False)] and run.start == "scratch"
    rows = list(csv.DictReader((run.directory / "search.csv").read_text().splitlines()))
    assert list(rows[0]) == ["round", "accuracy", "change", "action", "n"]
    assert [(row["action"], row["n"]) for row in rows][0] == ("divide", "1") and len(rows) == 2
    assert (run.directory / "search.png").stat().st_size and not list(
        run.directory.glob("checkpoint*")
    )
    set_weights(build_model(run.network, 3), load_weights(run.weights))


def test_a_search_that_never_divides_logs_a_note(leaves, capsys):
    limits = Search(round_epochs=1, max_epochs=1, medium_accuracy=0.01, high_accuracy=0.02)
    assert train_model(leaves, Options(epochs=1, search=limits)).network.membranes == 1
    assert "No membrane divided" in capsys.readouterr().err
