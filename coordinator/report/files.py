"""Writing a report's files."""

import csv
from collections.abc import Mapping
from pathlib import Path

from coordinator.report.history import History
from coordinator.report.page import page
from coordinator.report.series import Point, points


def write_page(file: Path, history: History, pictures: Mapping[str, bytes] | None = None) -> None:
    file.write_text(page(history, pictures or {}), encoding="utf-8")


def write_csv(file: Path, history: History) -> None:
    """A target stands behind its granularity, so a spreadsheet takes none for a formula."""
    deletes = {r.receipt.request: r.receipt.subject for r in history.requests}
    # With a byte-order mark, without which Excel guesses another encoding.
    with file.open("w", newline="", encoding="utf-8-sig") as stream:
        rows = ((*point, deletes.get(point.request or 0)) for point in points(history))
        csv.writer(stream).writerows([(*Point._fields, "deletes"), *rows])
