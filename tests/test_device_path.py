"""What a GPU runs, without one: on the CPU, and on torch's meta device, which has no values to wait for."""

from itertools import islice
from unittest import mock

import pytest
import torch
from ratings_support import ratings_job
from scenarios import OTHER_CASES, PLAIN_CASES, RATING_CASES, endless, resolved, weights
from support import job_for
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ctrdist
from ctrdist.data.batches import Shuffler
from ctrdist.errors import ConfigError
from ctrdist.training.learner import Learner
from ctrdist.workers import Workers

CASES = OTHER_CASES | RATING_CASES | {name: case for name, case in PLAIN_CASES.items() if name.startswith("default")}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    clicks, ratings = job_for(tmp_path_factory.mktemp("clicks"), 53), ratings_job(tmp_path_factory.mktemp("ratings"))
    return {name: ratings if name in RATING_CASES else clicks for name in CASES}


def started(job, case, device):
    config, store = resolved(job, case | {"train.precision": "float32"})
    shuffler = Shuffler(store.rows("train"), config.train.batch_size, 0)
    learner = Learner(config, store, shuffler.steps_per_epoch, Workers(device=torch.device(device)))
    return learner, (learner.prepare(batch, step) for step, batch in enumerate(islice(endless(shuffler), 3)))


@pytest.mark.parametrize("name", CASES)
def test_the_device_path_learns_what_the_kernels_do(name, jobs):
    def learnt(*, as_on_device):
        learner, inputs = started(jobs[name], CASES[name], "cpu")
        learner.tables.takes_filler = as_on_device
        with mock.patch("torch.compiler.is_exporting", return_value=as_on_device):  # which turns every kernel off
            for given in inputs:
                learner.step(given, 1.0)
        return weights(learner, Workers())

    torch.testing.assert_close(learnt(as_on_device=True), learnt(as_on_device=False), rtol=1e-4, atol=1e-4)


class NothingFromTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        tensors = [each for each in tree_leaves([arguments, result]) if isinstance(each, torch.Tensor) and each.ndim]
        assert len({each.device for each in tensors}) <= 1, operator
        return result


@pytest.mark.parametrize("name", CASES)
def test_a_step_neither_reads_the_device_nor_copies_to_it(name, jobs):
    learner, inputs = started(jobs[name], CASES[name] | {"train.optimizer": "adam"}, "meta")
    given = next(inputs)
    with mock.patch("torch.autocast"), NothingFromTheHost():  # the meta device has no autocast
        assert learner.step(given, 1.0).is_meta


def test_cuda_graphs_are_refused_where_they_cannot_apply(job):
    with pytest.raises(ConfigError, match="one worker on a GPU"):
        ctrdist.train(job, {"train.cuda_graphs": True, "cluster.device": "cpu"})
    with pytest.raises(ConfigError, match="needs compile"):
        ctrdist.train(job, {"train.cuda_graphs": True, "train.compile": False})
