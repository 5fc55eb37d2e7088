"""Preparation with the input files parsed by Ray tasks."""

from collections.abc import Callable, Iterator
from typing import Any

import ray

from ctrdist.cluster import joining
from ctrdist.cluster.driver import Call
from ctrdist.cluster.environment import restore_home
from ctrdist.config import Config
from ctrdist.data import preparation
from ctrdist.errors import CtrdistError, ReadError

_MOST_FILES_AT_ONCE = 64


@ray.remote(num_cpus=1, num_returns="streaming", _generator_backpressure_num_objects=4)
def _stream(work: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    restore_home()
    try:
        yield from work()
    except CtrdistError as error:
        yield error  # raised, it would come back wrapped in a traceback


class _Tasks:
    def __init__(self) -> None:
        self.at_once = min(max(int(ray.cluster_resources().get("CPU", 0)), 1), _MOST_FILES_AT_ONCE)

    def stream(self, work: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        try:
            for result in map(ray.get, _stream.options(scheduling_strategy="SPREAD").remote(work)):
                if isinstance(result, CtrdistError):
                    raise result
                yield result
        except ray.exceptions.RayError as error:
            raise ReadError(str(error)) from None


def prepare(call: Call) -> None:
    config = Config.model_validate(call.request)
    joining.join(config.cluster.address)
    preparation.build(config.data, call.tell, preparation.Parent.of(config), _Tasks())
