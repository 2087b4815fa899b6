"""The packages as installed, and `push` and `pull`. `make test-bindings` sets TOOLKIT."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
REPOSITORY = Path(__file__).parents[2]
# Its code points, UTF-16 units and bytes all differ in number.
START = "é🙂 "
CUES = {"refund": ["refund", "money"], "late": ["late", "slow"], "broken": ["cracked", "faulty"]}


def row(number):
    label = list(CUES)[number % 3]
    item = ["lamp", "rug", "desk"][number // 3 % 3]
    city = ["Oslo", "Lima", "Rome"][number // 9 % 3]
    text = f"{START}my {item} from {city} {CUES[label][number % 2]} {number}"
    return {"text": text, "note": "my parcel", "label": label, "fields": {"item": item, "city": city}}


ROWS = [row(number) for number in range(300, 340)]
TEXTS = [one["text"] for one in ROWS] + [f"{START}my rug from Oslo slow " * 60, "東京 [SEP] </s>\ttab"]


def toolkit(folder, *arguments, rows=(), env=None, status=0):
    """Runs the binary in `folder`, with a signing key of that folder's own."""
    own = {"XDG_CONFIG_HOME": str(folder / "config"), "HF_HOME": str(folder / "hf"), "NO_PROXY": "127.0.0.1"}
    lines = "".join(json.dumps(one) + "\n" for one in rows)
    done = subprocess.run(
        [os.environ["TOOLKIT"], *map(str, arguments)],
        cwd=folder,
        input=lines,
        env=os.environ | own | (env or {}),
        capture_output=True,
        text=True,
    )
    assert status is None or done.returncode == status, done.stderr
    return done


def printed(bundle, rows, *flags):
    """What `toolkit predict` answers."""
    rows = [{"text": one} if isinstance(one, str) else one for one in rows]
    lines = toolkit(bundle.parents[3], "predict", bundle, *flags, rows=rows).stdout.splitlines()
    return [json.loads(line) for line in lines]


def assert_same(found, expected, tolerance=1e-6):
    """Equal, but for the last digits of scores."""
    if isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance, rel=tolerance)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        for key in expected:
            # A quantile among rows that are nearly alike, which magnifies the last bits of the logits.
            assert_same(found[key], expected[key], 1e-3 if key == "novelty" else tolerance)
    elif isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, tolerance)
    else:
        assert found == expected


@contextmanager
def serving(handler):
    """The address of a server on the loopback address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A tiny model with each head, trained from the fixtures' random checkpoints and staged."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "recipes").mkdir()
    shutil.copy(Path(__file__).parent / "recipe.toml", folder / "recipes/default.toml")
    shutil.copytree(REPOSITORY / "tests/fixtures/families", folder / "bases")
    (folder / "rows.jsonl").write_text("".join(json.dumps(row(number)) + "\n" for number in range(240)))
    toolkit(folder, "phase", "all")
    return folder


@pytest.fixture(scope="session")
def bundles(project):
    entries = json.loads(toolkit(project, "list", "--json").stdout)
    return {
        entry["name"].removesuffix(".gguf-q8_0"): (project / entry["path"]).resolve() for entry in entries
    }


@pytest.fixture
def damaged(bundles, tmp_path):
    """A bundle with one bit of its weights changed."""
    copy = shutil.copytree(bundles["label"], tmp_path / "damaged", copy_function=shutil.copyfile)
    weights = next(copy.glob("*.gguf"))
    content = bytearray(weights.read_bytes())
    content[-100] ^= 1
    weights.write_bytes(content)
    return copy


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder outside the checkout, with the JavaScript package installed."""
    folder = tmp_path_factory.mktemp("site")
    package = max(REPOSITORY.glob("dist/toolkit-*.tgz"), key=os.path.getmtime)
    subprocess.run(["npm", "install", "--offline", "--silent", "--prefix", folder, package], check=True)
    return folder
