from tests.store.conftest import cluster, path, spawn, url

__all__ = ["cluster", "path", "spawn", "url"]
