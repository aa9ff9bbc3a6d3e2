import re
from pathlib import Path

import pytest

import fedcredal as fc
from fedcredal.study.study import key_descriptions

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *(
        ROOT / folder / "README.md"
        for folder in ("server", "simulations", "simulations/papers", "sites")
    ),
]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run_and_save_a_predictor(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / page).read_text(encoding="utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert fc.load("predictor.json") == names["predictor"]


def test_the_worked_example_holds():
    [example] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/concepts.md").read_text("utf-8"), re.S
    )
    exec(example, names := {})
    assert names["predictor"].binding_site == "south"


def test_the_table_of_keys_says_what_help_says():
    text = (ROOT / "docs" / "study.md").read_text(encoding="utf-8").partition("## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|.*?\| (.*) \|$", text, re.MULTILINE)
    assert dict(rows) == key_descriptions()


def test_every_page_that_the_source_points_to_exists():
    sources = (path.read_text("utf-8") for path in (ROOT / "fedcredal").rglob("*.py"))
    pages = {page for text in sources for page in re.findall(r"docs/[\w/-]+\.md", text)}
    assert pages
    assert [page for page in pages if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
