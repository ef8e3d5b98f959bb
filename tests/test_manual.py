"""The manual names only commands, flags, make targets, pages and headings that exist."""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import pytest
import typer

import calibration.cli
import coordinator.cli.commands
import edge_runtime.cli.commands
import jetson_setup.cli

ROOT = Path(__file__).parents[1]
PROGRAMS = {
    "mute": typer.main.get_command(coordinator.cli.commands.app),
    "mute-node": typer.main.get_command(edge_runtime.cli.commands.app),
    "mute-setup": typer.main.get_command(jetson_setup.cli.app),
    "mute-calibrate": typer.main.get_command(calibration.cli.app),
}
TARGETS = re.findall(r"^([\w-]+):(?!=)", (ROOT / "Makefile").read_text(), re.M)
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
SPAN = re.compile(r"`([^`]+)`")
FLAG = re.compile(r"(?<![\w-])--?[a-z][\w-]*")
CALL = re.compile(rf"(?:^|\s)((?:make|{'|'.join(PROGRAMS)}) [^;&>#]+)")


def lines_in(text):
    """Command lines in shell blocks and code spans."""
    lines = [" ".join(span.split()) for span in SPAN.findall(BLOCK.sub("", text))]
    for language, block in BLOCK.findall(text):
        if language in ("", "sh"):
            lines += block.replace("\\\n", " ").replace("testbed> ", "mute ").splitlines()
    return [call for line in lines for call in CALL.findall(line)]


def rows_in(text):
    """Tables of commands leave out the program, which their header, heading or intro names."""
    program, prefix = "mute", None
    for line in text.splitlines():
        if named := re.match(r"(?:#+ )?`(mute[\w-]*)[` ]", line):
            program = named[1]
        elif header := re.match(r"\| (?:Command|Verb|`(mute[\w-]* \w+)`) \|", line):
            prefix = header[1] or program
        elif not line.startswith("|"):
            prefix = None
        elif prefix and line.startswith("| `"):
            first, rest = line.split(" | ", 1)
            takes = [span for span in SPAN.findall(rest) if span.startswith("--")]
            for span in SPAN.findall(re.sub(r", or `[^`]*`", "", first)):
                yield " ".join([prefix, span, *takes])


def choices(command):
    """The words that its first argument may be, if those are fixed."""
    kind = get_type_hints(command.callback)[command.params[0].name]
    return set(get_args(kind)) if get_origin(kind) is Literal else None


def wrong_words(command, words):
    """A capitalised word is a placeholder, and `a|b` stands for each."""
    if words and hasattr(command, "commands") and not words[0].startswith("-"):
        for name in words[0].split("|"):
            if name in command.commands:
                yield from wrong_words(command.commands[name], words[1:])
            else:
                yield name
        return
    flags = {flag for each in command.params for flag in each.opts + each.secondary_opts}
    yield from set(FLAG.findall(" ".join(words))) - flags - {"--help"}
    if words and re.match("[a-z]", words[0]) and (allowed := choices(command)):
        yield from set(words[0].split("|")) - allowed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def mistakes(page):
    text = page.read_text("utf-8")
    for line in [*lines_in(text), *rows_in(text)]:
        program, *words = line.replace("\\|", "|").split(" | ")[0].split()
        if program == "make":
            yield from (word for word in words[:1] if word not in TARGETS)
        else:
            yield from wrong_words(PROGRAMS[program], words)
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', BLOCK.sub("", text)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_a_page_names_only_what_exists(page):
    assert list(mistakes(page)) == []


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ("Run `mute\nforget`.", "forget"),
        ("Run `mute delete robot a`.", "robot"),
        ("Run `make manual ARGS=1`.", "manual"),
        ("```sh\nfor n in 1; do mute-node data lst; done\n```", "lst"),
        ("```sh\nmute-setup flash a \\\n  --force  # --why\n```", "--force"),
        ("```sh\ntestbed> receipt --yes\n```", "--yes"),
        ("## `mute-node`\n| Command | Does |\n| `run [--fast]` | It runs |", "--fast"),
        ("| Verb | Does |\n| `run` | Takes `--fast` |", "--fast"),
        ("| `mute-setup certs` | Does |\n| `list\\|renew` | It lists |", "renew"),
        ("[A page](gone.md)", "gone.md"),
        ("# Here\n[This](#here) and [that](page.md#there)", "page.md#there"),
    ],
)
def test_a_planted_mistake_is_found(tmp_path, text, wrong):
    (tmp_path / "page.md").write_text(text)
    assert list(mistakes(tmp_path / "page.md")) == [wrong]
