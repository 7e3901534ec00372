"""The `--transforms` string: `name other(key=value, key="a value")`."""

import re
from typing import NamedTuple

from graphfold.errors import GraphfoldError

# A backslash that continues a shell's line reaches us when it stands inside single quotes.
_GAP = re.compile(r"(?:[\s,\ufeff]|\\(?=\s|$))*+")
_NAME = re.compile(r"(\w++)(\s*+\()?", re.ASCII)
_KEY = re.compile(r"(\w++)\s*+=\s*+", re.ASCII)
# As in the original, a backslash stays in the value, and a stray closing quote is dropped.
_VALUE = re.compile(
    r"""(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|([^\s,()="'\\]++))"?+'?+(?=[\s,)\\]|$)""", re.DOTALL
)


class Call(NamedTuple):
    name: str
    arguments: dict[str, list[str]]  # A key may be repeated.


def parse_transforms(text: str) -> list[Call]:
    scanner, calls = _Scanner(text), []
    while scanner.skip_gap():
        name, opening = scanner.take(_NAME, "a transform's name").groups()
        calls.append(Call(name, _arguments(scanner, name) if opening else {}))
    return calls


class _Scanner:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0

    def skip_gap(self) -> str:
        """Returns the next character, or nothing at the end."""
        self.take(_GAP, "a space")
        return self.text[self.position : self.position + 1]

    def take(self, pattern: re.Pattern[str], wanted: str) -> re.Match[str]:
        match = pattern.match(self.text, self.position)
        if match is None:
            rest = self.text[self.position : self.position + 30]
            raise GraphfoldError(
                f"--transforms: expected {wanted}, but found {repr(rest) if rest else 'the end'}. "
                'Write transforms as: remove_device strip_unused_nodes(type=float, shape="1,8")'
            )
        self.position = match.end()
        return match


def _arguments(scanner: _Scanner, name: str) -> dict[str, list[str]]:
    arguments: dict[str, list[str]] = {}
    while scanner.skip_gap() != ")":
        key = scanner.take(_KEY, f"KEY=VALUE or ')' in {name}")[1]
        value = scanner.take(_VALUE, f"a value for {key} in {name}")
        arguments.setdefault(key, []).append("".join(value.groups("")))
    scanner.position += 1
    return arguments
