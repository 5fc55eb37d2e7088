"""HTTP: answers, refusals and limits, and a real server under load."""

import http.client
import json
import os
import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interfaces import client_for
from ratings_support import ratings_job
from support import FEATURES, awkward_rows, click_rows

import ctrdist

TOKEN = "a-token-of-this-test-alone"
GOOD = click_rows(1)[0]
BAD = [
    (b"", 400, "not JSON"),
    (b'{"rows": [{"user": "\\ud800"}]}', 400, "not JSON"),
    (b"[" * 5000, 400, "not JSON"),
    (b"\xff\xfe", 400, "not JSON"),
    ([GOOD], 422, "must be a JSON object"),
    ({"row": [GOOD]}, 422, "row: Extra inputs"),
    ({"rows": GOOD}, 422, "rows: Input should be a valid list"),
    ({"rows": [GOOD, 7]}, 422, "rows.1: Input should be a valid dict"),
    ({"rows": [{}]}, 422, "no columns"),
    ({"rows": [{"user": "u1", "itme": "i1"}]}, 422, "there is no column item; did you mean itme"),
    ({"rows": [GOOD, GOOD | {"price": "free"}]}, 422, "row 2, column price: 'free' is not a number"),
    ({"rows": [GOOD | {"user": {"a": 1}}]}, 422, "column user"),
    ({"rows": [GOOD, GOOD | {"user": {"a": 1}}]}, 422, "column user"),
    ({"rows": [GOOD, GOOD | {"user": ["u1"]}]}, 422, "column user"),
    ({"rows": [GOOD] * 101}, 413, "101 rows are over the limit of 100"),
    ({"rows": [GOOD | {"user": "x" * 10**5}]}, 413, "over the limit of 100,000 bytes"),
]


def as_body(content):
    return content if isinstance(content, bytes) else json.dumps(content).encode()


@pytest.fixture(scope="module")
def client(trained):
    with client_for(trained[0]) as opened:
        yield opened


@pytest.mark.parametrize(("content", "status", "cause"), BAD, ids=[cause for *_, cause in BAD])
def test_a_bad_request_gets_its_cause(client, content, status, cause):
    answer = client.post("/predict", content=as_body(content))
    assert answer.status_code == status and cause in answer.json()["error"]


def test_a_body_of_no_stated_length_is_limited_too(client):
    assert client.post("/predict", content=iter([b" " * 60_000] * 2)).status_code == 413
    assert client.post("/predict", json={"rows": []}).json() == {"scores": []}


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from(["u1", "i2", "7", 7.0])
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner), max_leaves=4
)


@settings(max_examples=300)
@given(st.sampled_from(list(FEATURES)), st.lists(VALUES, min_size=1, max_size=3))
def test_any_json_value_is_scored_as_it_would_be_alone_or_is_refused(client, column, values):
    def post(chosen):
        answer = client.post("/predict", content=json.dumps({"rows": [GOOD | {column: value} for value in chosen]}))
        assert answer.status_code == 200 or (answer.status_code == 422 and column in answer.json()["error"])
        return answer.json().get("scores")

    if together := post(values):
        for score, alone in zip(together, (post([value]) for value in values), strict=True):
            assert 0 <= score <= 1 and (alone is None or alone == pytest.approx([score], abs=1e-5))


def test_a_token_guards_all_but_health_and_the_schema(trained):
    with client_for(trained[0], TOKEN) as client:
        for wrong in (
            {},
            {"Authorization": f"Bearer {TOKEN}x"},
            {"Authorization": b"Bearer \xe9"},
            {"Authorization": TOKEN},
        ):
            for method, path in (("POST", "/predict"), ("POST", "/recommend"), ("GET", "/model")):
                assert client.request(method, path, headers=wrong).status_code == 401
        right = {"Authorization": f"Bearer {TOKEN}", "Host": "scores.example"}
        assert client.post("/predict", json={"rows": [GOOD]}, headers=right).status_code == 200
        assert client.get("/model", headers=right).json()["columns"] == list(FEATURES)
        assert client.get("/health").json() == {"status": "ok"}
        schema = client.get("/openapi.json")
        assert "price" not in schema.text and "token" in schema.json()["components"]["securitySchemes"]


def test_without_a_token_only_loopback_is_served(trained, client):
    for options in ({"host": "0.0.0.0"}, {"host": ""}, {"host": "scores.example"}, {"token": "short"}):
        with pytest.raises(ctrdist.CtrdistError, match="token"):
            ctrdist.serve(trained[0], **options)
    assert client.post("/predict", json={"rows": [GOOD]}, headers={"Host": "rebound.example"}).status_code == 403


def test_the_schema_s_example_is_a_good_request(client):
    operation = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    example = operation["requestBody"]["content"]["application/json"]["example"]
    assert len(client.post("/predict", json=example).json()["scores"]) == 1
    assert client.get("/docs").status_code == 200


def test_recommendations_are_the_run_s(client, tmp_path):
    assert "cannot recommend" in client.post("/recommend", json={"user": "u1"}).json()["error"]
    run, events = ctrdist.train(ratings_job(tmp_path)), [{"item": "i3", "rating": 5}]
    with client_for(ctrdist.load(ctrdist.export(run, tmp_path / "export")["output"])) as served:
        for asked, expected in [
            ({"user": "u1", "n": 3, "events": events}, run.recommend("u1", 3, events=events)),
            ({"users": ["u2", 0]}, run.recommend(["u2", "0"])),
        ]:
            assert served.post("/recommend", json=asked).json() == {"recommendations": expected}
        for bad in (
            {},
            {"user": ""},
            {"user": "u1", "n": 0},
            {"users": ["u"] * 101},
            {"user": "u1", "events": [{"x": 1}]},
        ):
            assert served.post("/recommend", json=bad).status_code == 422


def test_32_clients_get_the_right_answers_among_bad_requests(trained):
    count, rows = int(os.environ.get("CTRDIST_TEST_REQUESTS", 1600)), awkward_rows() + click_rows(80)
    expected, limits = trained[0].predict(rows), ["--max-rows", "100", "--max-body", "100kB"]
    command = [sys.executable, "-m", "ctrdist", "serve", trained[0].path, "--port", "0", *limits]

    def converse(seed):
        draw, connection, refused = random.Random(seed), http.client.HTTPConnection("127.0.0.1", port, timeout=60), 0
        for number in range(seed, count, 32):
            chosen = draw.sample(range(len(rows)), draw.choice([1, 1, 5, 20]))
            content, status, cause = (
                draw.choice(BAD) if number % 10 == 0 else ({"rows": [rows[n] for n in chosen]}, 200, "")
            )
            connection.request("POST", "/predict", as_body(content))
            answer = connection.getresponse()
            found, refused = json.load(answer), refused + (answer.status != 200)
            assert answer.status == status
            assert cause in found["error"] if cause else found["scores"] == pytest.approx(expected[chosen], abs=1e-5)
        return refused

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
            with ThreadPoolExecutor(32) as clients:
                assert sum(clients.map(converse, range(32))) == count // 10
        finally:
            server.terminate()
        assert (server.wait(30), server.stderr.read()) == (128 + signal.SIGTERM, "")
