import re

import pytest
from support import REPOSITORY

import ctrdist
from ctrdist.config import ClusterConfig, load_config
from ctrdist.config.presets import PRESETS
from ctrdist.errors import ConfigError
from ctrdist.schema import Field, Schema
from ctrdist.training.defaults import resolve_for_data, resolve_hardware
from ctrdist.training.machines import this_machine

BASE = {"data": {"preset": "criteo", "train": "train.txt"}}


def test_overrides_are_typed_and_leave_the_input_alone():
    overrides = [
        "train.learning_rate=1e-2",
        "train.patience=null",
        "model.hidden=[8, 4]",
        "data.train=*.gz",
        "output=7",
    ]
    config = load_config(BASE, overrides)
    assert (config.train.learning_rate, config.train.patience) == (0.01, None)
    assert (config.model.hidden, config.data.train, config.output.name) == ([8, 4], ("*.gz",), "7")
    assert BASE == {"data": {"preset": "criteo", "train": "train.txt"}}
    assert load_config(config) == config


def test_a_bare_name_can_be_extended():
    config = load_config(
        BASE, ["model=fm", "model.embedding_dim=4", "data.features.a=list", "data.features.a.max_length=2"]
    )
    assert (config.model.name, config.model.embedding_dim) == ("fm", 4)
    assert (config.data.features["a"].type, config.data.features["a"].max_length) == ("list", 2)


def test_settings_are_laid_over_a_preset_and_survive_saving():
    overrides = ["data.min_count=2", "data.features.I1.min_count=3", "data.features.C1=null", "data.separator=|"]
    data = load_config(BASE, overrides).data
    assert (data.min_count, data.separator, data.features["C1"]) == (2, "|", None)
    assert (data.features["I1"].type, data.features["I1"].min_count) == ("log_buckets", 3)
    for name in PRESETS:
        config = load_config({"data": {"preset": name, "train": "a"}}, ["data.label_threshold=null"])
        assert load_config(config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epocs=3", "unknown key train.epocs; did you mean train.epochs?"),
        ("trian.epochs=3", "unknown key trian; did you mean train?"),
        ("epochs=3", "unknown key epochs; did you mean train.epochs?"),
        ("train.workers=2", "did you mean cluster.workers?"),
        ("data.split.tset=0.1", "did you mean data.split.test?"),
        ("data.features.I1.min_cuont=3", "did you mean data.features.I1.min_count?"),
        ("model.hiden=[4]", "unknown key model.hiden; did you mean model.hidden?"),
        ("model.batch_size=4", "did you mean train.batch_size?"),
        ("model.name=deep_fm", "did you mean deepfm?"),
        ("model={name: lr, hidden: [4]}", "unknown key model.hidden"),
        ("model.dropout=1.5", "model.dropout: should be less than 1, not 1.5"),
        ("train.batch_size=0", "train.batch_size: should be greater than 0"),
        ("train.learning_rate=.nan", "train.learning_rate: should be a finite number"),
        ("data.preset.x=1", "data.preset is a value, not a section"),
        ("train.epochs", "write key=value"),
        ("data.split={valid: 0.6, test: 0.4}", "leave no rows"),
        ("data.encoding=klingon", "data.encoding: unknown encoding"),
        ("data.preset=criteo_x4", "there is no preset criteo_x4; did you mean criteo?"),
        ("data.train=[[a]]", "data.train.0: should be a valid string"),
        ("data.train=s3://key:secret@bucket/a", "a URL must not hold a password"),
        ("data.memory_limit=4", "give at least 600MB"),
        ("data.split={fold: 1}", "fold needs folds"),
        ("data.split={folds: 5, fold: 5}", "must be below 5"),
        ("data.split={test: 2}", "a whole number of rows needs user"),
        ("data.split={time: t, stratify: true}", "only one of stratify and time"),
        ("data.split={user: u, valid: 0, test: 0}", "split has no effect"),
        ("data.features.C1={type: history, user: u}", "needs time"),
        ("data.features.C1={hash_buckets: 9, max_size: 9}", "only one of max_size and hash_buckets"),
        ("data.features.I1={type: numeric, min_count: 3}", "min_count does not apply"),
    ],
)
def test_a_mistake_is_named_before_any_data_is_read(override, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        ctrdist.train(BASE, [override])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.features.click": "categorical"}, "the label click cannot also be a feature"),
        ({"data.features.tags.table": "price"}, "features.tags.table must name"),
        ({"data.features.usr": None}, "data.features.usr has no type"),
        ({"data": {"train": "train.csv"}}, "data.label is missing"),
        ({"data.valid": "train.csv"}, "is in data.train and in data.valid"),
        ({"data.split.valid": 0.2}, "not both"),
    ],
)
def test_contradictions_in_the_data_section(job, overrides, message):
    with pytest.raises(ConfigError, match=message):
        ctrdist.prepare(job, overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data:\n  train: [a\nmodel: x", "line 3: not valid YAML"),
        ("a,b\n1,2", "is not a config"),
        ("data: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("data: {train: a}\ntrain: {epochs: 1}\ntrain: {seed: 1}", "line 3: not valid YAML: train is given twice"),
    ],
)
def test_bad_config_files(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "job.yaml")


def resolved(config, schema, rows):
    here = [this_machine(look_for_gpus=False)]
    on_cpu = config.model_copy(update={"cluster": ClusterConfig(device="cpu")})
    return resolve_for_data(resolve_hardware(on_cpu, here), schema, rows, here)


def test_automatic_settings_follow_the_rows_and_yield_to_the_user():
    small, large = (resolved(load_config(BASE), schema_of(10), rows) for rows in (30_000, 45_000_000))
    assert (small.train.batch_size, large.train.batch_size) == (256, 4096)
    assert small.tables.l2 == pytest.approx(1500 * large.tables.l2)
    assert not small.train.compile
    chosen = resolved(
        load_config(BASE, ["tables.l2=0", "train.batch_size=7", "train.compile=false"]), schema_of(10), 10**8
    )
    assert (chosen.tables.l2, chosen.train.batch_size, chosen.train.compile) == (0, 7, False)


RECIPES = sorted(path for path in REPOSITORY.glob("configs/*/*.yaml") if path.parent.name not in ("suites", "sweeps"))


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.parent.name)
def test_recipes_are_valid(recipe):
    assert recipe.stem.startswith(resolved(load_config(recipe), schema_of(10), 1000).model.name)


def schema_of(rows):
    fields = [Field(name=f"f{i}", kind="id", table=f"f{i}") for i in range(20)]
    return Schema(fields=fields, tables={field.table: rows for field in fields})


@pytest.mark.parametrize(("model", "rows", "limit"), [("fm", 1000, 1e6), ("onn", 1000, 32e6), ("onn", 10_000, 1e6)])
def test_wide_tables_train_densely_while_they_are_small_in_all(model, rows, limit, job):
    assert resolved(load_config(job, {"model": model}), schema_of(rows), 1000).tables.dense_below == limit
