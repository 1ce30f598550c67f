"""Lines as a Python caller gives them, checked as a file's would be."""

from collections.abc import Iterable

from sbnmt_jax.data import cleaning, text
from sbnmt_jax.runtime.errors import UserError


def checked_lines(lines: Iterable[str], name: str = "The input") -> list[str]:
    """A line as read from a file loses its line end. A text of several lines keeps them all."""
    if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
        raise UserError(f'{name} must be a list of lines, such as ["A dog runs."].')
    checked = []
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str) or text.INVALID.search(line):
            raise UserError(f"{name}, line {number}: {line!r:.40} is not valid text.")
        text.check_line(line, name, number)
        checked.append(line if "\n" in line[:-1] else line.rstrip("\n"))
    return checked


def checked_affixes(given: Iterable[str] | None, name: str, lines: int) -> list[str]:
    """One for each line, of which a blank one forces nothing."""
    if given is None:
        return [""] * lines
    cleaned = map(cleaning.clean, checked_lines(given, name))
    found = [affix if cleaning.is_visible(affix) else "" for affix in cleaned]
    text.check_aligned(["The input", name], [lines, len(found)])
    return found
