"""`push` and `pull`, against moto's S3 server and a stand-in for the hub."""

import json
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
from moto.server import ThreadedMotoServer

from conftest import ROWS, serving, toolkit
from stand_in_hub import TOKEN, Hub


@pytest.fixture(scope="module")
def s3_address():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(s3_address):
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
    client = boto3.client("s3", "us-east-1", endpoint_url=s3_address, **keys)
    bucket = f"bucket-{time.time_ns()}"
    client.create_bucket(Bucket=bucket)

    def replace(name, content):
        for entry in client.list_objects_v2(Bucket=bucket)["Contents"]:
            if entry["Key"].endswith(name):
                client.put_object(Bucket=bucket, Key=entry["Key"], Body=content)

    env = {name.upper(): value for name, value in keys.items()}
    env |= {"AWS_ENDPOINT_URL": s3_address, "AWS_ENDPOINT_URL_S3": s3_address}
    return SimpleNamespace(url=f"s3://{bucket}/our models/é", env=env, replace=replace)


@pytest.fixture
def hub():
    state = Hub.empty()

    def replace(name, content):
        for files in state.commits.values():
            files[name] = content

    with serving(state) as address:
        env = {"HF_ENDPOINT": address, "HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "0"}
        yield SimpleNamespace(url="hf://team/intent", env=env, replace=replace, state=state)


@pytest.fixture(params=["s3", "hub"])
def remote(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def push(project):
    def run(remote, name="label.gguf-q8_0", status=0):
        return toolkit(project, "push", name, remote.url, "--json", env=remote.env, status=status)

    return run


@pytest.fixture
def pull(project, tmp_path):
    """On another machine, which was given the signer's key."""

    def run(remote, *flags, url=None, status=0):
        key = project / "config/toolkit/signing.pub.pem"
        return toolkit(
            tmp_path, "pull", url or remote.url, "--key", key, *flags, env=remote.env, status=status
        )

    return run


def assert_nothing_shows(folder):
    assert not list(folder.glob("artifacts/**/manifest.json"))
    assert not list(folder.glob("*copy*"))


def test_a_pulled_bundle_is_the_pushed_one(remote, push, pull, bundles, tmp_path):
    push(remote, "label.onnx-int8")
    pull(remote, "--output", "copy")
    subprocess.run(["diff", "-r", bundles["label.onnx-int8"], tmp_path / "copy"], check=True)
    assert "is in the way" in pull(remote, "--output", "copy", status=2).stderr


def test_a_pull_stages_the_latest_push_or_a_pinned_one(remote, push, pull, tmp_path):
    first = json.loads(push(remote).stdout)
    push(remote, "spans.gguf-q8_0")
    assert json.loads(pull(remote, "--json").stdout)["name"] == "spans.gguf-q8_0"
    assert json.loads(pull(remote, "--json", url=first["pinned"]).stdout)["digest"] == first["digest"]
    answer = toolkit(tmp_path, "predict", "label.gguf-q8_0", rows=ROWS[:1]).stdout
    assert json.loads(answer)["label"] == ROWS[0]["label"]
    assert toolkit(tmp_path, "ledger").stdout.count(f"from {remote.url}") == 2


@pytest.mark.parametrize("name", ["model-q8_0.gguf", "evidence.json", "manifest.json"])
def test_a_changed_file_is_never_shown(remote, push, pull, tmp_path, name):
    push(remote)
    remote.replace(name, b"{}")
    for flags in [[], ["--output", "copy"]]:
        assert pull(remote, *flags, status=None).returncode != 0
    assert_nothing_shows(tmp_path)


def test_an_unknown_signer_is_refused(remote, push, tmp_path):
    push(remote)
    refused = toolkit(tmp_path, "pull", remote.url, env=remote.env, status=None)
    assert refused.returncode != 0
    assert "--key" in refused.stderr
    assert_nothing_shows(tmp_path)


def test_a_push_leaves_no_file_of_the_last_bundle(hub, push, bundles):
    push(hub, "label.onnx-int8")
    push(hub)
    latest = next(reversed(hub.state.commits.values()))
    assert set(latest) == {file.name for file in bundles["label"].iterdir()}


def test_a_pull_brings_later_evidence(s3, push, pull, project, tmp_path):
    def evidence(done):
        return (Path(json.loads(done.stdout)["path"]) / "evidence.json").read_text()

    push(s3)
    first = evidence(pull(s3, "--json"))
    time.sleep(1)
    toolkit(project, "phase", "calibrate", "--force", "--only", "label.gguf-q8_0")
    toolkit(project, "phase", "stage", "--only", "label.gguf-q8_0")
    push(s3)
    later = evidence(toolkit(project, "show", "label.gguf-q8_0", "--json"))
    assert evidence(pull(s3, "--json")) == later != first


def test_a_pull_fills_the_folder_behind_a_link(s3, push, pull, tmp_path):
    push(s3)
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    pull(s3, "--output", "link")
    assert (tmp_path / "real/manifest.json").exists()


def test_a_push_that_breaks_off_leaves_the_last_one(hub, push, pull):
    push(hub)
    hub.state.store_is_full = True
    assert "the storage is full" in push(hub, "spans.gguf-q8_0", status=2).stderr
    assert json.loads(pull(hub, "--json").stdout)["name"] == "label.gguf-q8_0"


def test_errors_name_the_remedy_and_no_secret(s3, hub, push, pull):
    assert "holds no bundle" in pull(hub, status=2).stderr
    hub.env["HF_TOKEN"] = "wrong"
    assert "HF_TOKEN" in push(hub, status=2).stderr
    s3.url = "s3://no-such-bucket/intent"
    message = push(s3, status=2).stderr
    assert "the bucket's name" in message
    assert "Signature" not in message
    assert "s3://BUCKET/PREFIX" in pull(s3, url="ftp://host/x", status=2).stderr
