import html
import re

import agentnb as nb
from agentnb import events as ev
from agentnb.context.rendering import DEFAULT_SETUP

call = nb.ScriptedModel.call
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
USAGE = {"input_tokens": 1200, "output_tokens": 80}


def scripted(*turns, **options):
    return nb.Agent(nb.ScriptedModel(turns), **{"sandbox": False} | options)


def echo(text: str) -> str:
    """Say it back."""
    return text


def words(markup):
    """What a reader sees, with everything unfolded."""
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", "", markup, flags=re.DOTALL)).split())


def click(panel, operation, value="", ticket=None, **fields):
    """Send what the browser sends, and return what it then shows."""
    if not panel.frame:
        panel.open()
    panel.receive({"operation": operation, "value": value, "fields": fields, "ticket": ticket or panel.frame.ticket})
    return words(panel.frame.html)


def run_commands(panel):
    """Run the cells that a click has proposed, and return what the widget then shows."""
    for command in panel.commands:
        panel.notebook.shell.run_cell(command).raise_error()
    return words(panel.frame.html)


def write(session, *bodies, run_id="run_1"):
    numbered = enumerate(bodies, len(session))
    session_id = session.id
    session._store.append([ev.new_event(session_id, position, run_id, body) for position, body in numbered])


def write_steps(session, steps, run_id="run_1"):
    """A completed run of `steps` steps with a call each: four events a step, and two more."""
    first, bodies = len(session), [ev.RunStarted("Count the birds.", agent={"models": ["claude-sonnet-5-6"]})]
    for step in range(1, steps + 1):
        use = {"type": "tool_use", "id": f"toolu_{first}_{step}", "name": "python", "input": {"code": f"count({step})"}}
        head = (f"call_{run_id}_{step}", step, 0, "python")
        setup = DEFAULT_SETUP | {"settings": {}} if step == 1 else None
        bodies += [
            ev.StepStarted(step, "claude-sonnet-5-6", 1000, 1000, setup),
            ev.StepCompleted(step, first + len(bodies), [use], "tool_use", USAGE, 0.001, 300, 900),
            ev.ToolStarted(*head, use["input"]),
            ev.ToolCompleted(*head, f"{step} birds.\n" * 20, 40),
        ]
    write(session, *bodies, ev.RunCompleted("Counted.", 1000), run_id=run_id)


def attack(url):
    return (
        f"<script>window.attacked = 1</script><img src='{url}/img' onerror='window.attacked = 1'>"
        f"\"'></textarea></pre><svg onload='window.attacked = 1'><image href='{url}/svg'/></svg>"
        f"<button data-operation='approve'>x</button><iframe src='{url}/frame'></iframe>"
        f"<style>@import '{url}/css';</style>\n\n![plot]({url}/markdown) [link](javascript:window.attacked=1)"
        " \x1b]0;title\x07 \x9b2J \ud800 \u202e"
    )


def write_attacks(session, url):
    """Two runs, with hostile text in every field that a model, a tool, a sandbox or an imported file controls."""
    bad = attack(url)
    content = [
        {"type": "thinking", "thinking": bad},
        {"type": "server_tool_use", "id": "s", "name": bad, "input": {bad: bad}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": [{"title": bad, "url": url}]},
        {"type": "text", "text": bad},
        {"type": "tool_use", "id": "t", "name": bad, "input": {bad: bad}},
    ]
    images = [
        {"media_type": "image/svg+xml", "data": "PHN2Zz48L3N2Zz4="},
        {"media_type": "image/png", "data": bad},
        {"media_type": "image/png", "data": PNG},
    ]
    tables = [{"columns": [bad], "rows": [[bad]], "shape": [bad, 1]}]
    sandbox = {"notice": bad, "lost": {bad: bad}, "confinement": bad}
    share = {"kind": "variable", "name": bad, "caption": bad}
    write(
        session,
        ev.RunStarted(bad, shares=[share], agent={"name": bad, "models": [bad]}),
        ev.StepStarted(1, bad, 1, 1, DEFAULT_SETUP | {"settings": {}, "system": bad}),
        ev.StepFailed(1, 1, bad, 5),
        ev.FailedOver(1, bad, bad, bad),
        ev.StepStarted(1, bad, 1, 1),
        ev.StepCompleted(1, 4, content, bad, USAGE, None, 1, 2),
        ev.ToolStarted(bad, 1, 0, bad, {bad: bad}),
        ev.ToolFailed(bad, 1, 0, bad, bad, 3, bad, images, tables, sandbox=sandbox),
        ev.RunCompleted(f"{bad}\n\nFrom $5 to $6.", 9),
    )
    request = {"tool_call_id": bad, "name": bad, "input": {"code": bad}}
    write(session, ev.RunStarted(bad), ev.RunPaused("approval", 1, [request]), run_id="run_2")
