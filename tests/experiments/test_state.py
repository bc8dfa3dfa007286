import asyncio
import copy
import heapq
import html
import json
import operator
import pickle
import random
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import agentnb as nb
from agentnb import events as ev
from agentnb.state.changes import SessionState, in_words
from agentnb.state.drafts import Draft
from tests.helpers import agent, of_kind, script

call = nb.ScriptedModel.call


@nb.tool(effects=False)
def book(flight: str, call: nb.ToolCall) -> str:
    call.state["bookings"].append(flight)
    if flight == "full":
        raise nb.ToolError("It is full.")
    if flight == "crash":
        raise ZeroDivisionError
    return "Booked."


def playing(*turns, tools=(book,)):
    return agent(*tools, model=nb.ScriptedModel([*turns, "Done."]))


def booking(*flights):
    return playing(*(call("book", flight=flight) for flight in flights))


def random_data(rng, depth=0):
    kind = rng.randrange(4 if depth < 3 else 2)
    if kind < 2:
        return rng.choice([0, 1, True, 1.0, None, "a", "b", rng.randrange(999)])
    items = [random_data(rng, depth + 1) for _ in range(rng.choice([0, 2, 3, 12] if depth < 2 else [1]))]
    return items if kind == 2 else {f"k{n}": item for n, item in enumerate(items)}


WAYS_IN = {
    dict: [
        *(lambda d: [d[k] for k in d], lambda d: [d.get(k) for k in d], lambda d: [*d.values()]),
        *(lambda d: [*dict(d).values()], lambda d: [*{**d}.values()], lambda d: [*d.copy().values()]),
        *(lambda d: [*(d | {}).values()], lambda d: [*({} | d).values()], lambda d: [*copy.copy(d).values()]),
        *(lambda d: [v for _, v in d.items()], lambda d: [d.setdefault(k) for k in d]),
    ],
    list: [
        list,
        lambda x: sorted(x, key=bool),
        lambda x: x[:],
        lambda x: x.copy(),
        lambda x: x * 1,
        lambda x: operator.add([], x),
        lambda x: x + x[:0],
        lambda x: [*reversed(x)],
        lambda x: [x[-1]] if x else [],
    ],
}


def mutate(rng, node):
    """Change something in plain data or in a draft, the same thing for the same seed."""
    kind = dict if isinstance(node, dict) else list
    inner = (
        [item for item in rng.choice(WAYS_IN[kind])(node) if isinstance(item, dict | list)]
        if rng.random() < 0.7
        else []
    )
    if inner:
        return mutate(rng, rng.choice(inner))
    new, key, at = random_data(rng, 2), f"k{rng.randrange(4)}", rng.randrange(len(node) or 1)
    ways = {
        dict: [
            *(
                lambda: node.__setitem__(key, new),
                lambda: node.pop(key, 0),
                lambda: node and node.popitem(),
                node.clear,
            ),
            *(lambda: node.update({key: new}), lambda: node.setdefault(key, new), lambda: node.__ior__({key: new})),
            lambda: node.__setitem__(key, node.pop(key, 1)),
            lambda: node.__setitem__(key, copy.deepcopy(node)),
            lambda: node.__setitem__("k0", dict(reversed(pickle.loads(pickle.dumps(node)).items()))),
        ],
        list: [
            *(
                lambda: node.append(new),
                lambda: node.insert(at, new),
                lambda: node and node.pop(at),
                lambda: node.reverse(),
            ),
            *(lambda: node.sort(key=json.dumps), lambda: node.__setitem__(slice(at, at + 2), [new]), node.clear),
            *(lambda: node and node.append(node.pop(0)), lambda: node and node.__setitem__(at, new)),
            lambda: all(type(item) is int for item in node) and heapq.heappush(node, 3),
            lambda: node.__setitem__(slice(None), [item for item in node if item]),
        ],
    }
    return rng.choice(ways[kind])()


