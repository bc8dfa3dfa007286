"""Tools' credentials. Only `cli` and the `proxy` process ever read a secret."""
