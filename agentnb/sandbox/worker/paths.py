"""Absolute paths into the box's own folders, which under some confinements lie elsewhere after a restore."""

WORKSPACE, SCRATCH = "\0workspace", "\0scratch"

folders: dict[str, str] = {}  # by the marks above
mounted: list[str] = []  # what of the host shows in the scratch folder, such as a Python that is installed in /tmp


def portable(text: str) -> str:
    """Return `text`, with a mark in place of each of the box's folders."""
    for mark, folder in folders.items():
        if folder != "/tmp":  # which never moves, and is part of many other paths
            text = text.replace(folder, mark)
    return text


def local(text: str) -> str:
    for mark, folder in folders.items():
        text = text.replace(mark, folder)
    return text


def is_inside(path: object) -> bool:
    """Whether the path is of a file of the box's own."""
    if not isinstance(path, str) or not path.startswith((folders[WORKSPACE] + "/", folders[SCRATCH] + "/")):
        return False
    return not any(f"{path}/".startswith(f"{folders[SCRATCH]}/{name}/") for name in mounted)
