"""A new kernel whose page is only the order of running has yet to see the cells above.

If its first cell is one that the log knows, it is running the notebook from the top. If it is a new one, it is a
follow-up, and reads on from where the notebook left its sessions.
"""

from agentnb.replay.page import Page
from agentnb.replay.reading import Head, Reading


def is_from_the_top(top: Reading, page: Page, is_prompt: bool) -> bool:
    """Whether the running cell opens the notebook. A command that does not fit there would have nothing to work on."""
    answer, _ = top.answer_of(page.running, page)
    return bool(answer and answer.calls and (is_prompt or top.fits(answer)))


def where_it_was_left(top: Reading) -> Reading:
    left, memo = top.copy(), top.memo
    for name, entry_id in top.notebook.tips.items():
        if entry := memo.entries.get(entry_id):
            left.heads[None, name] = Head((entry.end,), entry=entry, tip=entry)
    calls = (call for id in reversed(memo.history[top.notebook.id]) for call in reversed(memo.answers[id].calls))
    for call in calls:
        if call.verb in ("use", "new", "fork") and call.target:
            left.chosen = call.target
        elif not call.session and (entry := memo.entries.get(call.entry or "")):
            left.chosen = None if entry.session in top.notebook.homes else entry.session
        else:
            continue
        break
    return left
