"""`score` against scikit-learn and strict seqeval, on the answers that `predict` gives."""

import json
import re

import pytest
from seqeval.metrics import f1_score as span_f1
from seqeval.scheme import IOB2
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from conftest import example_rows, toolkit

ROWS = example_rows("test")


def scored(bundle, rows, tmp_path):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    metrics = json.loads(toolkit(tmp_path, "score", bundle, "rows.jsonl", "--json"))["metrics"]
    assert metrics["macro_f1"] > 0.1, "the model has to be right at times for this to show anything"
    assert metrics["macro_f1"] < 1, "the model has to be wrong at times for this to show anything"
    lines = toolkit(tmp_path, "predict", bundle, rows=rows).splitlines()
    return metrics, [json.loads(line) for line in lines]


def test_one_label(heads, tmp_path):
    ours, answers = scored(heads["label.onnx-int8"], ROWS, tmp_path)
    gold = [row["label"] for row in ROWS]
    given = [answer["label"] for answer in answers]
    assert ours["accuracy"] == pytest.approx(accuracy_score(gold, given))
    assert ours["macro_f1"] == pytest.approx(f1_score(gold, given, average="macro"))


def test_several_labels(heads, tmp_path):
    rows = [{"text": row["text"], "labels": [row["label"], *row["fields"]]} for row in ROWS]
    ours, answers = scored(heads["labels.onnx-int8"], rows, tmp_path)
    table = MultiLabelBinarizer().fit_transform([row["labels"] for row in rows + answers])
    for average in ["micro", "macro"]:
        theirs = f1_score(table[: len(rows)], table[len(rows) :], average=average)
        assert ours[f"{average}_f1"] == pytest.approx(theirs)


def tags(text, spans):
    """One for each character, so that any span can be told."""
    tagged = ["O"] * len(text)
    for span in spans:
        tagged[span["start"] : span["end"]] = [f"I-{span['label']}"] * (span["end"] - span["start"])
        tagged[span["start"]] = f"B-{span['label']}"
    return tagged


def with_spans(row):
    spans = []
    for name, field in row["fields"].items():
        values = [field] if isinstance(field, str) else field
        for value in values:
            found = re.search(rf"\b{re.escape(value)}\b", row["text"])
            spans.append({"start": found.start(), "end": found.end(), "label": name})
    return {"text": row["text"], "spans": spans}


def test_spans(heads, tmp_path):
    rows = [with_spans(row) for row in ROWS]
    ours, answers = scored(heads["spans.onnx-int8"], rows, tmp_path)
    gold = [tags(row["text"], row["spans"]) for row in rows]
    given = [tags(row["text"], answer["spans"]) for row, answer in zip(rows, answers, strict=True)]
    for average in ["micro", "macro"]:
        theirs = span_f1(gold, given, average=average, mode="strict", scheme=IOB2)
        assert ours[f"{average}_f1"] == pytest.approx(theirs)
