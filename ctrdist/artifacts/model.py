"""The saved model.

Table rows are saved in the order of `RowLayout`, cut into shards of a fixed size, so the files do not depend on the
worker count or on which tables were dense.
"""

import shutil
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError

from ctrdist.artifacts.bundle import Bundle, rows_in_a_shard, shard_name
from ctrdist.artifacts.run import MODEL, RunFolder
from ctrdist.artifacts.storage import Home, Storage
from ctrdist.config import Config, ModelChoice
from ctrdist.data.arrays import map_arrays
from ctrdist.data.encoding.encoder import encoder_files
from ctrdist.embeddings.frozen import FrozenTables
from ctrdist.embeddings.layout import RowLayout
from ctrdist.embeddings.tables import Tables
from ctrdist.errors import DamageError, RunError, explained
from ctrdist.files import MANIFEST, checksum, require_checksums, versioned
from ctrdist.models import Network, choose_tower
from ctrdist.schema import MODEL_FORMAT, Schema
from ctrdist.workers import Workers

NETWORK, ONNX = "network.safetensors", "tower.onnx"


class Manifest(BaseModel):
    format: int
    model: ModelChoice
    task: str = "click"
    negatives: int = 0
    outputs: int
    encoded: Schema
    first_rows: dict[str, int]
    """Where each table starts among the saved rows."""
    shards: int
    validation: dict[str, Any] = {}
    """The step, epoch and metrics at which these weights were the best."""
    export: dict[str, Any] | None = None
    """Of an export: its run, its tables' bits, its calibration, and how its scores compared with the run's."""
    sha256: dict[str, str]


def _copy_files(source: Path, names: list[str], target: Path) -> dict[str, str]:
    return {name: checksum(shutil.copyfile(source / name, target / name)) for name in names}


@dataclass(frozen=True)
class BestModel:
    """A run's model, as the workers that train it see it. All of them make each call."""

    config: Config
    schema: Schema
    run: Storage
    home: Home
    encoder_folder: Path
    """On the command's machine."""
    workers: Workers

    def save(self, network: Network, tables: Tables, validation: dict[str, Any]) -> None:
        folder = RunFolder(self.config.output)

        def describe(checksums: dict[str, str]) -> dict[str, Any]:
            copied = self.home(_copy_files, self.encoder_folder, encoder_files(self.schema), folder.next_model)
            return Manifest(
                format=MODEL_FORMAT,
                model=self.config.model,
                task=str(self.config.task),
                negatives=self.config.train.negatives or 0,
                outputs=len(network.bias),
                encoded=self.schema,
                first_rows={name: rows.start for name, rows in tables.layout.tables.items()},
                shards=len(checksums) - 1,
                validation=validation,
                sha256=copied | checksums,
            ).model_dump(mode="json")

        shards = (
            (shard_name(number), {"rows": rows})
            for number, rows in tables.shards(rows_in_a_shard(tables.layout.bytes(1)))
        )
        files = chain(shards, [(NETWORK, network.state_dict())] * self.workers.leads)
        advice = ". What was saved before is kept; once that is mended, the same command goes on"
        with explained(RunError, f"cannot save the model in {folder.path}", advice):
            Bundle(self.run, folder.next_model.name, self.workers).write(files, describe)
            self.workers.on_leader(partial(self.home, folder.promote_model))

    def validation(self) -> dict[str, Any]:
        """That of the model which an earlier attempt saved, if there is a sound one."""
        try:
            manifest = Bundle(self.run, MODEL, self.workers).verified(MODEL_FORMAT, encoder_files(self.schema))
        except DamageError:
            return {}
        return dict(manifest.get("validation", {}))

    def restore(self, network: Network, tables: Tables) -> None:
        bundle = Bundle(self.run, MODEL, self.workers)
        network.load_state_dict(bundle.tensors(NETWORK))
        tables.load_shards(rows_in_a_shard(tables.layout.bytes(1)), lambda number: bundle.shard(number)["rows"])


def read_manifest(folder: Path) -> Manifest:
    try:
        return Manifest.model_validate(versioned((folder / MANIFEST).read_bytes, folder / MANIFEST, MODEL_FORMAT))
    except ValidationError as error:
        raise DamageError(f"{folder / MANIFEST} is damaged ({error.errors()[0]['msg']})") from None


def model_files(manifest: Manifest) -> list[str]:
    """All but the manifest."""
    onnx = [ONNX] * (ONNX in manifest.sha256)
    return [NETWORK, *encoder_files(manifest.encoded), *onnx, *map(shard_name, range(manifest.shards))]


def load_model(folder: Path, device: torch.device) -> tuple[Network, FrozenTables, Manifest]:
    """The network on `device`, and the tables memory-mapped."""
    manifest = read_manifest(folder)
    require_checksums(folder, model_files(manifest), manifest.sha256)
    with torch.random.fork_rng(devices=[]):  # building draws starting weights, from the caller's generator
        network = Network(*choose_tower(manifest.model), manifest.encoded, manifest.outputs)
    shards = [map_arrays(folder / shard_name(number)) for number in range(manifest.shards)]
    layout = RowLayout(manifest.encoded, network.row_shape)
    mismatch = RunError(f"{folder}: the saved weights do not fit the model that {MANIFEST} describes")
    if manifest.first_rows != {name: rows.start for name, rows in layout.tables.items()}:
        raise mismatch
    if (sum(len(shard["rows"]) for shard in shards), shards[0]["rows"].shape[1]) != (layout.rows, layout.shape.width):
        raise mismatch
    try:
        network.load_state_dict(safetensors.torch.load_file(folder / NETWORK))
    except RuntimeError:
        raise mismatch from None
    return network.to(device).eval(), FrozenTables(layout, shards, device), manifest
