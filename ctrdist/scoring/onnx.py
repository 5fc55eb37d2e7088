"""A model's tower as an ONNX graph, from looked-up vectors to scores."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrdist.data.rows import Rows
from ctrdist.errors import InstallError, RunError
from ctrdist.layers import Document, Embedded, Sequence
from ctrdist.scoring.scorer import Scorer


def require_onnx() -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise InstallError(f"an ONNX export needs more packages. Run: pip install {' '.join(missing)}")


def named_inputs(x: Embedded) -> dict[str, Tensor]:
    """Each has a row of the batch along its first axis. Those that hold nothing are left out."""
    named = {"vectors": x.vector_sets, "weights": x.weights, "products": x.products}
    for name, sequence in x.sequences.items():
        named |= {f"sequence/{name}": sequence.vectors, f"sequence_mask/{name}": sequence.mask}
    named |= {f"value/{name}": values for name, values in x.values.items()}
    for side, document in x.documents.items():
        named |= {f"words/{side}": document.words, f"words_mask/{side}": document.mask}
    return {name: tensor for name, tensor in named.items() if tensor.numel()}


class _Graph(nn.Module):
    def __init__(self, scorer: Scorer, example: Embedded) -> None:
        super().__init__()
        self.network, self._task, self._example = scorer.network, scorer.task, example
        self.names = list(named_inputs(example))

    def forward(self, *tensors: Tensor) -> Tensor:
        given, like = dict(zip(self.names, tensors, strict=True)), self._example

        def or_empty(name: str, example: Tensor) -> Tensor:
            return given[name] if name in given else example.new_zeros(tensors[0].shape[0], *example.shape[1:])

        x = replace(
            like,
            vector_sets=or_empty("vectors", like.vector_sets),
            weights=or_empty("weights", like.weights),
            products=given.get("products", like.products),
            sequences={n: Sequence(given[f"sequence/{n}"], given[f"sequence_mask/{n}"]) for n in like.sequences},
            values={name: given[f"value/{name}"] for name in like.values},
            documents={side: Document(given[f"words/{side}"], given[f"words_mask/{side}"]) for side in like.documents},
        )
        return self._task.predicted(self.network(x))


def tower_inputs(scorer: Scorer, rows: Rows) -> dict[str, np.ndarray]:
    """Documents are padded to their full length, which is the graph's."""
    return {name: tensor.cpu().numpy() for name, tensor in named_inputs(_embedded(scorer, rows)).items()}


def _embedded(scorer: Scorer, rows: Rows) -> Embedded:
    x, text = scorer.embedded(rows), scorer.network.fields.text

    def padded(document: Document) -> Document:
        assert text is not None
        lacking = text.max_length - document.mask.shape[1]
        words, mask = functional.pad(document.words, (0, 0, 0, lacking)), functional.pad(document.mask, (0, lacking))
        return Document(document.for_rows(words), document.for_rows(mask))

    return replace(x, documents={side: padded(document) for side, document in x.documents.items()})


def write_onnx(scorer: Scorer, example: Rows, path: Path) -> None:
    graph = _Graph(scorer, x := _embedded(scorer, example)).eval()
    inputs = tuple(tensor.contiguous() for tensor in named_inputs(x).values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                graph,
                inputs,
                input_names=graph.names,
                output_names=["scores"],
                dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in inputs),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(f"{type(scorer.network.tower).__name__} cannot be written as ONNX ({cause})") from None
    assert program is not None
    for node in program.model.graph.all_nodes():  # they would hold tracebacks, with this machine's paths
        node.metadata_props.clear()
    program.save(path, external_data=False)


def onnx_scorer(path: Path) -> Callable[[dict[str, np.ndarray]], np.ndarray]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]
