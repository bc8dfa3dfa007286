import asyncio
import dataclasses
import datetime
import functools
import json
import math
from typing import Literal

import numpy as np
import pandas as pd
import pydantic
import pytest

import agentnb as nb
from tests.helpers import add, agent, blocks, echo, results, text
from tests.standin import call, search, think


@pytest.fixture
def result_of(api, session):
    def result_of(tool, **arguments):
        name = nb.tool(tool).name if not hasattr(tool, "name") else tool.name
        api.script(call(name, **arguments), "ok")
        session.run("go", agent(tool))
        return results(api.requests[-1])[-1]

    return result_of


class Stop(pydantic.BaseModel):
    city: str


def test_a_schema_comes_from_the_types_and_the_docstring(result_of):
    def book(stops: list[Stop], day: datetime.date, json: Literal["a", "b"] = "a", *, _rush: bool = False) -> str:
        """Book a trip.

        Args:
            day: When to leave.
        """
        return f"{stops[0].city} {day:%A} {json} {_rush}"

    definition = nb.tool(book).definition
    assert definition["description"] == "Book a trip."
    assert definition["input_schema"]["required"] == ["stops", "day"]
    assert definition["input_schema"]["properties"]["day"] == {
        "type": "string",
        "format": "date",
        "description": "When to leave.",
    }
    assert result_of(book, stops=[{"city": "Oslo"}], day="2027-01-04", _rush=True) == "Oslo Monday a True"


def test_any_callable_will_do(result_of):
    class Counter:
        def __call__(self, by: int, /, **more: int) -> int:
            return by + sum(more.values())

        def double(self, n: int) -> int:
            return 2 * n

    def fetch(path: str, token: str) -> str:
        return f"{path} with {len(token)}"

    assert result_of(Counter(), by=1, extra=2) == "3"
    assert result_of(Counter().double, n=2) == "4"
    assert result_of(functools.partial(fetch, token="dummy"), path="/") == "/ with 5"
    assert "dummy" not in text(nb.tool(functools.partial(fetch, token="dummy")).definition)
    assert nb.tool(idempotent=True)(add)(1, 2) == 3


@pytest.mark.parametrize(
    "parameters",
    [
        "Args:\n    day: When,\n        or never.",
        "Parameters\n----------\nday : str\n    When,\n    or never.",
        ":param day: When,\n    or never.",
    ],
)
def test_all_of_a_docstring_reaches_the_model_once(parameters):
    def book(day: str): ...

    heading = "Notes\n-----\n" if "---" in parameters else "Note:\n    "
    book.__doc__ = f"Book a trip.\n\n{parameters}\n\n{heading}Weekdays only."
    definition = nb.tool(book).definition
    assert definition["description"].startswith("Book a trip.") and definition["description"].endswith("Weekdays only.")
    assert text(definition).count("or never") == text(definition["input_schema"]).count("or never") == 1


def test_a_schema_keeps_to_what_both_apis_take(result_of):
    def measure(größe: int, span: tuple[int, int] | None = None, limit: float = math.inf) -> list:
        return [größe, span, limit]

    schema = json.loads(json.dumps(nb.tool(measure).definition["input_schema"], allow_nan=False))
    [size] = schema["required"]
    assert size.isascii() and schema["properties"][size]["title"] == "größe"
    assert "items" in schema["properties"]["span"]["anyOf"][0]
    assert result_of(measure, **{size: 1}, span=[2, 3]) == "[1,[2,3],Infinity]"


def test_a_default_is_the_users_own_object_and_is_not_shown(api, result_of):
    prices = {"private": 1}

    def note(item: str, table: dict = prices, call: nb.ToolCall | None = None) -> bool:
        table[item] = 2
        return call is not None

    assert result_of(note, item="new") == "true" and "new" in prices and "private" not in text(api.requests)


def test_a_tool_that_is_wrapped_again_or_is_a_method_keeps_its_options(result_of):
    gated = nb.tool(add, name="plus", approve=lambda b: b > 1)
    for wrapper in functools.partial(gated, b=2), functools.wraps(gated)(lambda **given: gated(**given)), gated:
        again = nb.tool(wrapper, idempotent=True)
        assert again.name == "plus" and again.needs_approval({"a": 1} | ({} if hasattr(wrapper, "func") else {"b": 2}))
    assert not nb.tool(gated, approve=False).needs_approval({"a": 1, "b": 2})

    class Shop:
        stock, memory = 3, nb.Memory()

        @nb.tool(name="left")
        def remaining(self, sold: int) -> int:
            return self.stock - sold

    assert result_of(Shop().remaining, sold=1) == "2" and Shop().memory is Shop.memory


