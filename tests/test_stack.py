from unittest import mock

import pytest

import ctrdist
from ctrdist.errors import InstallError, RunError
from ctrdist.progress import Note
from ctrdist.stack import install_commands, sharding_problem

GOOD = {"torch": "2.13.0", "torchrec": "1.8.0", "fbgemm-gpu-cpu": "1.8.0", "tensordict": "0.16.2", "ray": "2.61.0"}
CUDA = {name.removesuffix("-cpu"): version for name, version in GOOD.items()}


def test_matching_builds_pass():
    assert sharding_problem(GOOD, driver=False) is None
    assert sharding_problem(CUDA, driver=True, on_gpu=True) is None
    assert (
        sharding_problem(GOOD | {"torch": "2.14.1", "torchrec": "1.9.2", "fbgemm-gpu-cpu": "1.9.0"}, driver=False)
        is None
    )


@pytest.mark.parametrize(
    ("versions", "driver", "problem"),
    [
        ({"torch": "2.13.0"}, False, "ray, torchrec, tensordict, fbgemm are not installed"),
        (GOOD | {"torch": "2.14.0"}, False, "torch 2.14.0, fbgemm-gpu-cpu 1.8.0, torchrec 1.8.0 were not built for"),
        (GOOD | {"torchrec": "1.9.0"}, False, "were not built for each other"),
        (GOOD | CUDA, True, "both installed"),
        (CUDA, False, "needs an NVIDIA driver"),
        (CUDA | {"torch": "2.13.0+cpu"}, True, "a CUDA build of torch"),
        (GOOD, True, "cannot train on GPUs"),
    ],
)
def test_a_mismatch_is_one_line(versions, driver, problem):
    found = sharding_problem(versions, driver=driver, on_gpu=driver)
    assert problem in found
    assert "\n" not in found


def test_the_fix_removes_the_wrong_build_and_pins_the_right_ones():
    remove, install, torchrec = install_commands(CUDA, cuda=False)
    assert remove.endswith("uninstall -y fbgemm-gpu fbgemm-gpu-cpu")
    assert all(pin in install for pin in ("'torch==2.13.*'", "'fbgemm-gpu-cpu==1.8.*'", "'ray[train,tune]==2.61.*'"))
    assert torchrec.endswith("install --no-deps 'torchrec==1.8.*'")
    (install,) = install_commands({"torch": "2.13.0"}, cuda=True)
    assert all(pin in install for pin in ("'fbgemm-gpu==1.8.*'", "'torchrec==1.8.*'"))


def test_without_sharding_the_demo_uses_one_worker_and_two_are_refused(job, tmp_path):
    events = []
    with mock.patch("ctrdist.stack.installed_versions", return_value={"torch": "2.13.0"}):
        metrics = ctrdist.demo(tmp_path / "demo", progress=events.append)
        with pytest.raises(InstallError, match=r"not installed\. Run: .* -m pip install .*torchrec==1\.8"):
            ctrdist.train(job, ["cluster.workers=2"])
    assert metrics["train"]["workers"] == 1
    assert metrics["test"]["auc"] > 0.65
    assert any(isinstance(event, Note) and event.text.startswith("Using one worker") for event in events)
    with pytest.raises(RunError, match="is not empty"):
        ctrdist.demo(tmp_path / "demo")
