"""What recording adds to a request, and what it stores: python -m benchmarks.recording

The SDK talks to a transport in memory, so that nothing but the client's own work is timed.
"""

import json
import statistics
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import anthropic
import httpx2

import agentnb as nb

REQUESTS = 200
ROUNDS = 5


def agent(client, independent):
    """Make the requests, and return each one's seconds."""
    messages, seconds = [], []
    for number in range(REQUESTS):
        if independent or not messages:
            messages = [{"role": "user", "content": f"Task {number}."}]
        began = time.perf_counter()
        reply = client.post("/v1/messages", cast_to=object, body={"model": "claude-sonnet-5-6", "messages": messages})
        seconds.append(time.perf_counter() - began)
        result = {"type": "tool_result", "tool_use_id": reply["content"][0]["id"], "content": f"{number} " * 250}
        messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
    return seconds


def serve(request):
    call = {"type": "tool_use", "id": f"toolu_{time.perf_counter_ns()}", "name": "read", "input": {"path": "a.py"}}
    reply = {"content": [call], "stop_reason": "tool_use", "usage": {"input_tokens": 900, "output_tokens": 30}}
    stream = httpx2.ByteStream(json.dumps(reply).encode())
    return httpx2.Response(200, headers={"content-type": "application/json"}, stream=stream)


def main():
    http = httpx2.Client(transport=httpx2.MockTransport(serve))
    client = anthropic.Anthropic(api_key="dummy", base_url="http://127.0.0.1", http_client=http)
    for label, independent in (("one conversation", False), ("a conversation each", True)):
        with tempfile.TemporaryDirectory() as folder, nb.Log(Path(folder, "log.duckdb")) as log:
            waits, cpus = {False: [], True: []}, {False: [], True: []}
            for number in range(ROUNDS + 1):  # the first warms up
                for recorded in (False, True):
                    began = time.process_time()
                    with log.record(f"round {number}") if recorded else nullcontext():
                        seconds = agent(client, independent)
                    waits[recorded] += seconds if number else []
                    cpus[recorded] += [(time.process_time() - began) / REQUESTS] if number else []
            wait, cpu = (statistics.median(each[True]) - statistics.median(each[False]) for each in (waits, cpus))
            stored = log.sql("SELECT sum(length(payload::text)) FROM events").iloc[0, 0] / REQUESTS / (ROUNDS + 1)
            print(
                f"{label}: the caller waits {wait * 1000:.2f} ms more, "
                f"CPU in all {cpu * 1000:.2f} ms, {stored:.0f} bytes of events"
            )


if __name__ == "__main__":
    main()
