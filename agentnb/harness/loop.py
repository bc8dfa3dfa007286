"""The wake loop. Starting, resuming, stepping and continuing a fork all come through here."""

import json
import traceback

from agentnb import events as ev
from agentnb.errors import ModelError, failure_kind
from agentnb.harness import output
from agentnb.harness.calls import make_calls
from agentnb.harness.limits import Pause
from agentnb.harness.step import take_step
from agentnb.harness.wake import Wake
from agentnb.state.progress import CUT_SHORT

UNFINISHED_TURN = ("pause_turn", "compaction")
MAX_REMINDERS = 2
GO_ON = (
    "Your message was cut off at the output limit. Go on from exactly where it stopped. If you were writing a tool"
    " call, it was not run: make it in smaller parts."
)


def work(wake: Wake) -> None:
    """Do the next thing until the run completes, pauses or fails."""
    journal, progress = wake.journal, wake.progress
    try:
        for use in wake.agent.unrecorded_uses():
            journal.add(ev.CredentialUsed(use["credential"], use["action"]))
        while progress.unfinished:
            if progress.calls:
                make_calls(wake)
            elif progress.reply and progress.reply.stop_reason in CUT_SHORT:
                journal.add(ev.ModelReminded(GO_ON))
            elif progress.reply and progress.reply.stop_reason not in UNFINISHED_TURN:
                journal.commit(conclusion(wake))
            elif wake.steps_taken == wake.options.steps:
                raise Pause("stepped")
            else:
                take_step(wake)
    except Pause as pause:
        journal.commit(ev.RunPaused(pause.reason, wake.ms, pause.approvals, wake.suspended, pause.tools))
    except BaseException as error:
        if progress.unfinished and isinstance(error, KeyboardInterrupt):
            waiting = {asked["tool_call_id"]: asked for asked in [*progress.state.approvals, *wake.waiting_within]}
            journal.commit(ev.RunPaused("interrupt", wake.ms, [*waiting.values()], wake.suspended))
        elif progress.unfinished:
            failure = failure_kind(error, "tool" if progress.calls else "other")
            journal.commit(ev.RunFailed(describe(error), wake.ms, wake.suspended, failure, wake.waiting_within))
        raise


def conclusion(wake: Wake) -> ev.RunCompleted | ev.ModelReminded:
    text = wake.progress.text
    if not wake.agent.output:
        return ev.RunCompleted(text, wake.ms)
    try:
        output.validated(wake.agent.output, text)
    except output.Misfit as misfit:
        if wake.progress.reminders >= MAX_REMINDERS:
            raise ModelError(f"The model's answer does not fit the output type: {misfit}") from None
        return ev.ModelReminded(f"That does not fit the schema: {misfit}. Answer again, with only the JSON.")
    return ev.RunCompleted(text, wake.ms, json.loads(output.json_in(text)))


def describe(error: BaseException) -> str:
    return traceback.format_exception_only(error)[-1].strip().removeprefix("agentnb.errors.")
