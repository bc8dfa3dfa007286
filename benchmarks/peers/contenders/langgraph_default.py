import sqlite3

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.peers.job import MAX_TOKENS, MODEL, read_page

CHAT = ChatAnthropic(model=MODEL, max_tokens=MAX_TOKENS)


def thread(prompt):
    return {"configurable": {"thread_id": prompt}, "recursion_limit": 1_000_000}


class Contender:
    graph = create_agent(CHAT, [read_page])

    def __init__(self, folder):
        self.connection = sqlite3.connect(folder / "checkpoints.sqlite", check_same_thread=False)
        self.graph.checkpointer = SqliteSaver(self.connection)
        self.graph.checkpointer.setup()

    def run(self, prompt):
        self.graph.invoke({"messages": [{"role": "user", "content": prompt}]}, thread(prompt))

    def wake(self, prompt):
        self.graph.invoke(None, thread(prompt))

    def fork(self, prompt, steps):
        self.graph.update_state(thread(prompt), None, as_node="__copy__")

    def close(self):
        self.connection.close()
