"""The inputs that could grow with their square, each at two sizes. `make bench-scaling` starts it."""

import hashlib
import json
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from shared import TOOLKIT

FIXTURES = Path(__file__).parents[1] / "tests/fixtures"
RECIPE = "tasks.t = { kind = 'extract', train = 'rows.jsonl' }\n"


def seconds(folder: Path, *arguments: object, given: str = "") -> float:
    command = [TOOLKIT, *map(str, arguments), "--recipe", "recipe.toml", "--threads", "2"]
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, input=given, text=True, check=True, capture_output=True)
    return time.perf_counter() - began


def write_task(folder: Path, texts: list[list[tuple[str, str]]], more: str = "") -> None:
    """Each text is a list of words, each with its field or none."""
    with (folder / "rows.jsonl").open("w") as file:
        for words in texts:
            spans = []
            start = 0
            for word, field in words:
                if field:
                    spans.append({"start": start, "end": start + len(word), "label": field})
                start += len(word) + 1
            print(json.dumps({"text": " ".join(word for word, _ in words), "spans": spans}), file=file)
    (folder / "recipe.toml").write_text(RECIPE + more)


def spans(folder: Path, count: int) -> str:
    sentence = [(word, "") for word in ["please", "send", "the", "parcel", "to"]]
    texts = [[*sentence, (f"Town{number}", "city")] for number in range(count + 50)]
    write_task(folder, [[word for text in texts[50:] for word in text], *texts[:50]])
    return f"prepare, one text with {count:,} spans: {seconds(folder, 'phase', 'prepare'):.2f} s"


def fields(folder: Path, count: int) -> str:
    model = f"[models.m]\ntask = 't'\nbase = '{FIXTURES / 'families/bert-label'}'\nexports = ['onnx-f32']\n"
    model += "train = { epochs = 1, steps = 1 }\ngates = { micro_f1 = { min = 0 } }\n"
    groups = [range(start, start + 20) for start in range(0, count, 20)]
    texts = [[(f"w{number}", f"f{number}") for number in group] for group in groups]
    write_task(folder, [*texts, *[[("again", ""), *text] for text in texts[:20]]], model)
    seconds(folder, "phase", "all")
    rows = 200
    idle = seconds(folder, "predict", "m.onnx-f32", given="two words\n")
    busy = seconds(folder, "predict", "m.onnx-f32", given="two words\n" * (rows + 1))
    return f"two words, {count:,} fields: {1000 * (busy - idle) / rows:.1f} ms"


def versions(folder: Path, count: int) -> str:
    """Copies of one version's metadata, each with results of its own on 1,000 rows."""
    source = FIXTURES / "v1/artifacts/channels/intent/live"
    manifest = json.loads((source / "manifest.json").read_text())
    evidence = json.loads((source / "evidence.json").read_text())
    draw = random.Random(0)
    for number in range(count):
        text = json.dumps(manifest | {"base_revision": str(number)})
        digest = hashlib.sha256(text.encode()).hexdigest()
        share = draw.uniform(0.7, 0.95)
        counts = ["1/0/0" if draw.random() < share else "0/1/1" for _ in range(1000)]
        metrics = evidence["metrics"] | {"accuracy": counts.count("1/0/0") / 1000}
        own = evidence | {"digest": digest, "row_counts": " ".join(counts), "metrics": metrics}
        bundle = folder / "artifacts/staged" / manifest["name"] / digest[:16]
        bundle.mkdir(parents=True)
        (bundle / "manifest.json").write_text(text)
        (bundle / "evidence.json").write_text(json.dumps(own))
    return f"{count:,} versions: list {seconds(folder, 'list'):.2f} s, gc {seconds(folder, 'gc'):.2f} s"


def main() -> None:
    for case, size in [(spans, 9000), (fields, 4000), (versions, 1000)]:
        for count in [size, 10 * size]:
            folder = Path(tempfile.mkdtemp())
            print(case(folder, count), flush=True)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
