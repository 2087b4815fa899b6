"""Checks against outside tools, on real bases. `make interop` runs them and sets TOOLKIT and BUILD."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
REPOSITORY = Path(__file__).parents[2]
BUILD = Path(os.environ["BUILD"])
os.environ["XDG_CONFIG_HOME"] = str(BUILD / "interop-config")
BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def toolkit(folder, *arguments, rows=(), env=None):
    """Runs the binary in `folder` and returns its standard output."""
    command = [os.environ["TOOLKIT"], *map(str, arguments)]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    env = {**os.environ, **(env or {})}
    return subprocess.run(
        command, cwd=folder, input=lines, env=env, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def phase(folder, name, *settings, env=None):
    """Runs a phase and returns each step's folder, by `PHASE NAME`."""
    sets = [word for setting in settings for word in ("--set", setting)]
    steps = json.loads(toolkit(folder, "phase", name, "--json", *sets, env=env))["steps"]
    return {f"{step['phase']} {step['name']}": Path(step["path"]) for step in steps}


def write_project(folder, kind, rows, model):
    """One task whose rows are its own validation set, and the model `m`."""
    (folder / "recipes").mkdir()
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    task = f"[tasks.t]\nkind = '{kind}'\ntrain = '../rows.jsonl'\nvalidation = '../rows.jsonl'"
    (folder / "recipes/default.toml").write_text(f"{task}\n[models.m]\ntask = 't'\n{model}")


def example_rows(split):
    lines = (REPOSITORY / f"datasets/support/{split}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def conda_package(name, spec):
    """The prefix of a conda-forge package, installed on first use."""
    prefix = BUILD / name
    if not (prefix / "conda-meta").exists():
        assert shutil.which("micromamba"), f"micromamba is needed to install {spec}"
        subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", spec], check=True)
    return prefix


def stage(folder, artifacts):
    """The bundles of the recipe in `folder`, by name. The work is kept, so only the first run trains."""
    toolkit(folder, "phase", "all", "--artifacts", artifacts)
    entries = json.loads(toolkit(folder, "list", "--json", "--artifacts", artifacts))
    return {entry["name"]: Path(entry["path"]) for entry in entries if entry["selected"]}


@pytest.fixture(scope="session")
def staged():
    return stage(REPOSITORY, BUILD / "interop")


@pytest.fixture(scope="session")
def heads():
    """Two layers of MiniLM with each kind of head, briefly trained."""
    folder = BUILD / "interop-heads"
    (folder / "recipes").mkdir(parents=True, exist_ok=True)
    rows = [row | {"labels": [row["label"], *row["fields"]]} for row in example_rows("train")[::2]]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    recipe = ""
    for name, kind, column in [
        ("label", "classify", "label"),
        ("labels", "classify", "labels"),
        ("spans", "extract", "fields"),
    ]:
        recipe += f"tasks.{name} = {{ kind = '{kind}', train = '../rows.jsonl', label = '{column}' }}\n"
        recipe += f"models.{name} = {{ task = '{name}', base = '{MINILM}', layers = [0, 1], train.epochs = 2"
        # Transformers' BERT classifier reads the first token.
        recipe += ", pooling = 'first' }\n" if kind == "classify" else " }\n"
    (folder / "recipes/default.toml").write_text(recipe)
    return stage(folder, folder / "artifacts")
