import numpy as np
import pandas as pd
import pytest

import agentnb as nb
from agentnb.jobs.scoring import verdict_in
from tests.helpers import agent, echo, prompt_of, text
from tests.standin import call, http_error

TASKS = pd.DataFrame({"word": ["one", "two", "bad"], "goal": ["ONE", "2", "BAD"]}, index=["x", "y", "z"])


@pytest.fixture
def shouting(api):
    api.respond = lambda body: http_error(400) if prompt_of(body) == "bad" else prompt_of(body).upper()


def scores(log):
    return sorted(map(tuple, log.sql("select prompt, name, value from scores join runs using (run_id)").values))


def test_rows_are_scored_and_scored_again_without_running_again(api, shouting, log):
    def mapped(score):
        agents = [agent(name="a"), agent(), agent()]
        return log.map(TASKS, agents, n=2, template="{word}", score=score, progress=False)

    table = mapped(lambda run, task: np.bool_(run.text == task["goal"]))
    assert list(table.task) == list(table.index) == [*"x" * 6, *"y" * 6, *"z" * 6]
    assert list(table.agent[:6:2]) == ["a", table.model.iloc[0], f"{table.model.iloc[0]}-2"]
    assert list(table.trial[:3]) == [0, 1, 0]
    assert table.score.fillna(-1).tolist() == [1] * 6 + [0] * 6 + [-1] * 6
    assert set(scores(log)) == {("one", "score", 1), ("two", "score", 0)}

    table = mapped(lambda run: {"length": len(run.text), "cost": 2})
    assert table.replayed[:12].all() and list(table.length[:12]) == [3] * 12 and table.score_cost.iloc[0] == 2
    assert {name for _, name, _ in scores(log)} == {"length", "cost"}
    assert sum(prompt_of(body) != "bad" for body in api.requests) == 12
    lengths = [len(log[name]) for name in table.session[:12]]
    assert [len(log[name]) for name in mapped(lambda run: {"length": 3, "cost": 2}).session[:12]] == lengths


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: None, lambda: "yes", lambda: float("nan")])
def test_a_scorer_that_fails_spoils_only_its_row(shouting, log, fault):
    log.map(["one", "two"], agent(), score=lambda run: 5, progress=False)
    with pytest.warns(UserWarning, match="1 row completed but got no score"):
        table = log.map(["one", "two"], agent(), score=lambda run: run.text == "ONE" or fault(), progress=False)
    assert table.score[0] == 1 and pd.isna(table.score[1]) and "The scorer failed" in table.error[1]
    assert scores(log) == [("one", "score", 1)]


def test_scoring_a_row_does_not_change_the_rows_that_fork_it(shouting, log):
    async def score(run):
        return 1

    name = log.map(["one"], agent(), progress=False).session[0]
    log.map(["more"], agent(), fork=name, name="forks", progress=False)
    assert log.map(["one"], agent(), score=score, progress=False).score[0] == 1
    assert log.map(["more"], agent(), fork=name, name="forks", progress=False).replayed.all()


def test_a_sentence_is_judged_by_a_model_once_and_labelled(api, log):
    api.respond = lambda body: (
        "Fine.\nPASS" if "user: nice" in text(body) else "Rude.\nFAIL" if "<transcript>" in text(body) else "So."
    )
    for _ in range(2):
        table = log.map(["nice", "nasty"], agent(), score="It is polite.", judge="claude-haiku-4-5", progress=False)
    assert list(table.score) == [1, 0] and set(table.judged_by) == {"claude-haiku-4-5"} and len(api.requests) == 4
    assert log.sql("select judged_by, reason from scores where value = 0").values.tolist() == [
        ["claude-haiku-4-5", "Rude.\nFAIL"]
    ]
    assert all(
        "judged by a model: claude-haiku-4-5" in shown for shown in nb.compare(table)._repr_mimebundle_().values()
    )
    assert len(log.sessions().items) == 2
    log.forget(table.session[1], confirm=True)
    assert log.sql("from events where payload like '%nasty%'").empty


