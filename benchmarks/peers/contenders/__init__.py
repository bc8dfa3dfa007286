"""Each module has a `Contender`, opened on a folder, with `run(prompt)` and `close()`.

A durable one also has `wake(prompt)` and `fork(prompt, steps)`. The prompt names the session.
"""

OURS = "ours"
FLOOR = "floor"
BESIDE = "ours beside another"
DURABLE_PEERS = ("dbos_steps", "langgraph_default", "langgraph_delta")
# For the slow model's longest runs, where every contender waits for the others' work.
TOO_HEAVY = ("langgraph_default", "langgraph_delta", "pydantic_agent")
LABELS = {
    OURS: "agentnb",
    FLOOR: "the floor: the SDK's stream and two syncs",
    "bare_sdk": "bare SDK loop",
    "dbos_steps": "DBOS steps on SQLite",
    "langgraph_default": "LangGraph on SQLite",
    "langgraph_delta": "LangGraph on SQLite, delta channel",
    "pydantic_agent": "Pydantic AI",
}
