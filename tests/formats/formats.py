"""One made-up run in each format: a question, a call that succeeds, one that does not, and an answer."""

import json
import struct
import zipfile
import zlib

import pyarrow as pa

from tests.formats.transcripts import text

T = [f"2026-03-01T10:00:0{second}Z" for second in range(10)]
OSLO, ROME = {"city": "Oslo"}, {"city": "Rome"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "weather", "description": "Look it up.", "parameters": SCHEMA}


def responses_items(refusal="No."):
    calls = [("c1", OSLO), ("c2", ROME)]
    return [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "x"},
        *({"type": "function_call", "call_id": id, "name": "weather", "arguments": json.dumps(a)} for id, a in calls),
        {"type": "function_call_output", "call_id": "c1", "output": "4 °C"},
        {"type": "function_call_output", "call_id": "c2", "output": [{"type": "input_text", "text": refusal}]},
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"query": "Rome"}},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Cold."}]},
    ]


def codex_line(kind, **payload):
    return {"timestamp": T[1], "type": kind, "payload": payload}


def codex():
    def tokens(total):
        last = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 5}
        return codex_line("event_msg", type="token_count", info={"last_token_usage": last, "total_token_usage": total})

    items = [codex_line("response_item", **item) for item in responses_items("exec command rejected by user")]
    head = [codex_line("session_meta", id="s1", cwd="/w"), codex_line("turn_context", model="gpt-5.4")]
    return [*head, *items[:5], tokens({"n": 1}), *items[5:7], tokens({"n": 1}), *items[7:], tokens({"n": 2})]


def gemini_cli():
    def call(id, args, status, **response):
        result = [{"functionResponse": {"id": id, "name": "weather", "response": response}}]
        return {"id": id, "name": "weather", "args": args, "status": status, "result": result, "timestamp": T[3]}

    tokens = {"input": 100, "output": 3, "thoughts": 2, "cached": 60}
    reply = {
        "id": "m2",
        "type": "gemini",
        "timestamp": T[2],
        "model": "gemini-2.5-pro",
        "content": "",
        "tokens": tokens,
    }
    denied = call("c2", ROME, "cancelled", error="[Operation Cancelled] Reason: User denied execution.")
    return [
        {"sessionId": "s1", "projectHash": "p", "startTime": T[0]},
        {"id": "m0", "type": "user", "timestamp": T[0], "content": "Never mind."},
        {"$rewindTo": "m0"},
        {"id": "m1", "type": "user", "timestamp": T[1], "content": [{"text": "Weather?"}]},
        reply,
        {"$set": {"lastUpdated": T[2]}},
        reply | {"toolCalls": [call("c1", OSLO, "success", output="4 °C"), denied]},
        reply | {"id": "m3", "timestamp": T[4], "content": "Cold.", "thoughts": [{"subject": "Hm"}]},
    ]


def pydantic_ai():
    def part(kind, id, **more):
        return {"part_kind": kind, "tool_name": "weather", "tool_call_id": id, **more}

    def response(*parts):
        return {
            "kind": "response",
            "parts": list(parts),
            "timestamp": T[2],
            "usage": {"input_tokens": 9, "output_tokens": 5},
        }

    returns = [part("tool-return", "c1", content="4 °C"), part("tool-return", "c2", content="No.", outcome="denied")]
    return [
        {
            "kind": "request",
            "instructions": "Be brief.",
            "parts": [{"part_kind": "user-prompt", "content": "Weather?"}],
        },
        response(part("tool-call", "c1", args=OSLO), part("tool-call", "c2", args=json.dumps(ROME))),
        {"kind": "request", "instructions": "Be brief.", "parts": returns},
        response({"part_kind": "text", "content": "Cold."}),
    ]


def langchain():
    calls = [{"id": "c1", "name": "weather", "args": OSLO}, {"id": "c2", "name": "weather", "args": ROME}]
    usage = {"usage_metadata": {"input_tokens": 9, "output_tokens": 5}}
    return [
        {"type": "system", "data": {"content": "Be brief."}},
        {"type": "human", "data": {"content": "Weather?"}},
        {"type": "ai", "data": {"content": "", "tool_calls": calls} | usage},
        {"type": "tool", "data": {"content": "4 °C", "tool_call_id": "c1"}},
        {"type": "tool", "data": {"content": "No.", "tool_call_id": "c2", "status": "error"}},
        {"type": "ai", "data": {"content": [text("Cold.")]} | usage},
    ]