@pytest.mark.parametrize(
    ("said", "verdict"),
    [
        ("No fault.\n**PASS**", 1),
        ("It passes no test.\nVerdict: FAIL", 0),
        ("Yes, it does.", 1),
        ("no", 0),
        ('{"pass": false}', None),
        ("PASS or FAIL", None),
        ("No doubt it is fine.", None),
        ("", None),
    ],
)
def test_a_verdict_is_read_or_refused(said, verdict):
    assert verdict_in(said) == verdict


def test_a_function_plays_the_user_and_the_conversation_resumes(api, log):
    failing = iter([True])
    api.respond = lambda body: (
        http_error(400) if len(body["messages"]) == 3 and next(failing, 0) else f"{len(body['messages'])}"
    )

    def user(answer, task):
        return None if answer == "5" else f"{task} after {answer}"

    def mapped(user=user, **options):
        return log.map(["Go"], agent(), user=user, score=lambda run: int(run.text), progress=False, **options).iloc[0]

    assert (row := mapped()).status == "failed" and pd.isna(row.score)
    row = mapped()
    runs = log[row.session].runs
    assert [run.prompt for run in runs] == ["Go", "Go after 1", "Go after 3"]
    assert (row.score, row.steps, row.cost) == (5, 3, pytest.approx(sum(run.cost for run in runs)))
    again = mapped()
    assert again.replayed and again.drop("replayed").equals(row.drop("replayed")) and len(api.requests) == 4
    assert mapped(max_turns=2).score == 3
    assert mapped(lambda answer, task: None).score == 1
    assert "ZeroDivisionError" in mapped(lambda answer: 1 / 0).error


def test_an_agent_plays_the_user_until_it_stops(api, log):
    def respond(body):
        if "play a user" not in text(body["system"]):
            return f"Answer {len(body['messages'])}."
        return "To Rome." if len(body["messages"]) == 1 else "Thanks! ###STOP###"

    api.respond = respond
    tasks = pd.DataFrame({"prompt": ["Book."], "wish": ["Rome"], "goal": ["hidden"]})
    for _ in range(2):
        table = log.map(tasks, agent(), user=agent(), persona="You want {wish}.", progress=False)
    assert [run.prompt for run in log[table.session[0]].runs] == ["Book.", "To Rome."]
    assert (table.text[0], table.replayed[0], len(api.requests)) == ("Answer 3.", True, 4)
    assert "You want Rome." in text(api.requests[1]) and "hidden" not in text(api.requests)
    assert table.cost[0] == pytest.approx(log.sql("select sum(cost) as c from steps").c[0])
    log.forget(table.session[0], confirm=True)
    assert log.sql("from events").empty


def test_agents_that_differ_only_in_middleware_never_swap_rows(shouting, log):
    def whisper(request, call_next):
        return nb.Reply([{"type": "text", "text": "quiet"}], "end_turn")

    a, b = agent(name="a"), agent(name="b", middleware=[whisper])
    for agents in [a, b], [b, a]:
        table = log.map(["one"], agents, progress=False)
        assert dict(zip(table.agent, table.text, strict=True)) == {"a": "ONE", "b": "quiet"}


def test_at_takes_a_list_and_a_scored_map_says_its_largest_cost(api, log, session, capsys):
    api.respond = lambda body: call("echo", text="a") if len(body["messages"]) == 1 else "Done."
    session.run("Go.", agent(echo))
    table = log.map(agent=agent(echo), fork=session, at=[1, 5], n=2, score=lambda run: run.steps)
    assert table[["position", "score"]].values.tolist() == [[1, 2], [1, 2], [5, 1], [5, 1]]
    assert "4 rows. The runs' own budgets allow $20.00" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"score": 3}, "score= takes"),
        ({"score": lambda: 1}, "one argument"),
        ({"user": "me"}, "user= takes"),
        ({"persona": "Ann"}, "needs user="),
        ({"max_turns": 0}, "max_turns"),
        ({"state": {"a": {1}}}, "type set"),
    ],
)
def test_a_mistake_is_named_before_anything_is_spent(api, log, options, says):
    with pytest.raises(nb.UsageError, match=says):
        log.map(["one"], agent(), **options)
    assert not api.requests and not log.sessions().items
