"""The npm package, in Node and in a browser."""

import gzip
import json
import os
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from playwright.sync_api import expect, sync_playwright

from conftest import REPOSITORY, ROWS, TEXTS, assert_same, printed, serving

PREDICT = """
import { readFileSync } from "node:fs";
import { load } from "toolkit";

const { bundle, rows, options } = JSON.parse(readFileSync(0, "utf8"));
try {
  console.log(JSON.stringify((await load(bundle)).predict(rows, options)));
} catch (error) {
  console.log(JSON.stringify(error.message));
}
"""


def in_node(site, bundle, rows, **options):
    """The answers, or the message that was thrown."""
    request = json.dumps({"bundle": str(bundle), "rows": rows, "options": options})
    command = ["node", "--input-type=module", "-e", PREDICT]
    return json.loads(
        subprocess.run(command, cwd=site, input=request, stdout=subprocess.PIPE, text=True).stdout
    )


def in_utf16(text, answer):
    for span in answer.get("spans", []):
        for key in ["start", "end"]:
            span[key] = len(text[: span[key]].encode("utf-16-le")) // 2
    return answer


@pytest.mark.parametrize("name", ["label", "spans", "record", "generator"])
def test_node_answers_as_the_command_does(site, bundles, name):
    expected = list(map(in_utf16, TEXTS, printed(bundles[name], TEXTS)))
    assert_same(in_node(site, bundles[name], TEXTS), expected)
    assert_same(in_node(site, bundles[name], TEXTS[0]), expected[0])


def test_a_pair_is_an_object_of_its_columns(site, bundles):
    assert_same(in_node(site, bundles["pair"], ROWS, top=2), printed(bundles["pair"], ROWS, "--top", 2))
    assert "text, note" in in_node(site, bundles["pair"], "one text")
    assert in_node(site, bundles["pair"], [{"id": 7, "text": "x"}]) == [
        {"id": 7, "error": "the row has no `note`"}
    ]


def test_a_changed_file_and_an_onnx_bundle_are_refused(site, bundles, damaged):
    assert "model-q8_0.gguf" in in_node(site, damaged, "x")
    assert "gguf-q8_0 export" in in_node(site, bundles["label.onnx-int8"], "x")


def test_node_loads_from_an_address(site, bundles):
    with serving(partial(SimpleHTTPRequestHandler, directory=bundles["label"])) as address:
        assert in_node(site, address, TEXTS[0])["label"] == ROWS[0]["label"]
        assert "404" in in_node(site, f"{address}/nothing", "x")


def test_the_webassembly_is_at_most_2_mib_gzipped(site):
    module = site / "node_modules/toolkit/lib/toolkit_wasm_bg.wasm"
    assert len(gzip.compress(module.read_bytes())) <= 2 * 2**20


def test_the_example_page_classifies_and_marks_as_one_types(site, bundles):
    shutil.copytree(REPOSITORY / "examples/browser", site, dirs_exist_ok=True)
    (site / "classifier").symlink_to(bundles["label"])
    (site / "extractor").symlink_to(bundles["spans"])
    row = ROWS[0]
    with (
        serving(partial(SimpleHTTPRequestHandler, directory=site)) as address,
        sync_playwright() as playwright,
    ):
        # Chromium's sandbox does not start as root.
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), chromium_sandbox=os.getuid() != 0
        )
        page = browser.new_page()
        page.goto(address)
        expect(page.locator("#status")).not_to_contain_text("Loading", timeout=60_000)
        page.locator("#text").press_sequentially(row["text"])
        expect(page.locator("#label")).to_contain_text(row["label"])
        expect(page.locator("mark")).to_have_text(list(row["fields"].values()))
        page.locator("#text").fill("<b>my rug</b>")
        expect(page.locator("#marked")).to_have_text("<b>my rug</b>")
