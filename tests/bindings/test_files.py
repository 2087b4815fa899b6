"""`predict --output`, on files that other programs write and read."""

from datetime import date, time, timedelta
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from conftest import ROWS, toolkit


def test_parquet_columns_keep_their_types(project, tmp_path):
    rows = ROWS[:3]
    table = pa.table(
        {
            "text": [row["text"] for row in rows],
            "at": pa.array([1714730400123456789, None, 0], pa.timestamp("ns")),
            "price": [Decimal("1.10"), Decimal("2.25"), None],
            "tags": [["a", "b"], [], None],
            "raw": [b"\xff", b"", None],
            "ratio": [float("inf"), 0.5, None],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=2, compression="zstd")
    toolkit(project, "predict", "label.gguf-q8_0", tmp_path / "in.parquet", "-o", tmp_path / "out.parquet")
    answered = pq.read_table(tmp_path / "out.parquet")
    assert answered.select(table.column_names).equals(table)
    assert answered["label"].to_pylist() == [row["label"] for row in rows]


def test_a_sheet_keeps_its_numbers_times_and_notes(project, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["text", "code", "price", "paid", "day", "time", "took"])
    cells = [ROWS[0]["text"], "007", -12.5, True]
    book.active.append([*cells, date(2026, 3, 5), time(9, 30), timedelta(hours=26), "a note"])
    book.save(tmp_path / "in.xlsx")
    toolkit(project, "predict", "label.gguf-q8_0", tmp_path / "in.xlsx", "-o", tmp_path / "out.xlsx")
    _, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert list(row[:9]) == [*cells, "2026-03-05", "09:30:00", "26:00:00", "a note", ROWS[0]["label"]]