def test_a_generator_is_run_to_its_end_or_its_error(result_of):
    async def count():
        yield 1

    def stumble():
        yield 1
        raise nb.ToolError("Page two is missing.")

    assert (result_of(count), result_of(stumble)) == ("[1]", "Page two is missing.")


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (lambda: nb.tool("search"), "takes a function"),
        (lambda: nb.tool(add, aprove=True), "no option aprove"),
        (lambda: nb.tool(add, approve=None), "True, False or a function"),
        (lambda: nb.ToolSearch(add), "takes a list"),
    ],
)
def test_a_mistake_in_the_options_is_named(mistake, says):
    with pytest.raises(nb.UsageError, match=says):
        mistake()


def test_async_tools_keep_one_loop_even_inside_a_running_one(result_of):
    async def loop_id() -> int:
        await asyncio.sleep(0)
        return id(asyncio.get_running_loop())

    async def as_in_a_kernel():
        return result_of(loop_id)

    assert result_of(loop_id) == asyncio.run(as_in_a_kernel())


@dataclasses.dataclass
class Point:
    x: float


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (None, "null"),
        ("", "(no output)"),
        ({"é": np.int64(1), "p": Point(0.5), "a": np.arange(2)}, '{"é":1,"p":{"x":0.5},"a":[0,1]}'),
        (pd.DataFrame({"a": range(100)}), pd.DataFrame({"a": range(100)}).to_csv()),
        (np.array(["2027-01-04"], "datetime64[ns]"), '["2027-01-04T00:00:00.000000000"]'),
        ([pd.Series([1, 2], index=["a", "a"])], '[",0\\na,1\\na,2\\n"]'),
        (b"\xff", "b'\\xff'"),
    ],
)
def test_what_a_function_returns_reaches_the_model_whole(result_of, value, shown):
    assert result_of(nb.tool(lambda: value, name="give")) == shown


def test_a_tool_cannot_change_the_history_through_its_arguments(api, session):
    api.script([think("t"), call("spoil", data={"a": [1]})], "ok")
    session.run("go", agent(nb.tool(lambda data: data["a"].clear(), name="spoil")))
    assert blocks(api.requests[1]["messages"], "tool_use")[0]["input"] == {"data": {"a": [1]}}


def takes_a_frame(frame: pd.DataFrame) -> int:
    return len(frame)


@pytest.mark.parametrize(
    ("tools", "says"),
    [
        ([lambda: 1], "name="),
        ([add, nb.tool(echo, name="add")], "Two tools"),
        (["add"], "A tool is a function"),
        (add, "takes a list"),
        ([takes_a_frame], "takes_a_frame.*JSON"),
        ([nb.ToolSearch([add]), nb.ToolSearch([echo])], "one ToolSearch"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_before_anything_happens(api, session, tools, says):
    with pytest.raises(nb.UsageError, match=says):
        session.run("go", nb.Agent(tools=tools))
    assert (len(session), api.requests) == (0, [])


class TestToolSearch:
    @pytest.mark.parametrize("model", ["claude-sonnet-5-6", "openai:gpt-5.4"])
    def test_a_loaded_tool_survives_resume_fork_and_slice(self, api, session, model):
        searcher = agent(nb.ToolSearch([add, echo]), model=model)
        api.script([search("add numbers"), call("add", a=1, b=2)])
        api.respond = lambda body: "ok"
        session.run("go", searcher, steps=1)
        fork = session.fork()
        fork.slice("2:")
        for branch in (session, fork):
            assert branch.wake(searcher).text == "ok"
            assert "tool_search_" in json.dumps(api.requests[-1].get("messages") or api.requests[-1]["input"])
        assert session.run("without it", agent(model=model)).text == "ok"
        assert {t["name"] for t in api.requests[0]["tools"] if t.get("defer_loading")} == {"add", "echo"}


class TestMemory:
    def test_notes_outlast_a_session_but_not_their_space(self, api, log, result_of):
        result_of(nb.Memory(), action="write", title="units", text="grams")
        api.script([call("memory", action="list"), call("memory", action="read", title="units")], "ok")
        log.session("another").run("go", agent(nb.Memory()))
        assert results(api.requests[-1]) == ["units: grams", "grams"]
        assert "no note" in result_of(nb.Memory("other"), action="read", title="units")

    def test_a_cursor_holds_its_place_while_notes_come_and_go(self, log, result_of):
        for title in "abcd":
            result_of(nb.Memory(), action="write", title=title, text="1")
        first = log.notes(limit=2)
        result_of(nb.Memory(), action="delete", title="a")
        result_of(nb.Memory(), action="write", title="c", text="2")
        rest = log.notes(cursor=first.cursor)
        assert (first.items, rest.items, rest.cursor) == ([("a", "1"), ("b", "1")], [("c", "2"), ("d", "1")], None)
        assert "Start the listing again" in result_of(nb.Memory(), action="list", cursor="nonsense")
