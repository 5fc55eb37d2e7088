"""The same rows through every way of scoring."""

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support import write_csv

import ctrdist
from ctrdist.serving.app import create_app


def client_for(model, token=None, max_rows=100, max_body=10**5):
    return TestClient(create_app(model, token, max_rows, max_body), "http://localhost")


def assert_all_interfaces_agree(run, rows, folder):
    """`evaluate`, `predict`, the export and HTTP, on the rows together and one at a time."""
    expected, label = run.predict(write_csv(folder / "rows.csv", rows)), run.config.data.label
    exported = ctrdist.load(ctrdist.export(run, folder / "export")["output"])
    with client_for(exported) as client:
        for score in (
            run.predict,
            exported.predict,
            lambda r: client.post("/predict", json={"rows": r}).json()["scores"],
        ):
            assert score(rows) == pytest.approx(expected, abs=1e-5)
            assert np.concatenate([score([row]) for row in rows]) == pytest.approx(expected, abs=1e-5)
    errors = np.abs(expected - [row[label] for row in rows])
    numbered = [row | {"number": n} for n, row in enumerate(rows)]
    together = run.evaluate(numbered, by="number", ranked_users=0)["by"]
    assert [together[str(n)]["rmse"] for n in range(len(rows))] == pytest.approx(errors, abs=1e-5)
    assert [exported.evaluate([row])["rmse"] for row in rows] == pytest.approx(errors, abs=1e-5)
