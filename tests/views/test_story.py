"""An HTML export tells everything once, or says what it leaves out."""

import contextlib
import itertools
import os
import random
import re

import pytest
from PIL import Image

import agentnb as nb
from agentnb.jobs.listing import RowsAskedFor
from agentnb.views.formatting import dollars
from tests.helpers import agent, results
from tests.standin import call, http_error, think, turn
from tests.views.helpers import echo, scripted, words

SEEDS = int(os.environ.get("HISTORY_SEEDS", 2))


def exported(log, tmp_path, *names):
    page = log.export(tmp_path / "story.html", *names, overwrite=True).path.read_text()
    anchors = re.findall(r' id="([^"]+)"', page)
    assert len(anchors) == len(set(anchors)) and set(re.findall(r'href="#([^"]+)"', page)) <= set(anchors)
    return page


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.filterwarnings("ignore:1 row completed but got no score")
def test_a_page_has_every_word_of_its_events_and_no_other(api, log, tmp_path, seed):
    """The same sessions, exported as a log, say which words those are."""
    rng, numbers = random.Random(seed), itertools.count()

    def word():
        return f"w{next(numbers)}w"

    def respond(body):
        names = [tool["name"] for tool in body.get("tools", ()) if tool["name"] != "recall"]
        if (roll := rng.random()) < 0.5 and names:
            calls = [call(name, **{"prompt" if name == "helper" else "text": word()}) for name in rng.sample(names, 2)]
            return turn(think(word()), word(), *calls)
        return http_error(400, word()) if roll > 0.9 else word()

    def worker(*more):
        tools = [nb.tool(lambda text: word(), name="work"), nb.tool(echo, approve=rng.random() < 0.4)]
        return agent(*tools, *more, name="helper", system=word(), retries=0, max_steps=4)

    def somewhere():
        return rng.randint(0, len(session))

    def decide():
        for request in session.last_run.approvals[:1] if session.last_run else ():
            session.deny(request["tool_call_id"], word(), boss)

    api.respond, sessions, boss = respond, [log.session("main")], worker(worker())
    actions = [
        *[lambda: session.run(word(), boss, state={"note": word()})] * 4,
        *[decide, lambda: session.wake(boss)] * 2,
        lambda: sessions.append(session.fork(somewhere(), word())),
        lambda: session.rewind(max(somewhere(), somewhere())),
        lambda: session.edit(somewhere(), word()),
        lambda: session.drop(somewhere()),
        lambda: session.undo(),
        lambda: session.compact(boss),
        lambda: session.emit("note", {"text": word()}),
        lambda: log.map([word()], boss, fork=session, score=word(), progress=False),
    ]
    for _ in range(30):
        session = rng.choice(sessions[-2:])
        with contextlib.suppress(nb.UsageError, nb.ModelError):
            rng.choice(actions)()

    for number, names in enumerate([(), [sessions[-1].name]]):
        page = words(exported(log, tmp_path, *names))
        with nb.Log(log.export(tmp_path / f"{number}.duckdb", *names).path) as same:
            # A run that took no step sent its agent's system prompt to nobody.
            payloads = "select if(kind = 'run_started', json_merge_patch(payload, '{\"agent\": null}'), payload) p"
            stored = " ".join([*same.sql(f"{payloads} from events").p, *same.sql("from sessions").name.dropna()])
            cost = same.sql("select coalesce(sum(cost), 0) from steps").iloc[0, 0]
        assert set(re.findall(r"w\d+w", page)) == set(re.findall(r"w\d+w", stored))
        assert re.search(rf"In all: [^$]*{re.escape(dollars(cost))}", page)


def test_a_page_has_what_the_model_was_given_and_says_what_it_lacks(api, log, session, tmp_path):
    api.script(call("echo", text="x" * 500), "Red.", "Still red.")
    teller = agent(echo, system="Be terse.", max_result_chars=100)
    for _ in range(2):
        session.run("Which colour?", teller, variables={"swatch": Image.new("RGB", (9, 9), "red")})
    page = exported(log, tmp_path)
    assert page.count("<img") == 1 and page.count('src="data:image/') == 1
    for said in ("Be terse.", "Say it back.", "the same image as above", "The model gets 100 of its 500 characters"):
        assert said in words(page)
    assert "leaves out: the shared data itself (swatch)" in words(page).replace(":the", ": the")
    assert "Left out: the shared data itself (swatch)" in repr(log.export(tmp_path / "again.html"))


