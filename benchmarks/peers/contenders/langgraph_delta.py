from typing import Annotated

from langchain.agents import AgentState, create_agent
from langgraph.channels import DeltaChannel
from langgraph.graph.message import _messages_delta_reducer

from benchmarks.peers.contenders import langgraph_default
from benchmarks.peers.job import read_page


class DeltaState(AgentState):
    # LangGraph's own reducer, for which the channel has a fast path.
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


class Contender(langgraph_default.Contender):
    graph = create_agent(langgraph_default.CHAT, [read_page], state_schema=DeltaState)