@pytest.mark.parametrize("seed", range(6))
def test_drafts_and_their_stored_changes_give_what_plain_python_does(seed):
    for history in range(seed * 60, seed * 60 + 60):
        rng = random.Random(history)
        plain = {"k0": [random_data(rng, 1) for _ in range(12)], "k1": random_data(rng), "k2": random_data(rng)}
        events, spelled = [ev.new_event("", 0, "", ev.RunStarted("", state=plain))], {"state": copy.deepcopy(plain)}
        first, state = json.dumps(plain), SessionState.of(events)
        for _ in range(6):
            draft, before, dice = Draft(lambda: state.value), json.dumps(plain), rng.random()  # noqa: B023
            for data in (plain, draft.value):
                same = random.Random(dice)
                for _ in range(same.randint(1, 4)):
                    mutate(same, data)
            assert json.dumps(state.value) == before, "a call that fails must leave nothing behind"
            events.append(ev.new_event("", 0, "", ev.ToolCompleted("", 0, 0, "", "", 0, changes=draft.changes())))
            assert json.dumps(draft.value) == json.dumps(plain)
            state.apply(events[-1])
            assert json.dumps(state.value) == json.dumps(SessionState.of(events).value) == json.dumps(plain)
            for change in events[-1].body.changes:
                exec(in_words(change, 10**6), {"true": True, "false": False, "null": None}, spelled)
            assert spelled["state"] == plain
        assert json.dumps(events[0].body.state) == first


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s["by key"]["k7"].update(seat=1),
        lambda s: s["rows"][700].update(seat=1),
        lambda s: (s["rows"][3].update(seat=1), s["rows"].append({}), s["rows"].pop(0)),
        lambda s: s.update(rows=[row for row in s["rows"] if row["n"] != 900]),
        lambda s: s.update(rows=[row | {"seat": 1} if row["n"] == 9 else dict(row) for row in s["rows"]]),
        lambda s: [row for row in s["by key"].values() if row["n"] == 5][0].update(seat=1),  # noqa: RUF015
    ],
)
def test_a_change_costs_what_changed(change):
    rows = [{"n": n, "note": "x" * 50} for n in range(1000)]
    draft = Draft(lambda: {"rows": rows, "by key": {f"k{n}": dict(row) for n, row in enumerate(rows)}})
    change(draft.value)
    assert 10 < len(json.dumps(draft.changes())) < 300


def test_state_follows_forks_rewinds_failures_and_exports(log, session, tmp_path):
    given, assistant = {"bookings": []}, booking("LH1", "full", "LH2")
    run = session.run("Book.", assistant, state=given)
    assert (run.state, given) == ({"bookings": ["LH1", "LH2"]}, {"bookings": []})
    for view in run._repr_mimebundle_(), session._repr_mimebundle_():
        assert all('state["bookings"].insert(1, "LH2")' in html.unescape(shown) for shown in view.values())
    assert session.check(assistant).same == 3
    later = session.run("More.", booking("LH3"))
    assert later.state["bookings"] == ["LH1", "LH2", "LH3"] and log.run(run.id).state == run.state
    with pytest.raises(ZeroDivisionError):
        session.run("Again.", booking("crash"))
    assert session.state == later.state
    assert session.run("Anew.", booking("X"), state={"bookings": ["W"]}).state == {"bookings": ["W", "X"]}

    second = of_kind(session, "step_started")[1].position
    assert session.fork(second).state == {"bookings": ["LH1"]}
    assert session.rewind(second).wake(assistant).state == run.state
    other = nb.Log(tmp_path / "other.duckdb")
    assert other.import_(log.export(tmp_path / "export.duckdb", "main").path)[0].state == run.state


def test_a_large_state_is_stored_once_for_all_the_rows_that_start_from_it(log):
    state = {"bookings": [], "rows": [{"n": n} for n in range(5000)]}
    table = log.map(["A", "B"], booking("LH1"), state=state)
    assert log.run(table.run_id[1]).state == state | {"bookings": ["LH1"]}
    stored = log.sql("select length(payload) as n from log.events union all select length(text) from log.contents").n
    assert (stored > 5000).sum() == 1


def test_state_counts_in_the_fingerprint(session):
    assistant = booking("LH1")
    runs = [session.run("Book.", assistant, state={"bookings": had}, key="k") for had in ([], [], ["A"], [])]
    assert [run.replayed for run in runs] == [False, True, False, True]
    assert [len(run.state["bookings"]) for run in runs] == [1, 1, 2, 1]


