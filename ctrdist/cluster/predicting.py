"""Scoring files with the model on Ray actors. The driver reads, encodes and writes, so only it needs the files."""

import secrets
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch

from ctrdist.cluster import joining
from ctrdist.cluster.desk import Desk, through
from ctrdist.cluster.driver import Call
from ctrdist.cluster.environment import restore_home
from ctrdist.config import ClusterConfig, Reading
from ctrdist.data.preparation.copying import copy_files
from ctrdist.data.reading.chunk import Chunk
from ctrdist.data.reading.files import find_inputs
from ctrdist.data.rows import Rows
from ctrdist.errors import ClusterError
from ctrdist.files import MANIFEST, checksum
from ctrdist.progress import silent
from ctrdist.scoring.predictor import Encoded, Predictor
from ctrdist.scoring.scorer import Scorer

_CHUNKS_EACH = 2
_SECONDS_TO_START = 300


class _Worker:
    def __init__(self, folder: Path, manifest: str, scratch: str, cluster: ClusterConfig, desk: Any) -> None:
        restore_home()
        torch.set_num_threads(cluster.cpus_per_worker or 1)
        self._folder, self._copy, self._cluster, self._desk = folder, None, cluster, desk
        if not ((folder / MANIFEST).exists() and checksum(folder / MANIFEST) == manifest):
            self._copy = Path(tempfile.gettempdir(), scratch, "model")

    def ready(self) -> None:
        pass

    @cached_property
    def _scorer(self) -> Scorer:
        if self._copy:
            self._copy.parent.mkdir(0o700, exist_ok=True)
            copy_files(self._folder, self._copy, partial(through, self._desk), silent, "the model")
        return Scorer.load(self._copy or self._folder, torch.device(self._cluster.device or "cpu"))

    def scores(self, rows: Rows) -> np.ndarray:
        own = Rows.from_arrays(
            {name: np.array(array) for name, array in rows.to_arrays().items()}
        )  # Ray's are read-only
        return self._scorer.task.scores(self._scorer.outputs(own))

    def clear(self) -> None:
        if self._copy:
            shutil.rmtree(self._copy.parent, ignore_errors=True)


def _on_workers(workers: list[Any], encoded: Encoded) -> Iterator[tuple[Chunk, np.ndarray]]:
    sent: deque[tuple[Chunk, Any]] = deque()
    for (chunk, rows), worker in zip(encoded, cycle(workers), strict=False):
        sent.append((chunk, worker.scores.remote(rows)))
        if len(sent) > _CHUNKS_EACH * len(workers):
            yield sent[0][0], ray.get(sent.popleft()[1])
    yield from ((chunk, ray.get(scores)) for chunk, scores in sent)


def predict(call: Call) -> dict[str, Any]:
    request, cluster = call.request, ClusterConfig.model_validate(call.request["cluster"])
    folder, on_gpu = Path(request["model"]), cluster.device == "cuda"
    joining.join_or_start(cluster.address, call, cluster.workers, on_gpu=on_gpu)
    desk = ray.remote(Desk).options(max_concurrency=cluster.workers, **joining.on_node()).remote()
    needs = {"num_cpus": cluster.cpus_per_worker if cluster.address else 1, "num_gpus": int(on_gpu)}
    # Scoring changes nothing, so a lost worker's chunks can simply be sent again.
    kind = ray.remote(_Worker).options(**needs, max_restarts=cluster.restarts, max_task_retries=cluster.restarts)
    given = folder, checksum(folder / MANIFEST), f"ctrdist-{secrets.token_hex(8)}", cluster, desk
    workers = [kind.remote(*given) for _ in range(cluster.workers)]
    predictor, reading = Predictor(folder, torch.device("cpu")), Reading.model_validate(request["reading"])
    try:
        ray.get([worker.ready.remote() for worker in workers], timeout=_SECONDS_TO_START)
        inputs, output = find_inputs(request["inputs"]), Path(request["output"])
        return predictor.to_file(inputs, reading, request["keep"], output, call.tell, partial(_on_workers, workers))
    except ray.exceptions.GetTimeoutError:
        raise ClusterError(f"the workers did not start in {_SECONDS_TO_START} s; the cluster may be busy") from None
    except ray.exceptions.RayError as error:
        raise ClusterError(f"a worker failed: {str(error).strip().splitlines()[-1]}") from None
    finally:
        ray.wait([worker.clear.remote() for worker in workers], num_returns=len(workers), timeout=30)
