"""A search through the store finds what reading every run would, in either database."""

import random

import agentnb as nb
from agentnb.state.loading import load_children
from agentnb.state.trace import traces_of
from agentnb.views import search
from agentnb.views.lines import extent
from agentnb.views.waterfall import rows_of
from tests.views.helpers import call, echo, scripted

WORDS = ["Needle", "ÉCOLE", "Привет", "日本語", 'say "hi"', "C:\\Users", "100%_", "😀", "text", "tool_use", "?", "\t"]
KINDS = {"Steps": "step_", "Tool calls": "tool_", "Prompts": "run_started", "Context edits": "context_edited"}


def fail(text: str) -> str:
    """Fail."""
    raise nb.ToolError(text)


def random_agent(rng, depth):
    def text():
        return " ".join(rng.sample(WORDS, 2)) + rng.choice(["", "", "." * 5000]) + rng.choice(WORDS)

    def reply(request):
        if not request.tools or rng.random() < 0.3:
            return text()
        calls = [call("echo", text=text()), call("fail", text=text())]
        return rng.sample(calls + ([call(f"level{depth - 1}", prompt=text())] if depth else []), 2)

    tools = [echo, fail, *([random_agent(rng, depth - 1)] if depth else [])]
    return scripted(*[reply] * 60, tools=tools, name=f"level{depth}", max_steps=None)


def every_row(store, events):
    """By reading it all."""
    traces = traces_of(events)
    load_children(store, traces, with_summaries=False)
    summaries = [event.body.summary_session_id for event in events if getattr(event.body, "summary_session_id", None)]
    nested = [run.events for trace in traces for run in [*trace.family()][1:]]
    return [row for part in [events, *nested, store.own_events(summaries)] for row in rows_of(part)]


def first_event(row):
    return getattr(row, "opening", row)


def test_a_search_finds_what_reading_everything_would(log, store, monkeypatch):
    monkeypatch.setattr(search, "FIRST_BATCH", 20)
    rng, session = random.Random(2), log.session("main")
    agent = random_agent(rng, 2)
    session.run("Find the needle.", agent)
    session.compact(scripted(*["A Needle in short."] * 9))
    session.emit("note", {"text": "école"})
    fork = session.fork()
    session.run("Only here: Привет", agent)
    fork.run("Only in the fork", agent)

    rows, depths, found = every_row(store, fork[:]), set(), 0
    for words in [
        "",
        "absent",
        "Only",
        *(rng.choice([word.upper(), word.lower(), word[1:] or word]) for word in WORDS),
    ]:
        for only in {"Everything", "Errors", rng.choice([*KINDS])}:
            wanted = [row for row in rows if words.lower() in search.words_in(row).lower()]
            wanted = [row for row in wanted if first_event(row).kind.startswith(KINDS.get(only, ""))]
            wanted = [row for row in wanted if only != "Errors" or search.has_failed(row)]
            searching = search.Search(store, fork._head, words, only)
            assert searching.count >= len(wanted)
            matches = [*searching.matches(0)]
            assert sorted((first_event(m.row).id, extent(m.row)) for m in matches) == sorted(
                (first_event(row).id, extent(row)) for row in wanted
            )
            assert searching.is_counted and searching.count == len(wanted)
            depths |= {len(match.nested.path) if match.nested else 0 for match in matches}
            found += len(matches)
    assert depths == {0, 1, 2} and found > 300
