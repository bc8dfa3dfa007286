import os
import subprocess
import sys
from functools import partial

import pytest

from agentnb.errors import ModelError, UsageError
from agentnb.models.claude.model import Claude
from agentnb.models.scripted import ScriptedModel
from tests.models.helpers import Chat

call = ScriptedModel.call


def report(request):
    return f"It is {request.messages[-1]['content'][0]['content']}."


def answer(chat, model, prompt=None):
    if prompt:
        chat.user(prompt)
    while (reply := chat.step(model)).stop_reason == "tool_use":
        pass
    return reply.text


def test_a_function_builds_its_turn_from_the_request_at_no_cost():
    model, chat = ScriptedModel([call("add", name="x"), report]), Chat()
    assert chat.step(model, "42").content[0]["input"] == {"name": "x"}
    reply = chat.step(model)
    assert (model.name, reply.text, reply.cost) == ("scripted", "It is 42.", 0)


def test_later_prompts_go_on_through_the_script_and_then_start_again():
    model, chat = ScriptedModel([call("add"), "One.", "Two."]), Chat()
    assert [answer(chat, model, prompt) for prompt in (None, "b", "c", "d")] == ["One.", "Two.", "One.", "Two."]
    ids = [block["id"] for message in chat.messages for block in message["content"] if "id" in block]
    assert len(set(ids)) == 2


def test_a_fork_and_a_new_object_find_their_place():
    turns, chat = [call("add", n=1), call("add", n=2), report], Chat()
    answer(chat, ScriptedModel(turns))
    assert chat.fork(3).step(ScriptedModel(turns)).content == chat.messages[3]["content"]


def test_a_new_script_in_an_old_session_starts_at_its_top():
    chat = Chat()
    answer(chat, ScriptedModel([call("add", n=1), "Done."]))
    chat.user("Now this.")
    assert chat.step(ScriptedModel([call("add", n=2), report, "Later."])).content[0]["input"] == {"n": 2}


def test_it_keeps_its_place_when_earlier_turns_are_sliced_away():
    model, chat = ScriptedModel([call("add", n=1), call("add", n=2), "Done."]), Chat()
    chat.step(model)
    chat.step(model)
    del chat.messages[1:3]
    assert chat.step(model).text == "Done."


def test_a_spent_script_says_so_and_a_longer_one_goes_on():
    chat = Chat()
    with pytest.raises(ModelError, match="script is spent"):
        answer(chat, ScriptedModel([call("add")]))
    assert chat.step(ScriptedModel([call("add"), "Done."])).text == "Done."


def test_claude_can_take_over(api):
    api.script("Real.")
    chat = Chat()
    chat.step(ScriptedModel([["Adding.", call("add"), call("add")]]))
    assert chat.step(Claude()).text == "Real."


@pytest.mark.parametrize("turns", ["Hello.", [], [3], [[["nested"]]], [call("add", a=object())], None])
def test_mistakes(turns):
    with pytest.raises(UsageError):
        ScriptedModel(turns)


def test_settings_tell_scripts_apart():
    def saying(text):
        return lambda request: text

    turns = ["a", "b", call("a"), call("a", n=1), lambda request: "a", lambda request: "b", saying("a"), saying("b")]
    turns += [partial(max, "a"), partial(max, "b")]
    assert len({ScriptedModel([turn]).settings["script"] for turn in turns}) == len(turns)


def test_settings_are_the_same_in_every_process():
    program = """
from agentnb.models.scripted import ScriptedModel
print(ScriptedModel(["a", lambda request: [word for word in "abc" if word in {"a", "b", "z"}]]).settings)
"""
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", "\n" * seed + program], env={**os.environ, "PYTHONHASHSEED": str(seed)}
        )
        for seed in (1, 2)
    }
    assert len(printed) == 1


@pytest.mark.parametrize("value", [{1}, float("nan")])
def test_a_call_with_what_json_cannot_carry_is_refused(value):
    with pytest.raises(UsageError, match="JSON data"):
        ScriptedModel([ScriptedModel.call("add", a=value)])
