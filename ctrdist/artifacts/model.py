"""The saved model: safetensors files, and a JSON manifest with a format version and checksums.

Table rows are saved in the order of `RowLayout`, cut into shards of a fixed size, so the files do not depend on the
worker count or on which tables were dense.
"""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import safe_open
from torch import Tensor

from ctrdist.config import Config, ModelChoice
from ctrdist.data.encoding.encoder import encoder_files
from ctrdist.embeddings.frozen import FrozenTables
from ctrdist.embeddings.layout import RowLayout
from ctrdist.embeddings.tables import Tables
from ctrdist.errors import RunError
from ctrdist.files import checksum, fresh_folder, read_json, write_json
from ctrdist.models import Network, choose_tower
from ctrdist.schema import Schema
from ctrdist.workers import Workers

MODEL_FORMAT = 1
SHARD_BYTES = 32 * 2**20
_MANIFEST, _NETWORK = "manifest.json", "network.safetensors"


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
    sha256: dict[str, str]


def _shard_name(number: int) -> str:
    return f"rows-{number:05}.safetensors"


def require_format(path: Path, newest: int) -> dict:
    """Reads a versioned JSON file, refusing one that a later release wrote."""
    try:
        content = read_json(path)
        if content["format"] <= newest:
            return dict(content)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is missing or damaged ({error})") from None
    raise RunError(f"{path} has format {content['format']}, and this ctrdist reads up to {newest}; upgrade ctrdist")


def _write(path: Path, tensors: dict[str, Tensor]) -> str:
    content = safetensors.torch.save(tensors)
    path.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class ModelWriter:
    """Saves a model that is being trained. Every worker calls `save`, and writes some of the shards."""

    folder: Path
    config: Config
    schema: Schema
    encoder_folder: Path
    workers: Workers

    def save(self, network: Network, tables: Tables) -> None:
        scratch, previous = (self.folder.with_suffix(suffix) for suffix in (".partial", ".previous"))
        if self.workers.leads:
            fresh_folder(scratch)
        self.workers.from_leader(None)
        shards = tables.shards(max(SHARD_BYTES // tables.layout.bytes(1), 1))
        mine = {_shard_name(number): _write(scratch / _shard_name(number), {"rows": rows}) for number, rows in shards}
        written = dict(sorted(item for part in self.workers.gather(mine) for item in part.items()))
        if self.workers.leads:
            weights = {name: value.to("cpu", copy=True).contiguous() for name, value in network.state_dict().items()}
            others = {_NETWORK: _write(scratch / _NETWORK, weights)}
            for name in encoder_files(self.schema):
                others[name] = checksum(shutil.copyfile(self.encoder_folder / name, scratch / name))
            manifest = Manifest(
                format=MODEL_FORMAT,
                model=self.config.model,
                task=str(self.config.task),
                negatives=self.config.train.negatives or 0,
                outputs=len(network.bias),
                encoded=self.schema,
                first_rows={name: rows.start for name, rows in tables.layout.tables.items()},
                shards=len(written),
                sha256=others | written,
            )
            write_json(scratch / _MANIFEST, manifest.model_dump(mode="json"))
            if self.folder.exists():
                shutil.rmtree(previous, ignore_errors=True)
                self.folder.rename(previous)
            scratch.rename(self.folder)
            shutil.rmtree(previous, ignore_errors=True)
        self.workers.from_leader(None)


def load_model(folder: Path, device: torch.device, *, verify: bool = True) -> tuple[Network, FrozenTables, Manifest]:
    """The network on `device`, and the tables memory-mapped."""
    try:
        manifest = Manifest.model_validate(require_format(folder / _MANIFEST, MODEL_FORMAT))
    except ValidationError as error:
        raise RunError(f"{folder / _MANIFEST} is damaged ({error.errors()[0]['msg']})") from None
    shard_names = [_shard_name(number) for number in range(manifest.shards)]
    for name in (_NETWORK, *encoder_files(manifest.encoded), *shard_names) if verify else ():
        if not (folder / name).is_file() or checksum(folder / name) != manifest.sha256.get(name):
            raise RunError(f"{folder / name} is missing or does not match its checksum; copy it again, or retrain")
    with torch.random.fork_rng(devices=[]):  # building draws starting weights, from the caller's generator
        network = Network(*choose_tower(manifest.model), manifest.encoded, manifest.outputs)
    shards = []
    for name in shard_names:
        with safe_open(folder / name, "pt") as file:
            shards.append(file.get_tensor("rows"))
    layout = RowLayout(manifest.encoded, network.row_shape)
    mismatch = RunError(f"{folder}: the saved weights do not fit the model that {_MANIFEST} describes")
    if manifest.first_rows != {name: rows.start for name, rows in layout.tables.items()}:
        raise mismatch
    if (sum(map(len, shards)), shards[0].shape[1]) != (layout.rows, layout.shape.width):
        raise mismatch
    try:
        network.load_state_dict(safetensors.torch.load_file(folder / _NETWORK))
    except RuntimeError:
        raise mismatch from None
    return network.to(device).eval(), FrozenTables(layout, shards, device), manifest
