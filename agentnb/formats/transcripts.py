"""Which reader a JSON file needs."""

from pathlib import Path

from agentnb.formats import claude_code, message_lists
from agentnb.formats.conversation import Conversation, Notes
from agentnb.formats.json_files import records_of


def read(path: Path, notes: Notes, taken: set[Path]) -> list[Conversation]:
    """Any other files that it has to read are added to `taken`."""
    records = records_of(path, notes)
    if len(records) == 1 and isinstance(whole := records[0].value, list) and any(map(claude_code.is_line, whole)):
        records = [records[0]._replace(value=line) for line in whole]
    if any(claude_code.is_line(record.value) for record in records):
        return claude_code.read(records, notes, taken)
    return message_lists.read(records, notes)
