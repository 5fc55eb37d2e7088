import os
import signal

import hypothesis
import pytest
from support import FEATURES, click_rows, job_for, write_csv

import ctrdist
from ctrdist.cluster.processes import spare_full_collections

spare_full_collections()
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with Ctrl-C ignored

if "PYTEST_XDIST_WORKER" in os.environ:  # torch's idle threads spin, and would starve the other test process
    os.environ["OMP_NUM_THREADS"] = "1"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that the two test processes end together."""
    slow = ["test_workers", "test_ray", "test_sweeps", "test_cluster", "test_models"]
    items.sort(key=lambda item: slow.index(item.path.stem) if item.path.stem in slow else len(slow))


@pytest.fixture
def job(tmp_path):
    """A small job on synthetic rows with every kind of feature."""
    return job_for(tmp_path)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished run, and the folder of its files. Tests must not change either."""
    folder = tmp_path_factory.mktemp("trained")
    write_csv(folder / "test.csv", click_rows(300, seed=2))
    overrides = {"data.test": "test.csv", "data.features": FEATURES, "model.batch_norm": True, "model.dropout": 0.1}
    return ctrdist.train(job_for(folder), overrides), folder
