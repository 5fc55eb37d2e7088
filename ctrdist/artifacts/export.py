"""Writing an export: a saved model that stands alone, with its tables as they were or in 8 bits."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctrdist.artifacts.bundle import shard_name
from ctrdist.artifacts.model import Manifest, model_files, read_manifest
from ctrdist.data.arrays import map_arrays, save_arrays
from ctrdist.embeddings.frozen import quantised
from ctrdist.errors import DamageError, RunError
from ctrdist.files import MANIFEST, checksum, fresh_folder, write_json


@contextmanager
def replacing_export(target: Path, *, force: bool) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `target` if the block succeeds."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        if not _holds_only_an_export(target):
            raise RunError(f"{target} exists and holds other files than an export's; choose another with -o")
        if not force:
            raise RunError(f"{target} holds an export; choose another with -o, or replace it with --force")
    scratch, old = (target.with_name(f".{target.name}.{os.getpid()}.{end}") for end in ("partial", "previous"))
    fresh_folder(scratch)
    try:
        yield scratch
        if target.exists():
            target.rename(old)
        scratch.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _holds_only_an_export(folder: Path) -> bool:
    try:
        manifest = read_manifest(folder)
    except DamageError:
        return False
    return manifest.export is not None and {path.name for path in folder.iterdir()} <= {
        MANIFEST,
        *model_files(manifest),
    }


def copy_model(source: Path, target: Path, bits: int) -> Manifest:
    """A copy keeps its source's checksums, so loading it shows whether it came out whole."""
    manifest = read_manifest(source)
    rewritten = set(map(shard_name, range(manifest.shards))) if bits == 8 else set()
    for name in model_files(manifest):
        if name in rewritten:
            save_arrays(target / name, quantised(map_arrays(source / name)["rows"]))
            manifest.sha256[name] = checksum(target / name)
        else:
            shutil.copyfile(source / name, target / name)
    write_manifest(target, manifest)
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, manifest.model_dump(mode="json"))