def inspect_log():
    def generated(message):
        usage = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105, "input_tokens_cache_read": 60}
        output = {"model": "gpt-4o", "choices": [{"message": message, "stop_reason": "stop"}], "usage": usage}
        return {"event": "model", "model": "openai/gpt-4o", "timestamp": T[1], "tools": [TOOL], "output": output}

    calls = [
        {"id": "c1", "function": "weather", "arguments": OSLO},
        {"id": "c2", "function": "weather", "arguments": ROME},
    ]
    asking = {"id": "a1", "role": "assistant", "content": "", "tool_calls": calls}
    answer = {"id": "a2", "role": "assistant", "content": [text("Cold.")]}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "attachment://q"},
        asking,
        {"role": "tool", "tool_call_id": "c1", "content": "4 °C"},
        {"role": "tool", "tool_call_id": "c2", "content": "", "error": {"type": "approval", "message": "No."}},
        answer,
    ]
    grading = [{"event": "span_begin", "type": "scorer", "name": "judge"}, generated({"content": "GRADE: P"})]
    sample = {"id": 1, "epoch": 1, "messages": messages, "attachments": {"q": "Weather?"}}
    sample |= {"events": [generated(asking), generated(answer), *grading], "scores": {"judge": {"value": "P"}}}
    return {"version": 2, "eval": {"task": "t", "model": "openai/gpt-4o", "run_id": "r"}, "samples": [sample]}


def write_zstd_zip(path, members):
    """Write a zip as Inspect does, which `zipfile` cannot before Python 3.14: stored, and then relabelled."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            half = len(data) // 2  # in two frames, as a large member is
            archive.writestr(
                name, b"".join(pa.compress(part, "zstd", asbytes=True) for part in (data[:half], data[half:]))
            )
            member = archive.getinfo(name)
            member.compress_type, member.file_size, member.CRC = 93, len(data), zlib.crc32(data)
    return path


def lie_about_size(path, size):
    """Make the last member claim a size."""
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, size)
    path.write_bytes(data)


def atif():
    calls = [{"tool_call_id": id, "function_name": "weather", "arguments": a} for id, a in (("c1", OSLO), ("c2", ROME))]
    failed = {"source_call_id": "c2", "content": "No.", "extra": {"is_error": True}}
    results = {"results": [{"source_call_id": "c1", "content": [text("4 °C")]}, failed]}
    metrics = {"source": "agent", "metrics": {"prompt_tokens": 100, "completion_tokens": 5, "cached_tokens": 60}}
    steps = [
        {"source": "system", "message": "Be brief."},
        {"source": "user", "message": "Weather?", "timestamp": T[0]},
        metrics | {"message": "", "tool_calls": calls, "observation": results},
        metrics | {"message": "Cold.", "reasoning_content": "Hm."},
    ]
    agent = {"name": "a", "version": "1", "tool_definitions": [{"type": "function", "function": TOOL}]}
    return {"schema_version": "ATIF-v1.7", "agent": agent, "steps": steps}


def span_attributes(vocabulary):
    """The attributes of two steps' spans."""
    calls = [("c1", json.dumps(OSLO)), ("c2", json.dumps(ROME))]
    messages = [("system", "Be brief."), ("user", "Weather?"), ("assistant", calls), ("c1", "4 °C"), ("c2", "No.")]
    messages.append(("assistant", "Cold."))

    def with_parts(role, said):
        if role.startswith("c"):
            return {"role": "tool", "parts": [{"type": "tool_call_response", "id": role, "response": said}]}
        if said is calls:
            return {
                "role": role,
                "parts": [{"type": "tool_call", "id": i, "name": "weather", "arguments": a} for i, a in calls],
            }
        return {"role": role, "parts": [{"type": "text", "content": said}]}

    def flattened(prefix, some):
        own, call, function = ("message.", "tool_call.", "function.") if vocabulary == "openinference" else ("", "", "")
        for number, (role, said) in enumerate(some):
            at = f"{prefix}.{number}.{own}"
            yield from (
                {f"{at}role": "tool", f"{at}tool_call_id": role}.items() if role[0] == "c" else [(f"{at}role", role)]
            )
            if said is not calls:
                yield f"{at}content", said
            for slot, (id, arguments) in enumerate(calls if said is calls else ()):
                facts = {"id": id, f"{function}name": "weather", f"{function}arguments": arguments}
                yield from ((f"{at}tool_calls.{slot}.{call}{name}", value) for name, value in facts.items())

    for sent in (2, 5):
        given, reply = messages[:sent], [messages[sent]]
        if vocabulary == "openinference":
            own = {"openinference.span.kind": "LLM", "llm.token_count.completion": 5}
            yield own | dict([*flattened("llm.input_messages", given), *flattened("llm.output_messages", reply)])
        elif vocabulary == "numbered":
            own = {"llm.request.type": "chat", "gen_ai.usage.completion_tokens": 5}
            yield own | dict([*flattened("gen_ai.prompt", given), *flattened("gen_ai.completion", reply)])
        else:
            said = {"gen_ai.input.messages": given, "gen_ai.output.messages": reply}
            own = {"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": 5}
            yield own | {name: json.dumps([with_parts(*message) for message in some]) for name, some in said.items()}


