"""Reads the manual's pages, and the commands on them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(text):
    """Yield the lines of shell that use onnxlab, without their comments and with the optional
    flags that they show in brackets."""
    for block in blocks(text, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if re.match(r"(\w+=\S+ )*(onnxlab|curl|python -c|status=\$\(curl) ", line):
                yield re.sub(r" \[(--[^]]+)]", r" \1", re.sub(r"\s+# .*", "", line))
