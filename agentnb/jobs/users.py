"""A simulated user: a function or an agent that plays the other side of a row's conversation."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentnb.errors import UsageError
from agentnb.harness.agent import Agent
from agentnb.messages import Json, text_block
from agentnb.sharing import offer_variable
from agentnb.store.records import record
from agentnb.support.digests import Parts, digest
from agentnb.tools.function import FunctionTool

User = Agent | Callable[..., str | None]
SYSTEM = "You play a user who is talking to an assistant. Write only what that user would say next."
BRIEF = (
    "You are the user in this conversation.{persona} You began it by saying:\n\n{prompt}\n\nThe assistant's messages"
    " follow. Answer each as that user. When you have nothing more to ask or to answer, reply with only ###STOP###."
)
STOP = re.compile(r"###\s*STOP\s*###|\A\W*STOP\W*\Z|\A\s*\Z")


@record("conversation_ended")
class ConversationEnded:
    """Marks a row whose user has stopped, or has had its turns. Its key is the job's name."""

    session_id: str


@dataclass(frozen=True)
class SimulatedUser:
    player: User
    max_turns: int  # how many prompts the agent answers at most, the first included
    item: tuple[Any, ...] = ()  # the row's, if the function takes it
    persona: str = ""  # what an agent is told about the user that it plays

    def fingerprint(self) -> Parts:
        """Fingerprint what is asked of it. Its code counts as a tool's does, through `with_user`."""
        own = self.player.fingerprint() if isinstance(self.player, Agent) else None
        item = [offer_variable("item", value).fingerprint for value in self.item]
        return {"user": digest(own, self.max_turns, item, self.persona)}

    def brief(self, prompt: str) -> list[Json]:
        """Write what an agent reads before the first answer."""
        return [text_block(BRIEF.format(persona=f" {self.persona}" if self.persona else "", prompt=prompt))]


def player_of(user: User) -> User:
    """Check `user=`. An agent with no system prompt of its own gets that of a user, and not of an analyst."""
    if isinstance(user, Agent):
        return user if user.system is not None else user.replace(system=SYSTEM)
    if not callable(user):
        raise UsageError(f"user= takes an nb.Agent, or a function from an answer to a prompt, not {user!r:.60}.")
    return user


def with_user(agent: Agent, player: User | None) -> Agent:
    """Make an agent that is never run, whose tools reach all that this one's and the user's code can."""
    if player is None:
        return agent
    name = "simulated_user"
    tool = player.replace(name=name) if isinstance(player, Agent) else FunctionTool(player, name=name)
    return agent.replace(tools=[*agent.tools, tool])


def takes_item(function: Callable[..., Any], option: str) -> bool:
    """Tell whether a function of the user's has a second parameter. Raises if it can take neither one nor two."""
    if not (accepts(function, 1) or accepts(function, 2)):
        raise UsageError(f"The function for {option} must take one argument, or that and the row's item.")
    return accepts(function, 2)


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Tell whether a function can be called with so many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a builtin, which does not say
        return count == 1
    return True
