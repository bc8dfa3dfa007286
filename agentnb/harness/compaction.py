"""A model-written summary that stands for the history so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from agentnb import events as ev
from agentnb.context.custom_requests import without_thinking
from agentnb.context.plain_text import text_of_block
from agentnb.context.transcript import Transcript
from agentnb.errors import ModelError, UsageError
from agentnb.harness import runs
from agentnb.harness.agent import Agent
from agentnb.harness.wake import Options
from agentnb.messages import text_block
from agentnb.state.progress import Progress
from agentnb.store.store import Store

SYSTEM = "You summarise an agent's conversation, so that the agent can go on from the summary alone."
PROMPT = (
    "Summarise the conversation above. Keep the user's goals and constraints, every result with its exact figures, the"
    " names of variables and files, what failed, and what is left to do. Reply with the summary only."
)


@dataclass(frozen=True)
class Compaction:
    agent: Agent
    started: ev.RunStarted
    ranges: list[list[int]]

    def summarise(self, store: Store, options: Options) -> ev.ContextEdited:
        """Have the summary written, in a run of its own so that its cost is on record."""
        run = runs.start(store, store.sessions.create(), self.agent, self.started, replace(options, steps=None))
        if not run.text.strip():
            raise ModelError("The model wrote no summary, so the context is unchanged.")
        return ev.ContextEdited("compact", self.ranges, text=run.text, summary_session_id=run.session_id)


def plan(events: Sequence[ev.Event], find: Callable[[ev.AgentSettings], Agent], focus: str) -> Compaction:
    progress, transcript = Progress.of(events), Transcript.of(events)
    # A step that still waits for its results stays, with the prompt that it serves.
    ranges = [[0, progress.reply_position if progress.calls else len(events)]]
    if progress.unfinished:
        prompt = next(turn for turn in reversed(transcript.turns) if turn.kind == "prompt").head.position
        last = transcript.turns[-1].head.opened_at if progress.calls else len(events)
        ranges = [[prompt if transcript.first_turn else 0, prompt], [prompt + 1, last]]
    if not any(turn.kind == "reply" and turn.head.shown for turn in transcript.turns):
        raise UsageError("There is nothing to compact yet.")
    own = find(progress.state.agent)
    agent = Agent(own.model, name="summariser", system=SYSTEM, sandbox=False, max_steps=5, middleware=own.middleware)
    agent.check()
    conversation = "\n\n".join(
        f"{message['role']}: " + "\n".join(filter(None, map(text_of_block, message["content"])))
        for message in map(without_thinking, own.context(events))
    )
    preamble = [text_block(f"<conversation>\n{conversation}\n</conversation>")]
    started = runs.opening(agent, f"{PROMPT} {focus}".strip(), preamble=preamble, parent_run_id=progress.run_id)
    return Compaction(agent, started, ranges)
