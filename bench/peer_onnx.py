"""The peer's ONNX file on one thread, without PyTorch: a text in, its milliseconds and answer out."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from shared import PROMPT


def main(folder: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    config = json.loads((folder / "config.json").read_text())
    tokenizer.no_padding()
    caches = session.get_inputs()[3:]

    def label(text: str) -> str:
        ids = np.array([tokenizer.encode(text).ids])
        logits = session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})[0]
        return str(config["id2label"][str(logits.argmax())])

    def generate(text: str) -> str:
        ids = tokenizer.encode(PROMPT.format(text)).ids
        seen = 0
        past = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in caches]
        written: list[int] = []
        while len(written) < 24:
            positions = np.arange(seen, seen + len(ids))[None]
            seen += len(ids)
            given = {
                "input_ids": np.array([ids]),
                "attention_mask": np.ones((1, seen), np.int64),
                "position_ids": positions,
            }
            logits, *past = session.run(
                None, given | {port.name: held for port, held in zip(caches, past, strict=True)}
            )
            ids = [int(logits[0, -1].argmax())]
            if ids == [config["eos_token_id"]]:
                break
            written += ids
        return str(tokenizer.decode(written))

    predict = generate if caches else label
    for line in sys.stdin:
        began = time.perf_counter()
        answer = predict(line.rstrip("\n"))
        print((time.perf_counter() - began) * 1e3, answer.replace("\n", " "), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
