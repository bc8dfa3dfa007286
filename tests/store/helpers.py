import agentnb as nb
from agentnb import events as ev

call = nb.ScriptedModel.call


def note(session_id, position, **payload):
    return ev.new_event(session_id, position, None, ev.Emitted(payload), "note")


def fill(store, session_id, count):
    start = store.sessions.length(session_id)
    events = [note(session_id, position, n=position) for position in range(start, start + count)]
    store.append(events)
    return events


def double(n: int) -> int:
    """Twice the number."""
    return 2 * n


def scripted(*turns, tools=(double,), **options):
    return nb.Agent(nb.ScriptedModel(turns), tools=tools, **{"sandbox": False} | options)


def with_a_child(answer="Four."):
    helper = scripted(call("double", n=2), answer, name="helper")
    return scripted(call("helper", prompt="Double 2."), "It says four.", tools=[helper])


def output_of(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output
