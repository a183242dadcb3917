"""What can be checked of every page without running it."""

import re
import shlex

import pytest
import yaml

from tests.docs.reference import ROOT, commands, commands_page, routes_page

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
EVERY_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@EVERY_PAGE
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    unlisted = [page.name for page in PAGES if f"({page.relative_to(ROOT).as_posix()})" not in readme]
    assert unlisted == ["README.md"]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "examples/release-gate/github-actions.yml"], ids=lambda page: page.stem
)
def test_commands_and_their_flags_exist(page):
    known = {name: {flag for each in found.params for flag in each.opts} for name, found in commands()}
    text = page.read_text(encoding="utf-8")
    shell = "".join(code for language, code in BLOCK.findall(text) if language in ("sh", "console"))
    shell = shell if page.suffix == ".md" else " ".join(text.split(">-")[1].split())
    for line in re.findall(r"(?<![\w/@.-])spanjudge [a-z].*", shell) + re.findall("`(spanjudge .*?)`", text):
        words = shlex.split(line, comments=True)
        flags = known.get(" ".join(words[:2]), known.get(" ".join(words[:3])))
        assert flags is not None and {word for word in words if word.startswith("--")} <= flags, line


@pytest.mark.sqlite_only
def test_every_file_of_rules_is_accepted(server):
    blocks = [
        code for page in PAGES for kind, code in BLOCK.findall(page.read_text("utf-8")) if kind == "yaml"
    ]
    filled = (re.sub(r"\$\{\w+\}", "sk-test-key", code) for code in blocks)
    files = [each for each in map(yaml.safe_load, filled) if each.keys() & {"rules", "connections"}]
    assert len(files) > 5
    for document in files:
        assert server.call("POST", "/configuration/apply", document, status=200, dryRun=True)["changes"]


@pytest.mark.sqlite_only
def test_the_generated_pages_are_current(server):
    assert (ROOT / "docs/commands.md").read_text(encoding="utf-8") == commands_page(), "Run make docs."
    assert (ROOT / "docs/routes.md").read_text(encoding="utf-8") == routes_page(server), "Run make docs."
