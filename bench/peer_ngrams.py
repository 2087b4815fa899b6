"""fastText and scikit-learn's TF-IDF SVM.

`fit KIND ROWS FILE` trains one and saves it. `serve KIND FILE` reads a text a line, and prints
its milliseconds and answer.
"""

import json
import pickle
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]
WORDS = re.compile(r"\w+|[^\w\s]")
MARK = "__label__"


def spaced(text: str) -> str:
    """fastText cuts words only at spaces."""
    return " ".join(WORDS.findall(text.lower()))


def fit_fasttext(rows: Rows, file: Path, features: int) -> None:
    import fasttext

    lines = file.with_suffix(".txt")
    lines.write_text("".join(f"{MARK}{row['label']} {spaced(row['text'])}\n" for row in rows))
    model = fasttext.train_supervised(
        str(lines),
        dim=64,
        wordNgrams=2,
        minn=3,
        maxn=5,
        epoch=50,
        lr=1.0,
        bucket=200_000,
        thread=1,
        verbose=0,
    )
    model.quantize(str(lines), cutoff=features, retrain=True, qnorm=True, thread=1, verbose=0)
    model.save_model(str(file))


def fit_svm(rows: Rows, file: Path) -> None:
    import numpy as np
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, dtype=np.float32)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, dtype=np.float32)
    svm = LinearSVC(random_state=0)
    pipeline = make_pipeline(make_union(words, letters), svm)
    pipeline.fit([row["text"] for row in rows], [row["label"] for row in rows])
    # In any other order or type, the weights would be copied for every text.
    svm.coef_ = np.asfortranarray(svm.coef_, np.float32)
    file.write_bytes(pickle.dumps(pipeline))


def load(kind: str, file: Path) -> Callable[[str], str]:
    if kind == "svm":
        pipeline = pickle.loads(file.read_bytes())
        return lambda text: str(pipeline.predict([text])[0])
    import fasttext

    model = fasttext.load_model(str(file))
    return lambda text: str(model.predict(spaced(text))[0][0]).removeprefix(MARK)


def main(action: str, kind: str, *paths: str) -> None:
    """`kind` is `svm`, or the number of features that fastText keeps."""
    file = Path(paths[-1])
    if action == "fit":
        rows = json.loads(Path(paths[0]).read_text())
        if kind == "svm":
            fit_svm(rows, file)
        else:
            fit_fasttext(rows, file, int(kind))
        return
    predict = load(kind, file)
    for line in sys.stdin:
        began = time.perf_counter()
        answer = predict(line.rstrip("\n"))
        print((time.perf_counter() - began) * 1e3, answer, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
