import pytest

from tests.notebook.conftest import cluster, notebook_log, numbered, shell, url
from tests.replay.book import Book

__all__ = ["cluster", "notebook_log", "numbered", "shell", "url"]


@pytest.fixture
def open_book(api, shell, tmp_path, monkeypatch):
    """Opens a notebook whose model answers each request differently."""
    api.respond = lambda body: f"answer-{len(api.requests)}."

    def open_(*sources, origin="live", ids="stable", name="analysis"):
        return Book(shell, api, tmp_path / f"{name}.ipynb", monkeypatch, sources, origin, ids)

    return open_


@pytest.fixture(params=["live", "saved"])
def open_whole(request, open_book):
    """Under each source that has the whole page. It is saved before each cell runs."""

    def open_(*sources):
        book = open_book(*sources, origin=request.param)
        book.saves_first = True
        return book

    return open_
