"""Tracebacks that show the code's own lines and where it failed, not the libraries in between."""

import os
import sys
import traceback

MAX_LENGTH = 8000
INSTALLED = (sys.prefix, sys.base_prefix, os.path.dirname(__file__), "<frozen")


def short_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack[:] = worth_showing(link.stack)
        # An error that a library met and handled on the way is noise.
        if link.__cause__ and not has_own_code(link.__cause__.stack) and str(link.__cause__) == str(link):
            link.__cause__ = None
        if link.__context__ and not has_own_code(link.__context__.stack):
            link.__context__ = None
        link = link.__cause__ or link.__context__
    text = "".join(report.format()).rstrip()
    return text if len(text) <= MAX_LENGTH else f"{text[: MAX_LENGTH // 2]}\n[…]\n{text[-MAX_LENGTH // 2 :]}"


def is_own(frame: traceback.FrameSummary) -> bool:
    name = frame.filename
    return not name.startswith(INSTALLED) and "site-packages" not in name and not name.endswith((".pyx", ".pxi"))


def has_own_code(stack: traceback.StackSummary) -> bool:
    return any(map(is_own, stack))


def worth_showing(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    frames = [frame for frame in stack if frame.name != "watching_import"]
    return [frame for frame in frames if is_own(frame) or (frame is frames[-1] and "IPython" not in frame.filename)]