def spans(vocabulary):
    first, second = span_attributes(vocabulary)
    return enumerate([first, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": "c2"}, second], 1)


def otlp(vocabulary="parts", resources="resourceSpans"):
    def span(number, attributes):
        pairs = [{"key": k, "value": {"intValue" if v == 5 else "stringValue": str(v)}} for k, v in attributes.items()]
        times = {"startTimeUnixNano": f"177000000{number}000000000", "endTimeUnixNano": f"177000000{number}500000000"}
        return {
            "traceId": "t",
            "spanId": str(number),
            "attributes": pairs,
            "status": {"code": 2 if number == 2 else 0},
        } | times

    return {resources: [{"scopeSpans": [{"spans": [span(*each) for each in spans(vocabulary)][::-1]}]}]}


def jaeger():
    def span(number, attributes):
        tags = [{"key": key, "value": value} for key, value in (attributes | {"error": number == 2}).items()]
        return {
            "traceID": "t",
            "spanID": str(number),
            "startTime": 1770000000_000000 + number,
            "duration": 1,
            "tags": tags,
        }

    return {"data": [{"traceID": "t", "spans": [span(*each) for each in spans("numbered")]}]}


def managed_agents():
    usage = {"model_usage": {"input_tokens": 9, "output_tokens": 5}}
    events = [
        ("user.message", {"content": [text("Weather?")]}),
        ("span.model_request_start", {}),
        ("span.model_request_end", {"is_error": True}),
        ("span.model_request_start", {}),
        ("agent.custom_tool_use", {"id": "c1", "name": "weather", "input": OSLO}),
        ("agent.mcp_tool_use", {"id": "c2", "name": "weather", "input": ROME}),
        ("span.model_request_end", usage),
        ("user.custom_tool_result", {"custom_tool_use_id": "c1", "content": [text("4 °C")]}),
        ("user.tool_confirmation", {"tool_use_id": "c2", "result": "deny", "deny_message": "No."}),
        ("span.model_request_start", {}),
        ("span.model_request_end", usage),
        ("agent.message", {"content": [text("Cold.")]}),
        ("session.status_idle", {"stop_reason": {"type": "end_turn"}}),
    ]
    return [{"id": f"e{n}", "type": kind, "processed_at": T[n // 2]} | more for n, (kind, more) in enumerate(events)]


def swe_agent():
    steps = [
        {"action": "ls\n", "response": "Look.", "observation": "a.py"},
        {"action": "submit", "observation": "diff"},
    ]
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": "As shown.", "action": "pwd", "is_demo": True},
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": "Look.", "action": "ls\n"},
    ]
    info = {"exit_status": "submitted", "submission": "diff", "model_stats": {"tokens_received": 10}}
    return {"trajectory": steps, "history": history, "info": info}


def mini_swe_agent(version=2):
    def reply(command):
        extra = {"response": {"model": "gpt-4o", "usage": {"prompt_tokens": 9, "completion_tokens": 5}}}
        extra |= {"actions": [{"command": command}]} if version == 2 else {}
        return {"role": "assistant", "content": f"Look.\n```bash\n{command}\n```", "extra": extra}

    info = {"exit_status": "Submitted", "submission": "diff"}
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Fix it."}, reply("ls")]
    messages += [{"role": "user", "content": "a.py"}, reply("submit")]
    messages.append(
        {"role": "exit", "content": "diff", "extra": info} if version == 2 else {"role": "user", "content": "diff"}
    )
    return {"trajectory_format": "mini-swe-agent-1.1", "info": info, "messages": messages}


# Each with its output tokens, and how its second call ended.
FORMATS = {
    "responses": (responses_items(), 0, "completed"),
    "codex": (codex(), 10, "denied"),
    "gemini-cli": (gemini_cli(), 10, "denied"),
    "pydantic-ai": (pydantic_ai(), 10, "denied"),
    "langchain": (langchain(), 10, "failed"),
    "inspect": (inspect_log(), 10, "denied"),
    "atif": (atif(), 10, "failed"),
    "otlp": (otlp(), 10, "failed"),
    "tempo": (otlp("openinference", "batches"), 10, "failed"),
    "jaeger": (jaeger(), 10, "failed"),
    "managed-agents": (managed_agents(), 10, "denied"),
    "managed-agents-page": ({"data": managed_agents()[::-1], "next_page": None}, 10, "denied"),
    "swe-agent": (swe_agent(), 10, "completed"),
    "mini-swe-agent": (mini_swe_agent(), 10, "completed"),
    "mini-swe-agent-1": (mini_swe_agent(1), 10, "completed"),
}
