"""`%agent tree` and `%agent sessions`: branches to switch between, and nested runs."""

from agentnb.notebook.notebook import Notebook
from agentnb.notebook.widgets.panel import Click, Panel, operation
from agentnb.store import relations
from agentnb.views import tree
from agentnb.views.formatting import quoted
from agentnb.views.html import render
from agentnb.views.text import Space


class Tree(Panel):
    """Shows one session's family and its runs; or, with `everything`, of all the log's named sessions."""

    def __init__(self, notebook: Notebook, name: str, everything: bool = False) -> None:
        super().__init__(notebook)
        self._everything = everything
        self._look_at(name)

    def html(self, interactive: bool) -> str:
        shown = tree.latest(self._branches, self._current)
        return render(
            "tree",
            title="Sessions" if self._everything else "Branches",
            branches=shown,
            other_branches=len(self._branches) - len(shown),
            current=self._current,
            name=self._name,
            nodes=self._nodes,
            other_runs=self._other_runs,
            space=Space(characters=20_000, characters_each=1000),
            interactive=interactive,
        )

    def plain(self) -> str:
        return "\n".join(tree.plain_tree(tree.latest(self._branches, self._current), self._current, self._nodes))

    @operation(writes=True)
    def switch(self, click: Click) -> None:
        self.notebook.session_called(click.value)  # refuses a name that is gone
        self.propose([f"%agent use {quoted(click.value)}"])

    def is_current(self) -> bool:
        before = self._branches, self._current
        self._look_at(self.notebook.cell.below().name_of(None))
        if (self._branches, self._current) != before:
            self.save()
        return (self._branches, self._current) == before

    def _look_at(self, name: str) -> None:
        head = self.notebook.session_called(name)._head
        store = self.notebook.store
        names = {session_id: name for name, session_id in store.sessions.names().items()}
        sessions = [
            tree.Branch(id, names.get(id, ""), parent or "", at, length)
            for id, parent, at, length in relations.listing(store)
        ]
        self._name, self._current = name, self.notebook.session.id
        self._branches = tree.arranged(sessions, head.session_id, only_family=not self._everything)
        self._nodes, self._other_runs = ([], 0) if self._everything else tree.nodes_of(self.notebook.store, head)
