"""A bundle's files, in a folder or in memory."""

import importlib.util
import json
import os
from pathlib import Path
from typing import Any

from ._native import Error, Predictor, use_onnx_runtime

MANIFEST = "manifest.json"

Source = Path | dict[str, bytes]


def read(source: Source, name: str) -> bytes:
    try:
        return (source / name).read_bytes() if isinstance(source, Path) else source[name]
    except OSError as error:
        raise Error(f"cannot read {error.filename}: {error.strerror}\nhelp: name a bundle's folder") from None


def read_manifest(source: Source) -> dict[str, Any]:
    try:
        return dict(json.loads(read(source, MANIFEST)))
    except (ValueError, TypeError) as error:
        raise Error(f"{MANIFEST} is damaged: {error}\nhelp: copy the bundle again") from None


def open_predictor(source: Source) -> Predictor:
    """Checks each file against the manifest."""
    if str(read_manifest(source).get("export")).startswith("onnx") and not os.environ.get("ORT_DYLIB_PATH"):
        use_onnx_runtime(_onnx_runtime())
    return Predictor.open(source) if isinstance(source, Path) else Predictor.from_bytes(source)


def _onnx_runtime() -> Path:
    """The library in Python's `onnxruntime` package, which is not imported."""
    package = importlib.util.find_spec("onnxruntime")
    for folder in (package and package.submodule_search_locations) or []:
        for pattern in ["libonnxruntime.so*", "libonnxruntime.*dylib", "onnxruntime.dll"]:
            for library in Path(folder, "capi").glob(pattern):
                return library
    raise Error(
        "an ONNX bundle needs ONNX Runtime\n"
        "help: pip install onnxruntime; or load a gguf-q8_0 bundle, which the native engine runs"
    )
