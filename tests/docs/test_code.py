"""Every shell and Python block of the manual runs, or says why not in `<!-- not run: WHY -->`.

A page's blocks run in order, in one folder and one namespace. Only their sampling is cut short.
"""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from matplotlib import pyplot

from tests.docs.pages import blocks_of, commands_of, each_page


@each_page
def test_a_page_runs(page, tmp_path, monkeypatch, request, chibi):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: pyplot.close("all"))
    namespace = {"__name__": "__main__"}
    for block in blocks_of(page):
        assert block.language in ("sh", "python", "toml", "text"), f"line {block.line}: no language"
        if block.language == "python":
            # The blank lines make a traceback give the line of the page.
            program = compile("\n" * (block.line - 1) + block.code, str(page), "exec")
        if block.excuse or block.language == "text":
            continue
        supply(request.getfixturevalue("given_files"), block.code)
        request.getfixturevalue("short_sampling")
        if block.language == "python":
            exec(program, namespace)
        if block.language == "toml":
            save_settings(block.code)
        for command in commands_of(block):
            run(chibi, command)


def supply(given_files, code):
    """The stand-ins that `code` names and does not make."""
    for path in given_files.iterdir():
        name = re.escape(path.name)
        is_made = re.search(rf"--out {name}|out=\"{name}|\bimage\([^)]*\"{name}", code)
        if re.search(rf"\b{name}\b", code) and not (is_made or Path(path.name).exists()):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, path.name)


def save_settings(code):
    assert tomllib.loads(code)
    if named := re.match(r"# (\S+\.toml)\n", code):
        Path(named[1]).write_text(code, encoding="utf-8")


def run(chibi, command):
    """One line of `chibi ...`, with its comment, globs and redirection."""
    if not (words := shlex.split(command, comments=True)):
        return
    assert words[0] == "chibi", f"mark this block as not run: {command}"
    words, target = (words[:-2], words[-1]) if ">" in words else (words, None)
    matches = [sorted(Path().glob(word)) if "*" in word else [] for word in words]
    arguments = [
        each for word, found in zip(words, matches, strict=True) for each in found or [word]
    ]
    result = chibi(*arguments[1:])
    assert result.exit_code == 0, f"{command}\n{result.output}"
    if target:
        Path(target).write_text(result.stdout, encoding="utf-8")


@pytest.mark.parametrize("command", ["chibi summary missing.zarr", "chibi info --colour", "ls"])
def test_a_wrong_command_fails_its_page(chibi, command):
    with pytest.raises(AssertionError):
        run(chibi, command)
