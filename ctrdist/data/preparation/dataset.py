"""A config's inputs, and what their columns mean."""

from collections.abc import Iterable

from ctrdist.config import DataConfig, Feature, Frame, Join, JoinedFeatures, Layout, Meaning, Source, validate
from ctrdist.config.features import FROM_LOG
from ctrdist.config.presets import PRESETS
from ctrdist.data.encoding.parser import RowParser
from ctrdist.data.encoding.sides import SideTable, naming_join, side_columns
from ctrdist.data.preparation.inheritance import Parent
from ctrdist.data.reading.chunk import Wanted
from ctrdist.data.reading.files import File, Input, find_inputs
from ctrdist.data.reading.inputs import find_columns, open_input
from ctrdist.data.reading.sparse_text import ENTRIES
from ctrdist.data.reading.tables import FrameReader
from ctrdist.data.threads import in_parallel
from ctrdist.errors import ConfigError, DataError, suggestion
from ctrdist.files import digest

SPLITS = ("train", "valid", "test")
_FILES_AT_ONCE = 4


class Dataset:
    def __init__(self, config: DataConfig, parent: Parent | None = None) -> None:
        self.config, self.parent = config, parent
        self.inputs = {role: _in_order(find_inputs(getattr(config, role) or (), config.root)) for role in SPLITS}
        self._refuse_repeats()
        self.joins = {name: join for name, join in config.joins.items() if join}
        self.side_inputs = {name: _in_order(find_inputs(join.file, config.root)) for name, join in self.joins.items()}
        meaning = config.model_dump(include=set(Meaning.model_fields))
        source = validate(Source, meaning | {"features": self._features()}, "data")
        self.source = source.model_copy(update={"joined": self._joined(source)})
        self._require_sides()
        if parent:
            parent.refuse_other_meaning(self.source)
        self.word_vectors = self._find_word_vectors()

    def parser(self, role: str, sides: dict[str, SideTable], extra: Iterable[str] = ()) -> RowParser:
        split = self.config.split if role == "train" else None
        return RowParser(self.source, sides, labelled=True, split=split, logged=role == "train", extra=list(extra))

    def check_heads(self) -> None:
        """Fails at once on a wrong layout in any file, not after hours spent on those before it."""

        def check(entry: tuple[str, Input, Layout, Wanted]) -> None:
            _, origin, layout, wanted = entry
            find_columns(open_input(origin, layout, wanted, skips=self.config.skip_bad_rows), wanted)

        list(in_parallel(check, (entry for entry in self._entries() if entry[0] in SPLITS), _FILES_AT_ONCE))

    def contents(self) -> list[dict[str, str]]:
        """Each input's name, role and checksum."""

        def describe(entry: tuple[str, Input, Layout, Wanted]) -> dict[str, str]:
            role, origin, _, wanted = entry
            if isinstance(origin, File):
                content = origin.fingerprint(self.config.cache / "checksums")
                return {"path": origin.name, "role": role, "kind": origin.suffix, "content": content}
            reader = FrameReader(origin, skips=False)
            return {
                "path": Frame.NAME,
                "role": role,
                "kind": "",
                "content": reader.fingerprint(find_columns(reader, wanted)),
            }

        vectors = [("word vectors", self.word_vectors, self.source, Wanted(None, []))] if self.word_vectors else []
        return list(in_parallel(describe, [*self._entries(), *vectors], _FILES_AT_ONCE))

    def fingerprint(self, contents: list[dict[str, str]]) -> str:
        """Names the inputs' contents and every setting that shapes the encoded rows, but not where the files lie."""
        settings = [
            self.source.model_dump(mode="json", exclude_defaults=True),
            self.config.model_dump(mode="json", include={"split", "keep_negatives"}, exclude_defaults=True),
            [join.model_dump(mode="json", exclude={"file"}, exclude_defaults=True) for join in self.joins.values()],
        ]
        return digest([settings, [(entry["role"], entry["kind"], entry["content"]) for entry in contents]])

    def _entries(self) -> list[tuple[str, Input, Layout, Wanted]]:
        entries: list[tuple[str, Input, Layout, Wanted]] = []
        for role, inputs in self.inputs.items():
            wanted = self.parser(role, {}).wanted
            entries += [(role, origin, self.source, wanted) for origin in inputs]
        for name, join in self.joins.items():
            wanted = side_columns(self.source, name, join)
            entries += [(f"joins.{name}", origin, join, wanted) for origin in self.side_inputs[name]]
        return entries

    def _refuse_repeats(self) -> None:
        roles: dict[object, str] = {}
        for role, inputs in self.inputs.items():
            for origin in inputs:
                # The same file for valid and test is the user's choice; training on either is a leak.
                identity = origin.path if isinstance(origin, File) else id(origin.rows)
                if (earlier := roles.get(identity)) in ("train", role):
                    also = "twice" if earlier == role else f"and in data.{role}"
                    raise ConfigError(f"{origin} is in data.{earlier} {also}; list each file once")
                roles[identity] = role

    def _require_sides(self) -> None:
        """Ranking swaps each item's features into a user's row, so a feature must belong to one or the other."""
        source = self.source
        for name in (name for name in source.features if source.user and not source.side_of(name)):
            raise ConfigError(
                f"data.features.{name}: say whether it changes with the item; give it group: item, or else group: user"
            )
        if interest := source.named("interest"):
            for key, side in (("of", "item"), ("preferences", "user")):
                if (feature := getattr(source.features[interest], key)) and source.side_of(feature) != side:
                    raise ConfigError(f"data.features.{interest}.{key}: {feature} must describe the {side}")

    def _find_word_vectors(self) -> File | None:
        name = self.source.named("reviews")
        if not (name and (given := self.source.features[name].vectors)):
            return None
        file, *others = find_inputs([given], self.config.root)
        if others or not isinstance(file, File) or file.system:
            raise ConfigError(f"data.features.{name}.vectors must be one local file")
        return file

    def _features(self) -> dict[str, Feature]:
        config, inherited = self.config, dict(PRESETS.get(self.config.preset or "", {}).get("features", {}))
        if config.preset == "libfm":
            names = self._first_names(self.inputs["train"], config, Wanted.with_label(config.label))
            inherited = {name: Feature() for name in names if name not in (*config.labels, ENTRIES)}
        for name, feature in config.features.items():
            if feature is None and name not in inherited and name not in FROM_LOG:
                hint = suggestion(name, inherited) if inherited else "give it one, such as categorical"
                raise ConfigError(f"data.features.{name} has no type, and no preset feature has that name; {hint}")
        return {name: feature for name, feature in (inherited | config.features).items() if feature is not None}

    def _first_names(self, inputs: list[Input], layout: Layout, wanted: Wanted, *, found: bool = False) -> list[str]:
        """The columns of the first input that is not empty or, if `found`, the wanted ones among them."""
        for origin in inputs:
            if (reader := open_input(origin, layout, wanted, skips=self.config.skip_bad_rows)).names:
                return list(find_columns(reader, wanted) if found else reader.names)
        raise DataError(f"{inputs[0]} has no rows")

    def _joined(self, source: Source) -> dict[str, JoinedFeatures]:
        """A side file supplies the features whose columns it has, and the training rows have not."""
        if not self.joins:
            return {}
        columns = [column for name in source.in_rows for column in source.columns_of(name)]
        columns += filter(None, [source.title])
        wanted = Wanted.with_label(source.label, [join.key for join in self.joins.values()], columns)
        own = self._first_names(self.inputs["train"], source, wanted, found=True)
        lacking = [name for name in source.in_rows if source.column_of(name) not in own]
        title = None if source.title in own else source.title
        joined: dict[str, JoinedFeatures] = {}
        for name, join in self.joins.items():
            supplied = self._supplied(source, name, join, lacking, title if join.key == source.item else None)
            features, title = supplied.features, None if supplied.has_titles else title
            for other, feature in ((other, f) for other in joined for f in features if f in joined[other].features):
                raise ConfigError(f"the side files {other} and {name} both have a column {source.column_of(feature)}")
            joined[name] = supplied
        return joined

    def _supplied(self, source: Source, name: str, join: Join, lacking: list[str], title: str | None) -> JoinedFeatures:
        wanted = Wanted(None, [join.file_key or join.key], [*map(source.column_of, lacking), *filter(None, [title])])
        with naming_join(name):
            found = self._first_names(self.side_inputs[name], join, wanted, found=True)
        features = tuple(feature for feature in lacking if source.column_of(feature) in found)
        if features or title in found:
            return JoinedFeatures(key=join.key, features=features, has_titles=title in found)
        raise ConfigError(
            f"data.joins.{name} supplies no feature: {self.side_inputs[name][0]} has no feature's column "
            f"that the rows lack; add one to data.features, or set data.joins.{name}=null"
        )


def _in_order(inputs: list[Input]) -> list[Input]:
    """By name, so that the order in which a config lists files changes nothing."""
    return sorted(inputs, key=str)
