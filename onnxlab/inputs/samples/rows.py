"""Reads the rows of CSV, Parquet, JSON Lines and text files, one after the other."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxlab.errors import InputError
from onnxlab.inputs.samples import formats
from onnxlab.inputs.samples.finding import suffix_of

_INDEX_COLUMN = re.compile(r"|Unnamed: 0|__index_level_\d+__")
"""What pandas calls the row numbers that it saves."""
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_HINT = "Save it as CSV in UTF-8 with one sample in each row, as Parquet or as JSON Lines."


def as_number(cell: Any) -> float | None:
    """Return a cell's number, written with a decimal point or a comma, or None if it is none."""
    if isinstance(cell, str) and re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", cell.strip()):
        cell = cell.replace(",", ".")
    try:
        return float(cell)
    except (TypeError, ValueError):
        return None


class RowFile:
    """A table in a file. A text file is a table of one column, `text`."""

    def __init__(self, name: str, path: Path, *, has_header: bool | None = None) -> None:
        """By default, a CSV file has a header if its first row holds anything but numbers."""
        self.name, self._path, self._suffix = name, path, suffix_of(name)
        first = next(self._all_rows(), [])
        if self._suffix not in (".csv", ".tsv"):
            has_header = True
        elif has_header is None:
            counting = first[1:] and first == [str(n) for n in range(len(first))]  # From pandas.
            has_header = bool(counting) or any(c and as_number(c) is None for c in first)
            has_header |= first[:2] == ["", "0"]
        self.has_header, self.width = has_header, len(first)
        names = [each.strip() for each in first] if has_header else [*map(str, range(len(first)))]
        self.columns = {n: place for place, n in enumerate(names) if not _INDEX_COLUMN.fullmatch(n)}
        """The place of each column in a row, by its name."""

    def __iter__(self) -> Iterator[list[Any]]:
        rows = self._all_rows()
        if self.has_header:
            next(rows, None)
        for number, row in enumerate(rows, 1):
            if len(row) != self.width:
                message = f"Row {number} of {self.name} has {len(row)} cells, and not {self.width}."
                hint = "Remove any lines above the header, and quote a cell that has a comma."
                raise InputError("bad_sample", message, hint)
            yield row

    def _all_rows(self) -> Iterator[list[Any]]:
        readers = {".parquet": self._parquet, ".jsonl": self._json_lines, ".txt": self._text}
        with formats.explained(self.name, self._path, _HINT):
            yield from readers.get(self._suffix, self._csv)()

    def _lines(self) -> Iterator[str]:
        with self._path.open(encoding="utf-8-sig", newline="") as file:
            yield from file

    def _text(self) -> Iterator[list[Any]]:
        yield ["text"]
        yield from ([line.strip()] for line in self._lines() if line.strip())

    def _csv(self) -> Iterator[list[Any]]:
        first = re.sub(r'"[^"]*"', "", next((line for line in self._lines() if line.strip()), ""))
        # A comma comes last, since it may be a decimal one.
        delimiter = next((each for each in "\t;" if each in first), ",")
        for row in csv.reader(self._lines(), delimiter=delimiter, skipinitialspace=True):
            if delimiter == "," and (cell := next(filter(_THOUSANDS.fullmatch, row), None)):
                message = f"In {self.name}, the comma in {cell} may mark thousands or decimals."
                raise InputError("bad_sample", message, "Write it with a decimal point, or none.")
            if any(cell.strip() for cell in row):
                yield row

    def _json_lines(self) -> Iterator[list[Any]]:
        keys: list[Any] = []
        for line in (line for line in self._lines() if line.strip()):
            record = dict(json.loads(line))
            if not keys:
                yield (keys := [*record])
            yield [record.get(key) for key in keys]

    def _parquet(self) -> Iterator[list[Any]]:
        try:
            from pyarrow.parquet import ParquetFile
        except ImportError as error:
            hint = "Run `pip install pyarrow` on the server and its hosts, or save it as CSV."
            raise InputError("needs_extra", "Reading Parquet needs pyarrow.", hint) from error
        with self._path.open("rb") as file:
            table = ParquetFile(file)
            yield table.schema_arrow.names
            for batch in table.iter_batches(1024, use_threads=False):
                yield from map(list, zip(*(c.to_pylist() for c in batch.columns), strict=True))
