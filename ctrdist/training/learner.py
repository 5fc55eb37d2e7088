"""One training step, the same on any number of workers."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from ctrdist.config import Config
from ctrdist.data.batches import Batch
from ctrdist.data.preparation import Store
from ctrdist.embeddings.embedder import Lookup, to_device
from ctrdist.embeddings.layout import RowLayout
from ctrdist.embeddings.tables import Tables
from ctrdist.hashing import salt
from ctrdist.layers import BatchNorm, BatchState, Embedded
from ctrdist.models import Network, choose_tower
from ctrdist.scoring.scorer import Scorer
from ctrdist.tasks import make_task
from ctrdist.training.averaging import WeightAverage
from ctrdist.training.optimizer import DenseOptimizer
from ctrdist.training.sampling import Sampler
from ctrdist.workers import Workers

_BATCHES_FOR_STATISTICS = 16


@dataclass(frozen=True)
class StepInput:
    batch: Batch
    lookup: Lookup
    labels: Tensor
    weights: Tensor | None
    row_keys: Tensor
    seed: int


class Learner:
    """A network, its tables and their optimisers. `config` must have no `auto` left."""

    def __init__(
        self, config: Config, store: Store, steps_per_epoch: int, workers: Workers, cached: float | None = None
    ) -> None:
        assert config.tables.l2 is not None
        schema, train = store.schema, store.manifest.sets["train"]
        self._mean_weight = train.weight / train.rows
        # Dropping negatives raises the odds by a known factor. The loss adds it, so the network learns the true odds.
        self._sampling_shift = -math.log(config.data.keep_negatives)
        self._config, self._workers = config.train, workers
        self._decay_per_step = config.tables.decay / steps_per_epoch
        tower, options = choose_tower(config.model)
        self.task = make_task(config.task, schema, config.train.negatives, workers.device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.train.seed)
            self.network = Network(tower, options, schema, self.task.outputs).to(workers.device)
        bias = self.task.initial_bias(train.positive_shares) - self._sampling_shift
        self.network.bias.detach().copy_(torch.as_tensor(bias))
        self._state = BatchState(shared=workers.size > 1)
        self._state.attach(self.network)
        layout = RowLayout(schema, self.network.row_shape)
        self.tables = Tables(layout, config.tables, config.train.seed, workers, cached)
        self.scorer = Scorer(self.network, self.tables, self.task, store.encoder())
        self._sampler = Sampler(self.network, self.scorer.pairer, config.train, self.task.labels)

        self._weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        dense, name = [*self._weights, self.tables.dense], config.train.optimizer
        self._optimizer = DenseOptimizer(name, self._weights, config.train.l2)
        self._tables_optimizer = DenseOptimizer(name, dense[-1:] * bool(self.tables.dense_rows), config.tables.l2)
        self._boost, self._waited = config.tables.dense_boost or 1.0, 0.0
        self.wishes = (False, False)
        """Two flags, each of which a step sets on all workers if it was set on any."""
        # Workers sum their dense gradients in one buffer, by one exchange. The wishes ride at its end.
        exchanged = dense if self._state.shared else dense[-1:]
        self._exchanged = torch.zeros(sum(weight.numel() for weight in exchanged) + 2, device=workers.device)
        *parts, self._votes = self._exchanged.split([*(weight.numel() for weight in exchanged), 2])
        *self._summed, self._tables_gradient = (part.view_as(w) for part, w in zip(parts, exchanged, strict=True))
        self._average = WeightAverage(dense, config.train.average_steps)
        norms = [module for module in self.network.modules() if isinstance(module, BatchNorm)]
        self._statistics = [buffer for norm in norms for buffer in norm.buffers()]
        self._recent: deque[StepInput] = deque(maxlen=_BATCHES_FOR_STATISTICS if norms else 0)
        self._full_batch_loss: Callable[[Embedded, Tensor, Tensor | None], Tensor] = self._loss_sum
        if config.train.compile:
            mode = "reduce-overhead" if config.train.cuda_graphs else None
            self._full_batch_loss = torch.compile(self._loss_sum, dynamic=False, mode=mode)

    def prepare(self, batch: Batch, step: int) -> StepInput:
        """The work for a step that needs no weights, and so can run ahead."""
        drawn = self._sampler.draw(batch, step)
        labels, row_keys = (to_device(each, self._workers.device) for each in (drawn.labels, drawn.keys))
        weights = None
        if drawn.weights is not None:  # scaled to a mean of 1, so that rates and penalties keep their meaning
            weights = to_device(drawn.weights / self._mean_weight, self._workers.device)
        seed = int(salt("torch", self._config.seed, step, batch.span.start))
        return StepInput(batch, self.scorer.embedder.plan(drawn.rows), labels, weights, row_keys, seed)

    def step(self, given: StepInput, rate_factor: float, upcoming: StepInput | None = None) -> Tensor:
        """Updates every weight by the global batch's mean loss, and returns this worker's part of the summed loss."""
        batch, state = given.batch, self._state
        if self._config.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        self._enter(given)
        self.remember([given])
        self.tables.begin_step(rate_factor)
        embedded = self.scorer.embedder(given.lookup, rounded=self._config.precision == "bfloat16")
        if upcoming:
            self.tables.announce(upcoming.lookup)
        # Compiling again for an epoch's short last batch would cost more than it saves.
        loss_sum = self._full_batch_loss if batch.size == self._config.batch_size else self._loss_sum
        loss = loss_sum(embedded, given.labels, given.weights)
        if state.filler:
            loss = loss * 0.0
        (loss / batch.size).backward()  # given a gradient, torch would import SymPy, which takes half a second
        self.tables.absorb_gradient(self._tables_gradient)
        gradients, exchange = [_take_gradient(weight) for weight in self._weights], None
        if state.shared:
            torch._foreach_copy_(self._summed, gradients)
            self._votes.copy_(torch.tensor(self.wishes))
            gradients, exchange = self._summed, dist.all_reduce(self._exchanged, async_op=True)
        self.tables.update_sparse(self._decay_per_step)
        if exchange:
            since = time.perf_counter()
            exchange.wait()
            self.wishes = tuple(map(bool, self._votes.tolist()))  # type: ignore[assignment]
            self._waited += time.perf_counter() - since
        rate = rate_factor * self._config.learning_rate
        self._optimizer.step(gradients, rate)
        if self.tables.dense_rows:
            self._tables_optimizer.step([self._tables_gradient], rate * self._boost)
        self._average.update()
        return loss.detach().clone()  # the next replay of a CUDA graph writes over its outputs

    def waits(self) -> float:
        """The seconds spent so far in exchanges with other workers."""
        return self._waited + self.tables.waited

    @property
    def steps_remembered(self) -> int:
        """How many of the latest steps `settled` may need. As many as half can be last batches of one row."""
        return 2 * (self._recent.maxlen or 0)

    def remember(self, inputs: Iterable[StepInput]) -> None:
        self._recent.extend(given for given in inputs if given.batch.size > 1)

    def dense_state(self) -> dict[str, Tensor]:
        """All that every worker holds a copy of, by name. These are the live tensors."""
        state = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        state |= {"tables": self.tables.dense.detach()} | {f"average/{k}": t for k, t in self._average.state.items()}
        for number, kept in enumerate(self._optimizer.state + self._tables_optimizer.state):
            state |= {f"optimizer/{number}/{name}": tensor for name, tensor in kept.items()}
        return state

    def load_dense_state(self, saved: dict[str, Tensor]) -> None:
        """Raises a KeyError that names any tensor which is missing, unknown or of another shape."""
        live = self.dense_state()
        for name in live.keys() | saved.keys():
            if live[name].shape != saved[name].shape:
                raise KeyError(name)
            live[name].copy_(saved[name])

    def start_from(self, saved: dict[str, Tensor]) -> None:
        """Takes any part of a dense state. The average starts at those weights."""
        live = self.dense_state()
        for name, tensor in saved.items():
            live[name].copy_(tensor)
        self._average.restart()

    @contextmanager
    def settled(self) -> Iterator[None]:
        """The model as it is validated and saved: averaged weights, with batch norm's statistics measured for them.

        Running statistics would be wrong twice over. They belong to the noisier live weights, and they start at a
        variance of 1, which takes hundreds of steps to fade beside that of small embeddings.
        """
        running, usual, rows = [buffer.clone() for buffer in self._statistics], self._state.momentum, 0
        with self._average.in_place():
            for given in self._recent:
                rows += given.batch.size
                self._enter(given)
                self._state.momentum = given.batch.size / rows
                with torch.no_grad():
                    self.network(self.scorer.embedder(given.lookup))
            self._state.momentum = usual
            yield
        for buffer, kept in zip(self._statistics, running, strict=True):
            buffer.copy_(kept)

    def _enter(self, given: StepInput) -> None:
        # For a user's tower that draws from torch's generator.
        torch.manual_seed(given.seed) if given.labels.is_cuda else torch.default_generator.manual_seed(given.seed)
        state = self._state
        state.filler, state.single_row = not given.batch.span, given.batch.size == 1
        state.row_keys, state.masks_drawn = given.row_keys, 0
        if not self.network.training:
            self.network.train()

    def _loss_sum(self, embedded: Embedded, labels: Tensor, weights: Tensor | None) -> Tensor:
        with torch.autocast(self._workers.device.type, torch.bfloat16, enabled=self._config.precision == "bfloat16"):
            members = self.network.members(embedded)
        if self._sampling_shift:
            members = members + self._sampling_shift
        if self.network.tower.staged:
            *earlier, last = (self.task.loss_sum(member, labels, weights) for member in members)
            return last + sum(loss - loss.detach() for loss in earlier)  # they train, but only the output's is reported
        outputs = members.mean(0) if len(members) > 1 else members.squeeze(0)
        loss = self.task.loss_sum(outputs, labels, weights)
        if len(members) > 1:
            loss = loss + sum(self.task.divergence_sum(member, outputs.detach(), weights) for member in members)
        return loss


def _take_gradient(weight: Tensor) -> Tensor:
    """An unused weight's is zero, so that its penalty and momentum go on alike on every worker."""
    gradient, weight.grad = weight.grad, None
    return torch.zeros_like(weight) if gradient is None else gradient
