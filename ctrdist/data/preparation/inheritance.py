"""What a warm start's data takes over from the earlier model: its ids, its scalers and its users' histories."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ctrdist.config import Config, Source
from ctrdist.data.encoding.encoder import ARRAYS_FILE, SPEC_FILE, Encoder
from ctrdist.data.encoding.histories import Events
from ctrdist.data.encoding.vocabulary import UNKNOWN, Vocabulary
from ctrdist.data.preparation.counting import KeyCounter
from ctrdist.errors import ConfigError, DataError, RunError
from ctrdist.files import MANIFEST, checksum, require_checksums, versioned
from ctrdist.schema import MODEL_FORMAT, Ratings

_OLDEST = np.iinfo(np.uint16).max
_MAY_CHANGE = {"min_count", "max_size"}


@dataclass(frozen=True)
class Parent:
    """The model that a run starts from."""

    folder: Path
    expire_after: int | None

    @classmethod
    def of(cls, job: Config) -> "Parent | None":
        if (path := job.train.warm_start) is None:
            return None
        if path.resolve() == job.output.resolve():
            raise ConfigError("train.warm_start is this run's own output; give the new run a folder of its own")
        for folder in (folder for folder in (path / "model", path) if (folder / MANIFEST).exists()):
            return cls(folder, job.tables.expire_after)
        raise RunError(f"train.warm_start: {path} is neither a run with a saved model nor an export")

    @cached_property
    def digest(self) -> str:
        """The manifest holds every other file's checksum."""
        return checksum(self.folder / MANIFEST)[:24]

    @cached_property
    def encoder(self) -> Encoder:
        manifest = versioned((self.folder / MANIFEST).read_bytes, self.folder / MANIFEST, MODEL_FORMAT)
        require_checksums(self.folder, [SPEC_FILE, ARRAYS_FILE], manifest.get("sha256", {}))
        return Encoder.load(self.folder)

    def refuse_other_meaning(self, source: Source) -> None:
        old = self.encoder.source
        if source.named("reviews"):
            raise ConfigError("train.warm_start does not work with reviews, whose word vectors are fitted afresh")
        for key in (key for key in ("labels", "scale", "user", "item") if getattr(old, key) != getattr(source, key)):
            raise ConfigError(f"train.warm_start: data.{key.replace('labels', 'label')} is not as in the earlier model")
        before, now = (
            {
                name: {k: v for k, v in each.model_dump().items() if k not in _MAY_CHANGE}
                for name, each in features.items()
            }
            for features in (old.features, source.features)
        )
        for name in (name for name in before | now if before.get(name) != now.get(name)):
            raise ConfigError(f"train.warm_start: data.features.{name} is not as in the earlier model")
        if list(before) != list(now):
            raise ConfigError(f"train.warm_start: list data.features in the earlier model's order: {', '.join(before)}")

    def vocabulary(
        self, table: str, counter: KeyCounter, frequent: np.ndarray, max_size: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The old keys that have not expired, and the new frequent ones; and for how many runs each has gone unseen."""
        old = self.encoder.vocabularies[table]
        ages = np.minimum(self.encoder.ages.get(table, np.zeros(len(old.keys), np.uint16)), _OLDEST - 1) + 1
        for keys, _ in counter.ascending():
            ages[(codes := old.codes(keys))[codes != UNKNOWN] - 1] = 0
        new = frequent[old.codes(frequent) == UNKNOWN]
        kept = np.flatnonzero(ages < (self.expire_after or _OLDEST + 1))
        if max_size and len(kept) + len(new) > max_size:  # the stalest go first, and ids that are frequent now never
            staleness = np.where(Vocabulary(frequent).codes(old.keys[kept]) == UNKNOWN, ages[kept].astype(np.int32), -1)
            kept = np.sort(kept[np.argsort(staleness, kind="stable")[: max_size - len(new)]])
        places = np.searchsorted(old.keys[kept], new)
        merged = np.insert(old.keys[kept], places, new)
        merged.flags.writeable = False  # as when it is mapped, so that Numba compiles each kernel once
        return merged, np.insert(ages[kept], places, 0)

    def ratings(self, found: Ratings | None) -> Ratings | None:
        old = self.encoder.ratings
        if found and old and old.grades and (added := set(found.grades or [found.mean]) - set(old.grades)):
            raise DataError(f"train.warm_start: the earlier model never saw a rating of {min(added):g}")
        return old

    def events(self, name: str, encoder: Encoder, new: Events) -> Events:
        """Old events in the new codes, before the new ones. A moment that both have is taken from the new."""
        old, table = self.encoder.events[name], encoder.source.table_of(name)
        codes = old.codes
        if table in encoder.vocabularies:
            codes = np.append(UNKNOWN, encoder.vocabularies[table].codes(self.encoder.vocabularies[table].keys))[codes]
        before, through = (new.earlier(old.owners, times)[1] for times in (old.times, np.nextafter(old.times, np.inf)))
        return new.adding(Events(old.owners, old.times, codes), before == through)

    def refuse_lost_actions(self, contents: list[dict[str, str]]) -> None:
        """The log is built from a run's own files. Without the old ones, it would recommend what users have seen."""
        given = {entry["content"] for entry in contents if entry["role"] == "train"}
        if self.encoder.source.user and not given.issuperset(self.encoder.lineage.files or [""]):
            raise DataError(
                "train.warm_start: with data.user, data.train must list the earlier run's files, unchanged, beside "
                "the new ones, since what each user has seen comes from them"
            )
