"""Times soyedge and a baseline in alternation, and prints the ratio of their medians."""

import os
from pathlib import Path

import cv2
import pytest

from soyedge import Classifier
from soyedge.benchmark.boards import Board
from soyedge.benchmark.timing import time_interleaved
from soyedge.inference.runtime import get_runtime

ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("SOYEDGE_PHOTOS", ROOT.parent / "shared/data"))
ALL_CORES = os.sched_getaffinity(0)


@pytest.fixture
def single_core():
    """Pin the process to one core, so that every library's thread pool gets the same CPU."""
    cv2.setNumThreads(1)
    os.sched_setaffinity(0, {min(ALL_CORES)})
    yield
    os.sched_setaffinity(0, ALL_CORES)
    cv2.setNumThreads(-1)


@pytest.fixture
def classifier():
    return Classifier(os.environ.get("SOYEDGE_MODEL", "bean-ddcp"))


@pytest.fixture(scope="session")
def peer_directory():
    return ROOT / "build/peers"


@pytest.fixture(scope="session")
def data_directory():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("SOYEDGE_PHOTOS is not a directory")
    return DATA_DIRECTORY


@pytest.fixture
def print_line(pytestconfig, capsys):
    """Print a line immediately, since a complete run takes minutes."""

    def write_line(line):
        with capsys.disabled():
            pytestconfig.pluginmanager.get_plugin("terminalreporter").write_line(line)

    return write_line


@pytest.fixture
def report_ratio(print_line):
    def write_line(title, candidate_ms, baseline_ms):
        ratio = baseline_ms / candidate_ms
        print_line(f"{title:<58}{candidate_ms:9.3f} ms{baseline_ms:10.3f} ms{ratio:8.3g}x")

    return write_line


@pytest.fixture
def compare(benchmark, report_ratio):
    def run_comparison(title, candidate, baseline, seconds=1.0):
        candidate_ms, baseline_ms = time_interleaved([candidate, baseline], seconds)
        benchmark.extra_info["ratio"] = baseline_ms / candidate_ms
        report_ratio(title, candidate_ms, baseline_ms)
        benchmark.pedantic(candidate, rounds=max(1, min(100, int(200 / candidate_ms))))

    return run_comparison


def pytest_report_collectionfinish():
    machine = Board().describe_identity()["name"]
    runtime = get_runtime()
    return f"soyedge, baseline and ratio, on {machine}, {runtime.name} {runtime.version}"
