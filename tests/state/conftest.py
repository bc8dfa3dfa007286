from tests.store.conftest import cluster, location, log, path, url

__all__ = ["cluster", "location", "log", "path", "url"]
