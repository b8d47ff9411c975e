"""Holds each table's CSV against what a browser shows: call `assert_csv_matches(page)`."""

import contextlib
import csv
import io
import re
from datetime import datetime

from onnxlab.schema.durations import UNITS_S

_READ = """async () => {
  const text = (element) => element?.textContent.trim() ?? "";
  const fetched = async (url) => {
    const reply = await fetch(url, { headers: { Accept: "text/html" } });
    return new DOMParser().parseFromString(await reply.text(), "text/html");
  };
  const rows = (sheet) => [...sheet.querySelectorAll("tbody tr")].map((row) =>
    [...row.cells].map((cell) => ({
      text: text(cell.querySelector(":scope > span")),
      note: text(cell.querySelector(":scope > small")),
      figure: cell.classList.contains("figure"),
    })));
  const tables = [];
  for (const link of document.querySelectorAll(".under a[download]")) {
    const under = (root) => root.querySelector(`.under a[download="${link.download}"]`).parentNode;
    const table = { name: link.download, rows: [] };
    table.header = [...under(document).previousElementSibling.querySelectorAll("th")]
      .map((th) => th.querySelector(".unseen") ? "" : text(th));
    for (let root = document; root;) {
      const links = [...under(root).closest("section").querySelectorAll("a")];
      const find = (words) => links.find((a) => words.test(text(a)))?.getAttribute("href");
      const all = under(root).querySelector("a[data-steers]")?.getAttribute("href");
      if (!all) table.rows.push(...rows(under(root).previousElementSibling));
      const next = all ?? find(/^(Older|More)$/);
      root = next && await fetched(next);
    }
    table.csv = await (await fetch(link.href)).text();
    tables.push(table);
  }
  return tables;
}"""
_SHOWN = re.compile(
    r"(?<![\w.±])((?:(?<!\d)[+-])?\d[\d,]*(?:\.(\d+))?(?:e([+-]\d+))?)( [kMGT]\b| [KMG]iB)?"
)
_SCALES = {" k": 1e3, " M": 1e6, " G": 1e9, " T": 1e12, " KiB": 2**10, " MiB": 2**20, " GiB": 2**30}
_INTERVAL = re.compile(r"[+-]?[\d,.]+%?( to |-)[+-]?[\d,.]+%?")


def _number(field):
    try:
        return float(field)
    except ValueError:
        return None


def _rounds_to(found, numbers):
    """Whether one of the numbers is the figure that was found, to the digits that it shows."""
    shown = float(found[1].replace(",", ""))
    step = 10.0 ** (int(found[3] or 0) - len(found[2] or ""))
    scales = {1, _SCALES.get(found[4], 1)}
    return any(abs(each / scale - shown) <= step * 0.501 for each in numbers for scale in scales)


def _says(field, text):
    """A page shortens ids, names and intervals, and shows times in its own zone."""
    if re.fullmatch(r"\d{4}-\d\d-\d\dT.*", field):
        return f"{datetime.fromisoformat(field).astimezone():%Y-%m-%d %H:%M:%S}".startswith(text)
    if interval := re.fullmatch(r"(\d+)([wdhms])", text):
        return text in field or _number(field) == int(interval[1]) * UNITS_S[interval[2]]
    return text in field or text.split()[0].removeprefix("...") in field.split("'", 1)[-1]


def _assert_cell(cell, fields):
    numbers = [each for each in map(_number, fields) if each is not None]
    text, figures = cell["text"], [*_SHOWN.finditer(cell["text"])]
    if text in ("", "-"):
        return
    if cell["figure"] and figures:
        assert all(_rounds_to(each, numbers) for each in figures), (cell, fields)
    else:
        as_number = _rounds_to(figures[0], numbers) if figures else text == "none" and 0 in numbers
        assert as_number or any(_says(field, text) for field in fields), (cell, fields)
    for part in filter(_INTERVAL.fullmatch, cell["note"].split(" · ")):
        assert all(_rounds_to(each, numbers) for each in _SHOWN.finditer(part)), (cell, fields)


def assert_csv_matches(page):
    """Every table on the page, through all its pages. Returns their CSV's rows, by table.

    Call it on a list's first page. A live page's tables can change between the two readings, as a
    token's last use does with the minute, so after a difference it is refreshed and read again."""
    page.wait_for_load_state()
    live = page.evaluate("Number(document.querySelector('main').dataset.live)")
    for _ in range(2 if live else 0):
        with contextlib.suppress(AssertionError):
            return _compare_tables(page)
        page.evaluate("import('/static/live.js').then((live) => live.refresh())")
    return _compare_tables(page)


def _compare_tables(page):
    exported = {}
    for table in page.evaluate(_READ):
        header, *lines = csv.reader(io.StringIO(table["csv"].removeprefix("\ufeff")))
        where = f"{table['name']} of {page.url}"
        assert len(set(header)) == len(header), f"{where}: {header}"
        assert len(lines) == len(table["rows"]), where
        for row, fields in zip(table["rows"], lines, strict=True):
            assert len(fields) == len(header), where
            for field in fields:
                assert field not in ("-", "'-"), f"{where}: an empty cell is not empty in {fields}"
                parts = field.lstrip("'").split(" · ")
                spans = [p for p in parts if _INTERVAL.fullmatch(p) or re.match(r"[\d.]+ \(\d", p)]
                assert not spans, f"{where}: {field!r} holds numbers as text"
            for name, cell in zip(table["header"], row, strict=True):
                if name:
                    _assert_cell(cell, fields)
        rows = [dict(zip(header, fields, strict=True)) for fields in lines]
        exported[table["name"].removesuffix(".csv")] = rows
    return exported
