"""A loaded bundle."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, overload

from ._bundle import MANIFEST, Source, open_predictor, read, read_manifest
from ._native import Error, Predictor
from ._rows import Prediction, Row, cells_of


class Model:
    """Any number of threads may use one at the same time. `load` makes it."""

    def __init__(self, source: Source, threads: int = 1) -> None:
        if threads < 1:
            raise ValueError("threads must be 1 or more")
        self._source = source
        self._threads = threads
        first = open_predictor(source)
        # It never predicts, so it is never held by a thread that a fork has lost.
        self._shared = first.share()
        self._idle = [first]
        self.columns: list[str] = first.columns()
        self.manifest: dict[str, Any] = read_manifest(source)

    @overload
    def predict(self, rows: Row, *, top: int = 0) -> Prediction: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, rows: Iterable[Row], *, top: int = 0) -> list[Prediction]: ...

    def predict(self, rows: Row | Iterable[Row], *, top: int = 0) -> Prediction | list[Prediction]:
        """Answers a text or a dict of columns, or each of several. `top` adds that many of the best labels.

        One row that cannot be answered raises `Error`. Among several, it gets `{"error": ...}`.
        """
        if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
            return _with_id(rows, self._answer(rows, top))
        # A DataFrame iterates over its columns' names.
        if hasattr(rows, "columns"):
            raise Error('a table is no list of rows\nhelp: give one column, or to_dict("records")')
        if self._threads == 1:
            return [self._answer_or_error(row, top) for row in rows]
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(lambda row: self._answer_or_error(row, top), rows))

    def _answer(self, row: object, top: int) -> Prediction:
        cells = cells_of(row, self.columns)
        with self._predictor() as predictor:
            answer: Prediction = json.loads(predictor.predict(cells, top))
        return answer

    def _answer_or_error(self, row: object, top: int) -> Prediction:
        try:
            return _with_id(row, self._answer(row, top))
        except Error as error:
            return _with_id(row, {"error": str(error).partition("\nhelp: ")[0]})

    @contextmanager
    def _predictor(self) -> Iterator[Predictor]:
        """One that no other thread has. It takes no lock, which a fork could leave held."""
        try:
            predictor = self._idle.pop()
        except IndexError:
            predictor = (self._shared and self._shared.share()) or open_predictor(self._source)
        try:
            yield predictor
        finally:
            self._idle.append(predictor)

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[dict[str, bytes], int]]:
        """The files go with it, since another machine lacks the folder."""
        files = {name: read(self._source, name) for name in [MANIFEST, *self.manifest["files"]]}
        return _unpickle, (files, self._threads)

    def __repr__(self) -> str:
        return f"<toolkit.Model {self.manifest['name']}>"


def _with_id(row: object, answer: Prediction) -> Prediction:
    if isinstance(row, Mapping) and "id" in row:
        return {"id": row["id"], **answer}
    return answer


# A pool sends the same model with every batch of rows, so the last one is kept.
_unpickled: list[Model] = []


def _unpickle(files: dict[str, bytes], threads: int) -> Model:
    for model in _unpickled:
        if model._source == files and model._threads == threads:
            return model
    model = Model(files, threads)
    _unpickled[:] = [model]
    return model


def load(path: str | os.PathLike[str], *, threads: int = 1) -> Model:
    """Checks a bundle's files against its manifest, and loads it. `threads` share the rows of a list."""
    # A channel's link is followed once, so that every file is of one version.
    return Model(Path(path).expanduser().resolve(), threads)
