"""What the manual names exists, and what exists is in the manual."""

import re

import chibi_fn
from chibi_fn.cli import main
from tests.docs.pages import PAGES, ROOT, blocks_of, commands_of, each_page, prose_of, text_of

OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")
OTHER_PROGRAMS = re.compile(r"\b(dask|curl|pip|pytest)\b")


def options_of(command):
    return {name for each in command.params for name in each.opts + each.secondary_opts}


def links_of(page):
    return re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", prose_of(page))


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def snippets_of(page):
    """Inline code and shell commands."""
    commands = (each for block in blocks_of(page) for each in commands_of(block))
    return [*re.findall(r"`([^`]+)`", prose_of(page)), *commands]


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in links_of(page):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


@each_page
def test_commands_and_options_exist(page):
    scripts = "".join(map(text_of, [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/**/*.py")]))
    known = {"--help", "--version"}.union(*map(options_of, main.commands.values()))
    known |= set(re.findall(r'"(--[\w-]+)"', scripts))
    for snippet in snippets_of(page):
        if named := re.match(r"chibi ([a-z][\w-]*)", snippet):
            assert set(OPTION.findall(snippet)) <= {"--help", *options_of(main.commands[named[1]])}
        elif not OTHER_PROGRAMS.search(snippet):
            assert set(OPTION.findall(snippet)) <= known
        for folder, name in re.findall(r"python -m (benchmarks|examples)\.([a-z]\w*)", snippet):
            assert (ROOT / folder / name).with_suffix(".py").exists()


def test_every_command_and_option_is_in_the_manual():
    manual = "".join(map(text_of, PAGES))
    assert [name for name in main.commands if f"chibi {name}" not in manual] == []
    named = set(OPTION.findall(manual))
    options = [each for c in main.commands.values() for each in c.params if each.opts[0][0] == "-"]
    assert [each.opts for each in options if not named & {*each.opts, *each.secondary_opts}] == []


def test_the_api_page_lists_exactly_the_public_names():
    rows = re.findall(r"^\| (`.+?) \|", prose_of(ROOT / "docs" / "api.md"), re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)", " ".join(rows))) == chibi_fn.__all__


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {ROOT / path for path, _ in links_of(readme)}


def test_every_picture_is_shown():
    shown = {(page.parent / path).resolve() for page in PAGES for path, _ in links_of(page)}
    assert {each.resolve() for each in ROOT.glob("docs/**/*.png")} <= shown
