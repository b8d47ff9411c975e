from onnxlab.report import cells
from onnxlab.report.sections import Section
from onnxlab.report.table import Cell, Table
from onnxlab.report.writers.csv_text import table_to_csv
from onnxlab.report.writers.markdown import sections_to_markdown
from onnxlab.report.writers.notebook import sections_to_html, sections_to_plain

TABLE = Table(
    ["", "p50", "interval", "GPU"],
    [
        ["absent", cells.number(None), cells.interval(None, None), cells.number(None)],
        ["=slow", cells.number(1234.56, "ms"), cells.interval(1200, 1300), cells.number(None)],
        ["broken", Cell("failed", numeric=True), cells.interval(None, None), cells.number(None)],
        ["fast", cells.number(9.5, "ms"), cells.interval(9, 10), cells.number(None)],
    ],
)


def test_rows_sort_by_value_with_words_and_then_gaps_last():
    def order(column, descending):
        return [row[0].text for row in TABLE.sorted_by(column, descending=descending).rows]

    assert order(1, False) == ["fast", "=slow", "broken", "absent"]
    assert order(1, True) == ["=slow", "fast", "broken", "absent"]
    assert order(2, False)[:2] == ["fast", "=slow"]


def test_csv_holds_unrounded_values_one_to_a_field():
    assert table_to_csv(TABLE.without_empty_columns()).removeprefix("\ufeff").splitlines() == [
        "configuration,p50 ms,p50 note,p50 ms low,p50 ms high",
        "absent,,,,",
        "'=slow,1234.56,,1200,1300",
        "broken,,failed,,",
        "fast,9.5,,9,10",
    ]


def test_a_column_of_numbers_aligns_right_even_if_all_are_absent():
    assert "| :-- | --: | --: | --: |" in sections_to_markdown([Section("Times", [TABLE])])


def test_text_stays_text_in_cells_headers_and_titles():
    nasty = "<b>|\n\x1b"
    sections = [Section(nasty, [Table([nasty], [[nasty]])])]
    assert sections_to_plain(sections).count(r"<b>|\n\x1b") == 3
    assert sections_to_html(sections).count(r"&lt;b&gt;|\n\x1b") == 3
    assert sections_to_markdown(sections).count(r"\<b\>\|\\n\\x1b") == 3
