"""Agents as people write them on the bare SDKs, and a model for them."""

import json

import anthropic
import openai

from tests.standin import call, say, think

SYSTEM = "Be brief."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Look up the weather."}


def weather(city: str) -> str:
    """Look up the weather."""
    return f"4 °C in {city}"


def script(api):
    api.script([think("Hm."), say("Looking."), call("weather", city="Oslo"), call("weather", city="Rome")], "Cold.")


def on_messages(prompt="Weather?", stream=False, tool=weather, edit=lambda messages: messages):
    client, messages = anthropic.Anthropic(), [{"role": "user", "content": prompt}]
    options = {"model": "claude-sonnet-5-6", "max_tokens": 500, "system": SYSTEM}
    options["tools"] = [WEATHER | {"input_schema": SCHEMA}]
    while True:
        if stream:
            with client.messages.stream(messages=edit(messages), **options) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(messages=edit(messages), **options)
        messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            return reply.to_dict()
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": tool(**c.input)} for c in calls]
        messages.append({"role": "user", "content": results})


def on_responses(prompt="Weather?", stream=False, tool=weather):
    client, items = openai.OpenAI(), [{"role": "user", "content": prompt}]
    tools = [WEATHER | {"type": "function", "parameters": SCHEMA}]
    while True:
        reply = client.responses.create(model="gpt-5.4", instructions=SYSTEM, tools=tools, input=items, stream=stream)
        if stream:  # which is left unread and open after its last event
            reply = next(event.response for event in reply if event.type == "response.completed")
        items += [item.to_dict() for item in reply.output]
        if not (calls := [item for item in reply.output if item.type == "function_call"]):
            return reply.to_dict()
        for c in calls:
            items.append(
                {"type": "function_call_output", "call_id": c.call_id, "output": tool(**json.loads(c.arguments))}
            )


def on_chat(prompt="Weather?", stream=False, tool=weather):
    chat = openai.OpenAI().chat.completions
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
    options = {"model": "gpt-5.4", "tools": [{"type": "function", "function": WEATHER | {"parameters": SCHEMA}}]}
    while True:
        if stream:
            with chat.stream(messages=messages, stream_options={"include_usage": True}, **options) as events:
                reply = events.get_final_completion()
        else:
            reply = chat.create(messages=messages, **options)
        message = reply.choices[0].message
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.function.name, "arguments": c.function.arguments}}
            for c in message.tool_calls or ()
        ]
        if not calls:
            return reply.to_dict()
        messages.append({"role": "assistant", "content": message.content, "tool_calls": calls})
        for c in calls:
            output = tool(**json.loads(c["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": c["id"], "content": output})


LOOPS = [on_messages, on_responses, on_chat]


def story(session):
    """What a session's model would be shown, without ids or thinking."""
    blocks = [block for message in session.context() for block in message["content"]]
    shown = [block.get("text") or block.get("input") or block.get("content") for block in blocks]
    return [each for each in shown if each]


STORY = ["Weather?", "Looking.", {"city": "Oslo"}, {"city": "Rome"}, "4 °C in Oslo", "4 °C in Rome", "Cold."]
