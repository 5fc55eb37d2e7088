"""Inputs on a local S3 server."""

import gzip

import pandas as pd
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs
from support import contents, store_for

import ctrdist
from ctrdist.errors import ConfigError, DataError, StoppedError


@pytest.fixture(scope="module")
def put():
    """Uploads an object. The environment points every client at the server, and at nothing else."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test"),
        **dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "us-east-1"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        for name, value in settings.items():
            patch.setenv(name, value)
        system = fs.S3FileSystem(endpoint_override=settings["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
        system.create_dir("logs")

        def upload(key, content):
            with system.open_output_stream(f"logs/{key}", compression=None) as file:
                file.write(content)

        yield upload
    server.stop()


def test_objects_give_what_local_files_give(put, job, tmp_path):
    frame, clean = pd.read_csv(tmp_path / "train.csv"), contents(store_for(job))
    put("by day/day=1/part.csv.gz", gzip.compress(frame[:200].to_csv(index=False).encode()))
    put("by day/day=2/part.parquet", frame[200:].to_parquet())
    put("by day/_SUCCESS", b"done")
    put("valid.csv", (tmp_path / "valid.csv").read_bytes())
    for train in ("by day", "by day/", "by day/day=?/*", "**/part.*", ["by day/day=1", "by*/day=2/part.parquet"]):
        assert contents(store_for(job, {"data.root": "s3://logs", "data.train": train})) == clean, train
    run = ctrdist.train(job, {"data.root": "s3://logs/?region=us-east-1", "data.train": "by day"})
    assert run.predict("s3://logs/valid.csv").tolist() == run.predict(tmp_path / "valid.csv").tolist()
    assert run.evaluate()["auc"] == run.metrics["valid"]["auc"]
    assert ctrdist.init("s3://logs/valid.csv", "click")["config"]["data"]["train"] == "s3://logs/valid.csv"


def test_a_replaced_object_is_not_served_from_the_cache(put, job, tmp_path):
    text, stored = (tmp_path / "train.csv").read_bytes(), []
    for content in (text, text.replace(b"\n1,", b"\n0,", 1)):
        put("replaced.csv", content)
        stored.append(contents(store_for(job, {"data.train": "s3://logs/replaced.csv"}))["labels"])
    assert sum(stored[0]) == sum(stored[1]) + 1


def test_checkpoints_in_an_object_store(put, job, tmp_path):
    settings = {"checkpoint.path": "s3://logs/saved", "checkpoint.every_steps": 2, "tables.dense_below": 0}
    with pytest.raises(StoppedError):
        ctrdist.train(job, settings | {"checkpoint.stop_at_step": 7})
    system, events = fs.FileSystem.from_uri("s3://logs")[0], []

    def manifests():
        found = system.get_file_info(fs.FileSelector("logs/saved", allow_not_found=True, recursive=True))
        return sorted(entry.path for entry in found if entry.base_name == "manifest.json")

    assert [path.split("/")[-2][-1] for path in manifests()] == ["6", "7"]
    put(manifests()[-1].removeprefix("logs/").replace("manifest.json", "dense.safetensors"), b"damaged")
    resumed = ctrdist.train(job, settings, progress=events.append)
    assert "Going on from step 6" in str(events)
    assert (
        resumed.metrics["valid"]
        == ctrdist.train(job, {"tables.dense_below": 0, "output": tmp_path / "whole"}).metrics["valid"]
    )
    assert manifests() == []


def test_mistakes_name_the_url(put, job):
    put("bad.csv", b"click,user\n1,a\n7,b\n")
    for train, message in [
        ("s3://logs/none-*", "found no file at s3://logs/none-"),
        ("s3://logs/bad.csv", "bad.csv, line 3"),
    ]:
        with pytest.raises(DataError, match=message):
            store_for(job, {"data.train": train, "data.features": {"user": {}}})
    with pytest.raises(ConfigError, match="a URL must start with one of s3://"):
        store_for(job, {"data.train": "ftp://127.0.0.1/a.csv"})