@pytest.mark.parametrize(
    ("value", "says"),
    [
        ({1, 2}, "[0] is of the type set"),
        ({"a": (1,)}, '[0]["a"] is of the type tuple'),
        ({3: 1}, "[0] has the key 3"),
        (float("nan"), "[0] is nan"),
        ("itself", "holds itself"),
    ],
)
def test_what_is_not_json_fails_the_call_and_names_the_path(session, value, says):
    def keep(call: nb.ToolCall) -> str:
        call.state["kept"].append(call.state if value == "itself" else value)
        return "Kept."

    run = session.run("Keep.", playing(call("keep"), tools=[keep]), state={"kept": []})
    [failed] = of_kind(session, "tool_failed")
    assert 'state["kept"]' in failed.body.error and says in failed.body.error
    assert run.state == {"kept": []}
    with pytest.raises(nb.UsageError, match=r'state\["a"\] is of the type set'):
        session.run("Keep.", playing(), state={"a": {1}})


def test_calls_that_use_it_keep_the_models_order_however_they_reach_it(session):
    both = threading.Barrier(2, timeout=30)

    def add(name):
        nb.current_call().state.setdefault("order", []).append(name)

    def hidden(name: str, wait: float) -> str:
        time.sleep(wait)
        return str(add(name))

    async def awaited(name: str, wait: float, call: nb.ToolCall) -> str:
        await asyncio.sleep(wait)
        return str(call.state.setdefault("order", []).append(name))

    def meet() -> int:
        return both.wait()  # so these two must still run at once

    tools = ["hidden", "awaited", "hidden", "awaited", "hidden"]
    calls = [call(tool, name=str(n), wait=0.1 - 0.02 * n) for n, tool in enumerate(tools)]
    run = session.run("Go.", playing([call("meet"), *calls, call("meet")], tools=[hidden, awaited, meet]))
    assert run.state == {"order": list("01234")}


def test_a_later_call_waits_for_an_earlier_ones_approval(session):
    tools = [nb.tool(book, name="gated", approve=True), book]
    assistant = playing([call("gated", flight="A"), call("book", flight="B")], tools=tools)
    run = session.run("Book.", assistant, state={"bookings": []})
    assert run.state == {"bookings": []}
    assert session.approve(run.approvals[0]["tool_call_id"], assistant).state == {"bookings": ["A", "B"]}


def test_a_kill_in_a_call_leaves_the_state_as_it_was(tmp_path):
    code = """
        def book(flight: str, call: nb.ToolCall) -> str:
            call.state["bookings"].append(flight)
            return str(flight == "fatal" and os.kill(os.getpid(), signal.SIGKILL))
        turns = [nb.ScriptedModel.call("book", flight=flight) for flight in ("A", "fatal", "B")]
        log.session("main").run("Book.", nb.Agent(nb.ScriptedModel(turns), tools=[book]), state={"bookings": []})
    """
    assert script(code, tmp_path).wait() == -9
    session = nb.Log(tmp_path / "log.duckdb")["main"]
    assert session.last_run.state == {"bookings": ["A"]}
    assert session.wake(booking("A", "fatal", "B")).state == {"bookings": ["A", "B"]}


def test_each_row_has_its_own_on_a_worker_with_a_user(log):
    def count(call: nb.ToolCall) -> str:
        call.state["n"] += 1
        return "Counted."

    with ProcessPoolExecutor(1, get_context("spawn")) as workers:
        options = {"state": lambda n: {"n": n}, "user": lambda answer: "Again.", "max_turns": 2, "executor": workers}
        counter = playing(call("count"), tools=[count])
        table = log.map([10, 20], counter, n=2, template="{}", score=lambda run: run.state["n"], **options)
    assert list(table.score) == [12, 12, 22, 22]


def test_check_notices_a_tool_that_now_changes_the_state_otherwise(session):
    session.run("Book.", booking("LH1"), state={"bookings": []})

    def forgetful(flight: str) -> str:
        return "Booked."

    assert "LH1" in session.check(playing(tools=[nb.tool(forgetful, name="book", effects=False)])).difference.recorded
