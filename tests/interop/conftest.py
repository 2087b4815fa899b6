"""Checks against outside tools, on the real SmolLM2. `make interop` runs them and sets TOOLKIT and BUILD."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
REPOSITORY = Path(__file__).parents[2]
BUILD = Path(os.environ["BUILD"])
BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"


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


@pytest.fixture(scope="session")
def staged():
    """The default recipe's bundles, by name. The work is kept, so only the first run trains."""
    artifacts = ["--artifacts", BUILD / "interop"]
    toolkit(REPOSITORY, "phase", "all", *artifacts)
    entries = json.loads(toolkit(REPOSITORY, "list", "--json", *artifacts))
    return {entry["name"]: Path(entry["path"]) for entry in entries if entry["selected"]}
