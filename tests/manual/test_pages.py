"""Checks that whatever the manual names exists. Nothing here starts a process."""

import re
import shlex

import pytest
import typer

from onnxlab.schema.pipeline import parse_pipeline
from onnxlab.schema.spec import parse_spec
from onnxlab.schema.spec_file import read_spec
from onnxlab.schema.suite_file import parse_suite
from onnxlab_cli.main import app
from tests.contract import surface
from tests.manual.pages import PAGES, ROOT, blocks, commands

every_page = pytest.mark.parametrize("page", PAGES)


@pytest.fixture(scope="module")
def cli():
    return typer.main.get_command(app)


@pytest.fixture(scope="module")
def flags():
    return {fact.split()[-1] for fact in surface.other_facts()} | {"--help"}


@every_page
def test_commands_parse_and_their_flags_exist(page, cli, flags):
    for line in commands(PAGES[page]):
        words = shlex.split(re.sub(r" > .*| &$|\$\(date.*\)", "", line))
        if "onnxlab" not in words:
            continue
        command, words = cli, words[words.index("onnxlab") + 1 :]
        while words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words.pop(0)]
        assert not hasattr(command, "commands") or not words or words[0].startswith("-"), line
        command.make_context(line, words)  # It raises on a flag or a value that it does not take.
    for span in re.findall(r"`(onnxlab [^`]+)`", PAGES[page]):
        assert {*re.findall(r"--[\w-]+", span)} <= flags, span


@every_page
def test_specs_are_valid(page):
    for block in blocks(PAGES[page], "toml"):
        if "[[stages]]" in block:
            assert parse_pipeline(block.encode(), page).stages
        elif "[[models]]" in block:
            assert parse_suite(block.encode(), "suite.toml")
        else:
            assert parse_spec(read_spec(block.encode())).model_fields_set


@every_page
def test_links_lead_to_a_page_and_a_heading(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        assert_exists(folder / (target or page), anchor)


def test_the_changelogs_links_into_the_manual_still_lead_somewhere():
    links = re.findall(r"\]\((docs/[^)#]*)#?([^)]*)\)", (ROOT / "CHANGELOG.md").read_text())
    assert links
    for target, anchor in links:
        assert_exists(ROOT / target, anchor)


def assert_exists(path, anchor):
    assert path.exists(), path
    titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else ()
    slugs = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}
    assert anchor in {"", *slugs}, f"{path.name}#{anchor}"


def test_the_readme_links_to_every_page():
    assert {*re.findall(r"\]\(docs/([\w-]+\.md)", PAGES["README.md"])} == {*PAGES} - {"README.md"}


def test_the_scripts_that_give_the_benchmarks_exist():
    scripts = re.findall(r"\b(?:benchmarks|tests)/[\w/]+\.py", PAGES["benchmarks.md"])
    assert scripts
    assert [script for script in scripts if not (ROOT / script).exists()] == []


def test_the_source_has_every_code_that_troubleshooting_explains():
    folders = ("onnxlab", "api", "cli", "db", "workers")
    source = "".join(path.read_text() for each in folders for path in (ROOT / each).rglob("*.py"))
    first_cells = re.findall(r"^\| ([^|]+)", PAGES["troubleshooting.md"], re.MULTILINE)
    codes = re.findall(r"`([a-z_]+)`", "".join(first_cells))
    assert codes
    assert [code for code in codes if f'"{code}"' not in source] == []
