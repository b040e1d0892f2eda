import logging
import os
import shutil

import pytest
from hypothesis import settings

import facetell
from facetell.tasks.deepfake.demo import make_data
from facetell.tasks.keypoints import demo as keypoints_demo
from tests import toy

os.environ.setdefault("OMP_NUM_THREADS", "1")  # two test processes share the cores, and tiny networks need no more
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

TINY = {"epochs": 2, "batch_size": 4, "folds": 2, "cache_frames": 4, "frames": 4, "encoder": "test_resnet"}


def pytest_collection_modifyitems(items):
    """The longest files start first, so that the two processes end together."""
    items.sort(key=lambda item: item.path.name not in ("test_notebooks.py", "test_ranks.py"))


@pytest.fixture(autouse=True)
def _messages(caplog):
    caplog.set_level(logging.INFO, "facetell")


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """A few of the demo's clips, in DFDC's layout."""
    folder = tmp_path_factory.mktemp("clips")
    make_data(folder, train_scenes=4, test_scenes=4)
    return folder


@pytest.fixture(scope="session")
def trained(clips, tmp_path_factory):
    """A barely trained deepfake run. Tests that change it take `run`."""
    folder = tmp_path_factory.mktemp("trained") / "run"
    return facetell.train("deepfake", clips, folder, recipe="demo", settings=TINY).folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory):
    return toy.train(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def points_run(tmp_path_factory):
    """A keypoint run, with its `data` folder beside it."""
    folder = tmp_path_factory.mktemp("points")
    keypoints_demo.make_data(folder / "data", train_faces=60, test_faces=4)
    return facetell.train("keypoints", folder / "data", folder / "run", recipe="demo", folds=[0])
