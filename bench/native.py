"""The native engine beside ONNX Runtime, transformers.js and Transformers: `make bench-native`.

Name some of `engines`, `python`, `browser` and `files` to run only those.
"""

import csv
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from shared import TOOLKIT

ROOT = Path(__file__).parents[1]
WORK = Path(os.environ["BUILD"]) / "bench"
SITE = WORK / "site"
TESTS = {
    "banking-minilm.gguf-q8_0": ROOT / "datasets/public/banking77/test.csv",
    "snips-minilm.gguf-q8_0": ROOT / "datasets/public/snips/test.jsonl",
}
NATIVE = "banking-minilm.gguf-q8_0"
ONNX = "banking-minilm.onnx-int8"
ROUNDS = 3

OURS_IN_A_PAGE = """async ([bundle, texts]) => {
  const began = performance.now();
  const { load } = await import("/node_modules/toolkit/lib/browser.js");
  const model = await load(bundle);
  model.predict(texts[0]);
  const warm = performance.now();
  const answers = texts.map((text) => model.predict(text));
  return { cold: warm - began, each: (performance.now() - warm) / texts.length, answers };
}"""
PEER_IN_A_PAGE = """async ([bundle, texts]) => {
  const began = performance.now();
  const { env, pipeline } = await import("/node_modules/@huggingface/transformers/dist/transformers.min.js");
  Object.assign(env, { allowLocalModels: true, allowRemoteModels: false, localModelPath: "/" });
  Object.assign(env, { useBrowserCache: false, useWasmCache: false });
  Object.assign(env.backends.onnx.wasm, { wasmPaths: "/node_modules/onnxruntime-web/dist/", numThreads: 1 });
  const classify = await pipeline("text-classification", bundle, { dtype: "q8", device: "wasm" });
  await classify(texts[0]);
  const warm = performance.now();
  for (const text of texts) await classify(text);
  return { cold: warm - began, each: (performance.now() - warm) / texts.length };
}"""


def command(*arguments: object) -> str:
    common = ["--json", "--artifacts", WORK / "artifacts", "--recipe", ROOT / "recipes/public.toml"]
    return subprocess.check_output([TOOLKIT, *map(str, [*common, *arguments])], text=True)


def shown(artifact: str) -> Any:
    return json.loads(command("show", artifact))


def texts_of(artifact: str) -> list[str]:
    with TESTS[artifact].open(newline="") as file:
        rows = csv.DictReader(file) if TESTS[artifact].suffix == ".csv" else map(json.loads, file)
        return [row["text"] for row in rows]


def tell_agreement(place: str, artifact: str, answers: list[Any]) -> None:
    printed = [json.loads(line) for line in command("predict", artifact, TESTS[artifact]).splitlines()]
    pairs = zip(answers, printed, strict=True)
    same = sum(all(one.get(key) == other.get(key) for key in ["label", "fields"]) for one, other in pairs)
    print(f"{place}, {artifact}: {same} of {len(printed)} answers are those of `predict`", flush=True)


def engines() -> None:
    calibrations: dict[str, list[Any]] = {NATIVE: [], ONNX: []}
    for artifact in [NATIVE, ONNX] * ROUNDS:
        command("phase", "calibrate", "--force", "--threads", 1, "--only", artifact)
        command("phase", "stage", "--threads", 1, "--only", artifact)
        calibrations[artifact].append(shown(artifact)["calibration"])
    for key in ["latency_p50", "rss_MiB", "cold_ms", "size_MiB"]:
        native, onnx = (statistics.median(one[key] for one in found) for found in calibrations.values())
        print(f"{key}: native {native:.2f}, ONNX Runtime {onnx:.2f}, ratio {native / onnx:.2f}", flush=True)


def python() -> None:
    import toolkit

    print(f"the wheel has {next(ROOT.glob('dist/*.whl')).stat().st_size / 1e6:.1f} MB")
    for artifact in TESTS:
        tell_agreement("Python", artifact, toolkit.load(shown(artifact)["path"]).predict(texts_of(artifact)))


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def chromium() -> Iterator[Callable[[str, str, list[str]], Any]]:
    """Runs a script on an artifact and texts, each time in a new page."""
    from playwright.sync_api import sync_playwright

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=SITE))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, sync_playwright() as playwright:
        started = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), chromium_sandbox=os.getuid() != 0
        )

        def run(script: str, artifact: str, texts: list[str]) -> Any:
            shutil.copytree(shown(artifact)["path"], SITE / artifact, dirs_exist_ok=True)
            with started.new_page() as page:
                page.goto(f"http://127.0.0.1:{server.server_port}")
                return page.evaluate(script, [artifact, texts])

        yield run


def browser() -> None:
    shutil.rmtree(SITE, ignore_errors=True)
    SITE.mkdir()
    packages = [*map(str, ROOT.glob("dist/toolkit-*.tgz")), "@huggingface/transformers@4.3.2"]
    subprocess.run(
        ["npm", "install", "--silent", "--ignore-scripts", "--prefix", SITE, *packages], check=True
    )
    module = (SITE / "node_modules/toolkit/lib/toolkit_wasm_bg.wasm").read_bytes()
    print(f"the WebAssembly has {len(gzip.compress(module)) / 2**20:.2f} MiB gzipped")
    with chromium() as run:
        for artifact in TESTS:
            tell_agreement("Chromium", artifact, run(OURS_IN_A_PAGE, artifact, texts_of(artifact))["answers"])
        texts = texts_of(NATIVE)[::10]
        rounds = [
            (run(OURS_IN_A_PAGE, NATIVE, texts), run(PEER_IN_A_PAGE, ONNX, texts)) for _ in range(ROUNDS)
        ]
    for key in ["each", "cold"]:
        ours, peer = (statistics.median(one[key] for one in side) for side in zip(*rounds, strict=True))
        print(f"{key}, ms: ours {ours:.1f}, transformers.js {peer:.1f}", flush=True)


def files() -> None:
    """Our time is the whole command's. The peer's leaves out starting, loading, reading and writing."""
    import torch
    from transformers import pipeline

    torch.set_num_threads(2)
    texts = texts_of(NATIVE)
    steps = json.loads(command("phase", "train", "--only", "banking-minilm"))["steps"]
    trained = next(step["path"] for step in steps if step["phase"] == "train")
    peer = pipeline("text-classification", f"{trained}/model", device="cpu")
    ours = partial(command, "predict", NATIVE, TESTS[NATIVE], "--output", WORK / "answers.csv", "--threads")
    sides: dict[str, Callable[[], object]] = {
        "one worker": partial(ours, 1),
        "two workers": partial(ours, 2),
        "Transformers": partial(peer, texts, batch_size=32),
        "Transformers, sorted by length": partial(peer, sorted(texts, key=len), batch_size=32),
    }
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for name in [*sides] * ROUNDS:
        began = time.perf_counter()
        sides[name]()
        rates[name].append(len(texts) / (time.perf_counter() - began))
    for name, found in rates.items():
        print(f"{name}: {statistics.median(found):.0f} rows a second", flush=True)


if __name__ == "__main__":
    command("phase", "all", "--only", "banking-minilm", "--only", "snips-minilm")
    parts: list[Callable[[], None]] = [engines, python, browser, files]
    for part in parts:
        if len(sys.argv) == 1 or part.__name__ in sys.argv:
            part()
