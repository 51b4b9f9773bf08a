"""Every Python snippet in the README and the manual runs, page by page."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
SNIPPETS = {
    page.name: snippets
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (snippets := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", SNIPPETS)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    try:
        for snippet in SNIPPETS[page]:
            exec(compile(snippet, page, "exec"), namespace)
    finally:
        plt.close("all")


def test_the_specification_names_functions_that_exist():
    from pkgutil import resolve_name

    pages = "".join(
        (ROOT / "docs" / f"{n}.md").read_text("utf-8")
        for n in ("specification", "specification-missing", "contributing")
    )
    names = re.findall(
        r"`((?:_data|_kernels|_model|_engine|_estimators|sensitivity|metrics|diagnostics)\.[\w.]+)`",
        pages,
    )
    assert len(names) > 20
    for name in names:
        assert resolve_name(f"skjm.{name}")
