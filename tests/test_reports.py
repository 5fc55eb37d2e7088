"""The report's curves against scikit-learn, and its page as a parser sees it."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import calibration, metrics
from support import click_rows, job_on, write_csv

import ctrdist
from ctrdist.experiments.reports.curves import calibration_curve, roc_curve

NASTY = ["<script>alert(1)</script>", "=1+1", '"><img src=x onerror=alert(1)>', r"$\frac{$", "日本 & co"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.pictures = set(), [], {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            found = dict(attributes)
            assert found.keys() == {"alt", "src"}
            svg = ElementTree.fromstring(base64.b64decode(found["src"].removeprefix("data:image/svg+xml;base64,")))
            self.pictures[found["alt"]] = list(svg.itertext())

    def handle_data(self, text):
        self.texts += [text] * bool(text.strip())

    def after(self, text, count):
        return self.texts[self.texts.index(text) + 1 :][:count]


def test_roc_and_calibration_are_scikit_learn_s():
    random = np.random.default_rng(0)
    scores = random.random(5000)
    labels = random.random(5000) < scores
    tied = scores.round(2)
    ours, theirs = roc_curve(tied, labels), metrics.roc_curve(labels, tied, drop_intermediate=False)[:2]
    assert {tuple(point) for point in np.transpose(ours).round(9)} <= set(map(tuple, np.transpose(theirs).round(9)))
    assert metrics.auc(*ours) == pytest.approx(metrics.roc_auc_score(labels, tied), abs=1e-3)
    expected = calibration.calibration_curve(labels, scores, n_bins=20, strategy="quantile")[::-1]
    assert np.allclose(calibration_curve(scores, labels), expected)


def test_a_report_compares_runs_and_keeps_names_and_values_as_text(tmp_path):
    column = NASTY[0]
    train, test = ([row | {column: NASTY[n % 5]} for n, row in enumerate(click_rows(400, seed))] for seed in (0, 1))
    for name, rows in (("train", train), ("valid", train[:100]), ("test", test)):
        write_csv(tmp_path / f"{name}.csv", rows)
    job = job_on(
        tmp_path,
        "train.csv",
        dict.fromkeys([column, "user", "item"], "categorical"),
        valid="valid.csv",
        test="test.csv",
    )
    names = ["<b>$x^$", "_second"]
    runs = [ctrdist.train(job, {"output": tmp_path / name, "train.seed": seed}) for seed, name in enumerate(names)]
    ctrdist.report(runs, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert not page.tags & {"script", "b", "link", "a", "iframe"}
    assert {*NASTY, f"By {column}", *names} <= set(page.texts)
    assert page.after("train.seed", 2) == ["0", "1"]
    for title in ("Training loss", "Validation auc", "ROC, on test rows", "Calibration, on test rows"):
        assert set(names) <= set(page.pictures[title])

    scores, labels = runs[0].predict(test), np.array([row["click"] for row in test])
    aucs = [metrics.roc_auc_score(labels[n::5], scores[n::5]) for n in range(5)]
    assert page.after("=1+1", 2) == ["80", f"{aucs[1]:.4f}"]
    assert page.after(column, 2) == ["5", f"{np.mean(aucs):.4f}"]

    with pytest.raises(ctrdist.CtrdistError, match="there is no column nope"):
        ctrdist.report(runs, tmp_path / "page.html", by="nope")
    (tmp_path / "test.csv").unlink()
    ctrdist.report(runs[0], tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert any("could not be scored" in text for text in page.texts) and "Training loss" in page.pictures
