"""The manual's links lead somewhere, and the code that the guides name is there."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "querylane_tui"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")])
GUIDES = [ROOT / "CONTRIBUTING.md", ROOT / "docs/architecture.md"]


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_the_guides_name_real_files_classes_and_functions(page):
    source = "\n".join(file.read_text() for file in PACKAGE.rglob("*.py"))
    words = set(re.findall(r"\w+", source))
    missing = []
    for name in re.findall(r"`([\w./]+)`", prose_of(page)):
        if re.search(r"\.py$|/$", name):
            if not any((folder / name).exists() for folder in (ROOT, PACKAGE, PACKAGE / "core")):
                missing.append(name)
        elif re.fullmatch(r"[A-Z][a-z]\w+(\.\w+)?|[a-z]+_\w+", name) and not words.issuperset(name.split(".")):
            missing.append(name)
    assert missing == []
