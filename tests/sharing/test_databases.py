import fcntl
import os
from contextlib import closing

import pytest

from agentnb.sharing import file_fingerprint, files
from tests.sharing.databases import KINDS, checkpoint, connect, is_locked, with_rows


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    """Its name does not tell what it is."""
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "shop's #1.data"


@pytest.fixture
def owner(kind, path):
    with closing(with_rows(kind, path)) as connection:
        yield connection


def test_a_fingerprint_follows_what_is_committed_and_nothing_else(kind, path, owner, monkeypatch):
    monkeypatch.setattr(files, "SETTLED_NS", 20_000_000)  # so that most answers are remembered
    first = file_fingerprint(path)
    owner.execute("BEGIN")
    owner.execute("INSERT INTO t VALUES (1000, NULL)")
    assert file_fingerprint(path) == first is not None
    assert is_locked(path)
    owner.execute("COMMIT")
    second = file_fingerprint(path)
    assert second not in (first, None)
    checkpoint(kind, owner)
    assert file_fingerprint(path) == second
    owner.close()
    assert file_fingerprint(path) == second
    assert os.listdir(path.parent) == [path.name]
    with closing(connect(kind, path)) as again:
        again.execute("DROP TABLE t")
    with closing(with_rows(kind, path)):
        assert file_fingerprint(path) == first


def test_an_ordinary_file_keeps_its_lock_and_what_is_no_file_has_no_fingerprint(tmp_path):
    (path := tmp_path / "counter.txt").write_text("DUCKS...DUCKS and more ducks")
    before = file_fingerprint(path)
    with path.open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert file_fingerprint(path) == before is not None
        assert is_locked(path)
    path.write_text("other")
    assert file_fingerprint(path) != before
    os.mkfifo(tmp_path / "pipe")
    assert [file_fingerprint(tmp_path / name) for name in ("", "pipe", "missing")] == [None] * 3
