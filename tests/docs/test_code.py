"""Every shell and Python block of the manual runs, or says why not in `<!-- not run: WHY -->`.

A page's blocks run in order, in one folder and one namespace. Only their sampling is cut short.
"""

import re
import shlex
import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest
from matplotlib import pyplot

from tests.docs.pages import blocks_of, commands_of, each_page

GIVEN_RUNS = {
    "m87.zarr": "chibi image m87_lo.uvfits m87_hi.uvfits --out m87.zarr",
    "run.zarr": "chibi image jet_8GHz.uvfits jet_15GHz.uvfits --out run.zarr",
}


class Shell(NamedTuple):
    chibi: Callable
    given_files: Path
    earlier_outputs: dict[tuple[str, ...], Path]
    shelf: Path

    def supply(self, code):
        """The stand-ins that `code` names, and neither has nor makes."""
        for name in (*(each.name for each in self.given_files.iterdir()), *GIVEN_RUNS):
            is_made = re.search(rf"--out {name}|out=\"{name}|\bimage\([^)]*\"{name}", code)
            if is_made or Path(name).exists() or not re.search(rf"\b{name}\b", code):
                continue
            if name in GIVEN_RUNS:
                self.supply(GIVEN_RUNS[name])
                self.run(GIVEN_RUNS[name])
            else:
                copy(self.given_files / name, name)

    def run(self, command):
        """One line of `chibi ...`. A run or a report that another page has made is copied."""
        match shlex.split(command, comments=True):
            case []:
                pass
            case ["chibi", *words, ">", target]:
                Path(target).write_text(self.call(words), encoding="utf-8")
            case ["chibi", "image" | "report" as verb, *words, "--out", out] if not Path(
                out
            ).exists():
                self.make_once((verb, *words), out)
            case ["chibi", *words]:
                self.call(words)
            case _:
                pytest.fail(f"mark this block as not run: {command}")

    def make_once(self, words, out):
        if words in self.earlier_outputs:
            copy(self.earlier_outputs[words], out)
        else:
            self.call([*words, "--out", out])
            if Path(out).exists():
                self.earlier_outputs[words] = copy(Path(out), self.shelf / out)

    def call(self, words):
        matches = ((sorted(Path().glob(word)) if "*" in word else []) or [word] for word in words)
        result = self.chibi(*(each for found in matches for each in found))
        if result.exit_code:
            pytest.fail(f"chibi {shlex.join(words)}\n{result.output}")
        return result.stdout


def copy(path, target):
    return (shutil.copytree if path.is_dir() else shutil.copy)(path, target)


@pytest.fixture
def shell(chibi, given_files, earlier_outputs, short_sampling, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("page"))
    yield Shell(chibi, given_files, earlier_outputs, tmp_path_factory.mktemp("shelf"))
    pyplot.close("all")


@each_page
def test_a_page_runs(page, shell):
    namespace = {"__name__": "__main__"}
    for block in blocks_of(page):
        assert block.language in ("sh", "python", "toml", "text"), f"line {block.line}: no language"
        if block.language == "python":
            # The blank lines make a traceback give the line of the page.
            program = compile("\n" * (block.line - 1) + block.code, str(page), "exec")
        if block.excuse or block.language == "text":
            continue
        shell.supply(block.code)
        if block.language == "python":
            exec(program, namespace)
        if block.language == "toml":
            save_settings(block.code)
        for command in commands_of(block):
            shell.run(command)


def save_settings(code):
    assert tomllib.loads(code)
    if named := re.match(r"# (\S+\.toml)\n", code):
        Path(named[1]).write_text(code, encoding="utf-8")


@pytest.mark.parametrize("command", ["chibi summary missing.zarr", "chibi info --colour", "ls"])
def test_a_wrong_command_fails_its_page(shell, command):
    with pytest.raises(pytest.fail.Exception):
        shell.run(command)
