"""The stages of a preparation, and the cache around them."""

import shutil
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from ctrdist.config import DataConfig
from ctrdist.data.encoding.encoder import Lineage
from ctrdist.data.encoding.parser import Passed
from ctrdist.data.encoding.sides import read_side
from ctrdist.data.preparation import review
from ctrdist.data.preparation.dataset import Dataset
from ctrdist.data.preparation.fitting import fit_encoder
from ctrdist.data.preparation.gathering import gather_log
from ctrdist.data.preparation.inheritance import Parent
from ctrdist.data.preparation.manifest import SPLITS_FILE, STORE_FORMAT, Manifest, Store
from ctrdist.data.preparation.scanning import scan
from ctrdist.data.preparation.splitting import cut_times, split_rows
from ctrdist.data.preparation.spreading import Elsewhere, scan_elsewhere
from ctrdist.data.preparation.workshop import Workshop
from ctrdist.data.preparation.writing import write_sets
from ctrdist.data.store import RowSet
from ctrdist.errors import CtrdistError, DataError, ReadError
from ctrdist.files import MANIFEST, digest, fresh_folder, write_json
from ctrdist.progress import Note, Progress, silent


def prepare(config: DataConfig, progress: Progress = silent, parent: Parent | None = None) -> Store:
    """The store of a config's data, built unless it is in the cache."""
    store = Store(build(config, progress, parent))
    for warning in store.manifest.warnings:
        progress(Note(warning))
    return store


def cached(cache: Path, name: str | None) -> Store | None:
    """A store by its folder's name, if it is still there, and of this release's format."""
    found = name and name.startswith(f"v{STORE_FORMAT}-") and (cache / name / MANIFEST).exists()
    return Store(cache / str(name)) if found else None


def is_prepared(config: DataConfig, parent: Parent | None, *, missing_ok: bool = False) -> bool:
    """With `missing_ok`, files that are not there are no error."""
    try:
        dataset = Dataset(config, parent)
    except DataError:
        if missing_ok:
            return False
        raise
    return (_folder(dataset, dataset.contents()) / MANIFEST).exists()


def _folder(dataset: Dataset, contents: list[dict[str, str]]) -> Path:
    name, parent = dataset.fingerprint(contents), dataset.parent
    return (
        dataset.config.cache
        / f"v{STORE_FORMAT}-{digest([name, parent.digest, parent.expire_after]) if parent else name}"
    )


def build(config: DataConfig, progress: Progress, parent: Parent | None, elsewhere: Elsewhere | None = None) -> Path:
    dataset = Dataset(config, parent)
    cut_times(config)
    dataset.check_heads()
    contents = dataset.contents()
    if parent:
        parent.refuse_lost_actions(contents)
    folder = _folder(dataset, contents)
    if not (folder / MANIFEST).exists():
        config.cache.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress(Note("Waiting for another process that is preparing the same data."))
            lock.acquire()
        try:
            if not (folder / MANIFEST).exists():
                _build(dataset, contents, folder, progress, elsewhere)
        finally:
            lock.release()
    return folder


def _build(
    dataset: Dataset, contents: list[dict[str, str]], folder: Path, progress: Progress, elsewhere: Elsewhere | None
) -> None:
    shop = Workshop(folder.with_suffix(".partial"), dataset.config.memory_limit, progress)
    try:
        manifest = _run_stages(dataset, contents, shop, elsewhere)
    except CtrdistError as error:
        # Mending the input or the config changes the fingerprint, so nothing here would be used again.
        if not isinstance(error, ReadError):
            shutil.rmtree(shop.folder, ignore_errors=True)
        raise
    if shop.reused:
        progress(Note(f"Reused {shop.reused:,} pieces that an interrupted preparation had finished."))
    shutil.rmtree(shop.scratch)
    write_json(shop.folder / MANIFEST, manifest.model_dump(mode="json"))
    shutil.rmtree(folder, ignore_errors=True)
    shop.folder.rename(folder)


def _run_stages(
    dataset: Dataset, contents: list[dict[str, str]], shop: Workshop, elsewhere: Elsewhere | None
) -> Manifest:
    source, sides = dataset.source, {}
    for name, join in dataset.joins.items():
        fresh_folder(spools := shop.spool_path())
        sides[name] = read_side(source, name, join, dataset.side_inputs[name], spools)
    pieces = {
        role: scan_elsewhere(role, inputs, dataset.parser(role, sides), shop, elsewhere, dataset.config.cache)
        if elsewhere
        else scan(role, inputs, dataset.parser(role, sides), shop)
        for role, inputs in dataset.inputs.items()
        if inputs
    }
    if Dataset(dataset.config).contents() != contents:
        raise DataError("an input file changed while it was being read; run again once it is complete")
    pa.default_memory_pool().release_unused()
    passed = Passed()
    for each in pieces.values():
        passed = passed.then(each.passed, source.label, same_file=False)
    if not len(pieces["train"]):
        raise review.no_rows(dataset, passed)
    assigned = split_rows(dataset.config, pieces["train"], shop.folder / SPLITS_FILE, shop)
    review.refuse_no_training_rows(dataset, assigned)
    encoder = fit_encoder(source, sides, pieces["train"], assigned, shop, dataset.parent)
    if source.user:
        review.refuse_too_many_categories(encoder)
        encoder.log = gather_log(encoder, pieces, assigned, dataset.word_vectors, shop)
    sets = write_sets(encoder, pieces, assigned, shop)
    earlier = dataset.parent.encoder.lineage.rows if dataset.parent else 0
    rows = sets["train"].rows + (0 if source.user else earlier)  # with a log, the earlier rows are among these
    files = [entry["content"] for entry in contents if entry["role"] == "train" and source.user]
    encoder.lineage = Lineage(rows=rows, earlier_rows=earlier, files=files)
    encoder.save(shop.folder)
    review.refuse_useless(dataset, sets)
    return Manifest(
        format=STORE_FORMAT,
        fingerprint=dataset.fingerprint(contents),
        files=contents,
        encoded=encoder.schema,
        sets=sets,
        rows=review.count_rows(sum(map(len, pieces.values())), passed, sets),
        warnings=review.find_warnings(encoder, RowSet(shop.folder, sets["train"].parts), passed),
    )
