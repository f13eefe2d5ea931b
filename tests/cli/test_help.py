import re

import pytest

from nnfs_cli.cli import COMMANDS


def test_help_lists_every_command_with_complete_sentence(nnet):
    page = nnet("--help").stdout
    assert re.findall(r"(?m)^  (\w+) .*\w\W?\.$", page.partition("Commands:")[2]) == list(COMMANDS)
    assert "\\" not in page


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_describes_every_parameter_without_markup(nnet, command):
    page = nnet(command, "--help").stdout
    usage = rf"Usage: nnet {command} \[OPTIONS\]( [A-Z|]+| \[[A-Z=]+\]\.\.\.| [A-Z]+\.\.\.)*"
    assert re.fullmatch(usage, page.splitlines()[0])
    assert not re.search(r"[{}<>\\]", page)
    entries = re.findall(r"(?m)^  \S.*", page[re.search("Arguments:|Options:", page).end() :])
    assert entries and all(re.search(r"\S  +\S", entry) for entry in entries)
    assert max(map(len, page.splitlines())) <= 80


def test_missing_argument_prints_usage(nnet):
    message = nnet("predict", status=2).stderr
    assert message.startswith("Usage: nnet predict [OPTIONS] RUN FILE [KEY=VALUE]...\n")
