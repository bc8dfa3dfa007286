"""Notes that outlast a session, kept in the log."""

from collections.abc import Collection
from typing import Literal

from agentnb.errors import ToolError, UsageError
from agentnb.store.cursors import Page, page_of
from agentnb.store.records import record
from agentnb.store.store import Store
from agentnb.support.words import shortened
from agentnb.tools.function import FunctionTool
from agentnb.tools.protocol import ToolCall

MAX_NOTE_CHARS = 100_000


@record("memory")
class Note:
    """One change to a note. Its key is the space."""

    title: str
    text: str | None  # None deletes it
    session_id: str


class Memory(FunctionTool):
    """A tool for notes. Agents share them if they use the same log and the same `space`."""

    def __init__(self, space: str = "default") -> None:
        self.space = space
        super().__init__(self._memory, name="memory", idempotent=True, parallel=False)

    def _memory(
        self,
        call: ToolCall,
        action: Literal["list", "read", "write", "delete"],
        title: str = "",
        text: str = "",
        cursor: str | None = None,
    ) -> str:
        """Keep notes that outlast this conversation. List them before you start on a task.

        Args:
            title: The note to read, write or delete.
            text: What to write. It replaces the note's text.
            cursor: To list more, the cursor that the last listing gave.
        """
        store = call._harness.store
        if action == "list":
            try:
                page = list_notes(store, self.space, cursor)
            except UsageError as error:
                raise ToolError(str(error)) from None
            lines = [f"{title}: {shortened(text, 200)}" for title, text in page.items]
            return "\n".join([*lines, *([f"More, with cursor {page.cursor}"] if page.cursor else [])]) or "No notes."
        if action != "read" and call._harness.is_trial:
            raise ToolError("The notes are read-only for now. Go on without changing them.")
        if action == "write":
            if not 0 < len(title.strip()) <= 200 or not 0 < len(text) <= MAX_NOTE_CHARS:
                raise ToolError(f"Give a title of up to 200 characters and a text of up to {MAX_NOTE_CHARS}.")
        elif title not in (notes := notes_in(store, self.space)):
            raise ToolError(f"There is no note called {title!r}.")
        elif action == "read":
            return notes[title][1]
        store.records.add(Note(title, text if action == "write" else None, call.session_id), key=self.space)
        return "Written." if action == "write" else "Deleted."


def notes_in(store: Store, space: str) -> dict[str, tuple[int, str]]:
    """Read each note's text, and its place in the order, which is that of its first writing."""
    notes: dict[str, tuple[int, str]] = {}
    for found in store.records.read(Note, key=space):
        if (note := found.value).text is None:
            notes.pop(note.title, None)
        else:
            notes[note.title] = (notes.get(note.title, (found.serial,))[0], note.text)
    return notes


def deleted_by(store: Store, session_ids: Collection[str]) -> list[int]:
    """Find the records of the notes that these sessions deleted. Without those deletions, the notes would be back."""
    earlier: dict[tuple[str, str], list[int]] = {}
    deleted = []
    for found in store.records.read(Note):
        earlier.setdefault(place := (found.key, found.value.title), []).append(found.serial)
        if found.value.text is None and found.value.session_id in session_ids:
            deleted += earlier.pop(place)
    return deleted


def list_notes(store: Store, space: str, cursor: str | None = None, limit: int = 50) -> Page[tuple[str, str]]:
    notes = [(serial, (title, text)) for title, (serial, text) in notes_in(store, space).items()]
    return page_of(notes, f"memory:{space}", cursor, limit)
