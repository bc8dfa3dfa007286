"""Gets a prompt past IPython as it was typed. IPython would strip a leading `>>>`, and read a closing `?` as help."""

import ast
import re
import tokenize

CELL_MAGIC = re.compile(r"\s*%%agent(?:[ \t]+(.*?))?\s*")
RECORD = re.compile(r"record(\s|$)")
LINE_MAGIC = re.compile(r"([ \t]*)([^%#]*?[=:][ \t]*)?%agent[ \t]+(.*?)\s*")


def keep_as_typed(lines: list[str]) -> list[str]:
    # IPython also splits at form feeds and other rare line ends, which a prompt may hold.
    lines = re.findall(r"[^\n]*\n|[^\n]+", "".join(lines))
    first = next((index for index, line in enumerate(lines) if line.strip()), None)
    if first is None or not any("%agent" in line for line in lines):
        return lines
    if found := CELL_MAGIC.fullmatch(lines[first]):
        if RECORD.match(found[1] or ""):  # the body is Python, which IPython runs as ever
            return keep_as_typed([*lines[:first], lines[first].lstrip()[1:], *lines[first + 1 :]])
        body = "".join(lines[first + 1 :])
        return [f"get_ipython().find_cell_magic('agent')({found[1] or ''!r}, {body!r})\n"]
    if lines[first].lstrip().startswith("%%"):
        return lines
    result: list[str] = []
    for line in lines:
        if (found := LINE_MAGIC.fullmatch(line)) and leads_to_a_value(found[2]) and not ends_inside_string(result):
            indent, target, rest = found.groups("")
            assigned = ", assigned=True" if target.rstrip().endswith("=") else ""
            line = f"{indent}{target}get_ipython().find_line_magic('agent')({rest!r}{assigned})\n"
        result.append(line)
    return result


def leads_to_a_value(start: str | None) -> bool:
    """Whether a value may follow: it may after `runs["a"] =` or `if ready:`, but not in the middle of a string."""
    try:
        ast.parse(f"{start or ''}None")
    except (SyntaxError, ValueError):
        return False
    return True


def ends_inside_string(lines: list[str]) -> bool:
    if not any('"""' in line or "'''" in line for line in lines):
        return False
    try:
        for _ in tokenize.generate_tokens(iter(lines).__next__):
            pass
    except (tokenize.TokenError, SyntaxError) as error:
        return "multi-line string" in str(error) or "triple-quoted" in str(error)
    return False


# Keeps it out of the terminal's check for a finished input, which would end `%%agent` at its first line.
keep_as_typed.has_side_effects = True  # type: ignore[attr-defined]
