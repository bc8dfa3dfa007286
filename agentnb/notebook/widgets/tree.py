"""`%agent tree` and `%agent sessions`: branches to switch between, and nested runs."""

from agentnb.errors import UsageError
from agentnb.jobs.listing import jobs_in
from agentnb.notebook.notebook import Notebook
from agentnb.notebook.widgets.panel import Click, Panel, operation
from agentnb.store import relations
from agentnb.views import tree
from agentnb.views.formatting import quoted
from agentnb.views.html import render
from agentnb.views.text import Space


class Tree(Panel):
    """Shows one session's family and its runs; or, with `everything`, all the log's named sessions.

    It follows the log. When the page comes to end in another session it follows that too, unless `-s` chose its own.
    """

    def __init__(self, notebook: Notebook, name: str, everything: bool = False) -> None:
        super().__init__(notebook)
        self._everything, self._name, self._current_name = everything, name, notebook.name
        self._is_chosen = name != notebook.name
        self._last_on_page = notebook.cell.below().name_of(None)
        self._seen: object = None
        self._look()
        notebook.panels.add(self)

    def html(self, interactive: bool) -> str:
        return render(
            "tree",
            title="Sessions" if self._everything else "Branches",
            listing=self._listing,
            name=self._name,
            runs=self._runs,
            space=Space(characters=20_000, characters_each=1000),
            interactive=interactive,
        )

    def plain(self) -> str:
        return "\n".join(tree.plain_tree(self._listing, self._runs))

    @operation(writes=True)
    def switch(self, click: Click) -> None:
        self.notebook.session_called(click.value)  # refuses a name that is gone
        self.propose([f"%agent use {quoted(click.value)}"])

    def is_current(self) -> bool:
        if (last := self.notebook.cell.below().name_of(None)) != self._last_on_page:
            self._last_on_page = self._current_name = last
            self._name = self._name if self._is_chosen else last
        before = self.plain()
        try:
            self._look()
        except UsageError:  # its session has been forgotten
            self._name = self._current_name = self.notebook.name
            self._look()
        if self.plain() != before:
            self.save()
        return self.plain() == before

    def _look(self) -> None:
        """Read the log, and stop early if none of its sessions has changed."""
        store = self.notebook.store
        head, current = (self.notebook.session_called(name)._head for name in (self._name, self._current_name))
        sessions, names = relations.listing(store), {id: name for name, id in store.sessions.names().items()}
        if (seen := (head, current, sessions, names)) == self._seen:
            return
        branches = [tree.Branch(id, names.get(id, ""), parent or "", at, length) for id, parent, at, length in sessions]
        family_of = None if self._everything else head.session_id
        self._listing = tree.Listing.of(store, branches, current.session_id, family_of, jobs_in(store))
        self._runs = tree.Runs() if self._everything else tree.Runs.of(store, head, self._name)
        self._seen = seen