def test_edits_say_what_they_did_and_branches_where_they_part(api, log, session, tmp_path):
    api.respond = lambda body: "A summary." if "Summarise" in str(body["messages"]) else "Fine."
    for prompt in ("First.", "Second.", "Mistaken."):
        session.run(prompt, agent())
    session.rewind(8)
    session.fork(4, "idea").run("Otherwise.", agent())
    session.drop(4)
    session.undo()
    session.compact(agent())
    page = words(exported(log, tmp_path))
    story = [
        *("First.", "Later summarised, by the edit at 10", "idea parts from this at position 4"),
        *("Second.", "Later left out, by the edit at 8", "Later brought back, by the edit at 9"),
        *("Dropped from the context: position 4.", "The edit at position 8 was undone.", "Compacted", "A summary."),
        *("idea fork", "It shares its first 4 events with main", "Otherwise."),
        *("main~1 left behind", "It shares its first 8 events with main", "Mistaken."),
    ]
    assert re.search(".*".join(map(re.escape, story)), page), page
    alone = words(exported(log, tmp_path, "idea"))
    assert "First." in alone and "It branched off another session at position 4" in alone and "Second." not in alone


def test_a_job_is_one_section_and_can_be_exported_by_its_name(api, log, session, tmp_path):
    api.respond = lambda body: http_error(400) if "Row 2" in str(body) else "Fine."
    session.run("Private.", agent())
    agents = [agent(name="quick", system="Hurry."), agent(name="slow", system="Hurry.")]
    log.map(["Row 0", "Row 1", "Row 2"], agents, name="trial", score=lambda run: "0" in run.prompt, progress=False)
    page = exported(log, tmp_path, "trial")
    assert page.count("<section") == 1 and "Private." not in page and page.count('class="line setup" id=') == 1
    assert re.search(r"quick · \S+2 of 3 0.5 over 2 rows.*slow · \S+2 of 3", words(page))
    assert "5 other sessions of the job trial" in words(exported(log, tmp_path, "trial/0"))


def test_an_experiment_stands_under_its_run_with_or_without_its_trials(api, log, session, tmp_path):
    def respond(body):
        return call("echo", text="trap") if not results(body) else "Wrong" if "trap" in results(body) else "Right"

    api.respond, finder = respond, agent(nb.tool(echo, idempotent=True))
    session.run("Find it.", finder)
    for _ in range(2):
        cause = session.ablate(finder, score=lambda run: run.text == "Right", all_tools=True, progress=False)
    alone, whole = words(exported(log, tmp_path, "main")), words(exported(log, tmp_path))
    assert alone.count("Without position 4, the run succeeds.") == 1 and "the trials of ablate:run_" in alone
    assert "Position 4, result of echo: trap" in alone
    assert (
        f"{len(cause.trials)} trials" in whole and "from position 5, without 4" in whole and "leaves out" not in whole
    )
    trials = words(exported(log, tmp_path, f"ablate:{session.last_run.id}"))
    assert "only as far as its forks share it" in trials and "stops here" not in trials
    log.forget("main", confirm=True)
    log.session("other").run("Find it.", finder)
    assert "Without position" not in exported(log, tmp_path)


def test_the_magic_exports_the_jobs_of_this_kernel_and_not_anothers(log, notebook, tmp_path):
    log.map(["Theirs."], scripted("Fine."), progress=False)
    log._store.derived(RowsAskedFor).__init__(log._store)  # as in a new process
    log.map(["Ours."], scripted("Fine."), progress=False)
    notebook.shell.run_cell(f"%agent export {tmp_path / 'ours.html'}").raise_error()
    page = words((tmp_path / "ours.html").read_text())
    assert "Ours." in page and "Theirs." not in page and "1 other session of the job map" in page
    assert "It has no events" not in page
