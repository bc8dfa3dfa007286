"""Tools' credentials. Only `agentnb vault` and the `proxy` process ever read a secret."""
