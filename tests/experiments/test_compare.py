import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import agentnb as nb
from benchmarks.experiments import coverage
from tests.helpers import agent
from tests.views.helpers import words


def frame(**agents):
    rows = [(name, task, score) for name, tasks in agents.items() for task, got in enumerate(tasks) for score in got]
    return pd.DataFrame(rows, columns=["agent", "task", "score"])


def test_the_figures_equal_those_worked_out_another_way():
    a, b = np.random.default_rng(0).random((2, 12, 4)) < np.array([0.5, 0.7])[:, None, None]
    result = nb.compare(frame(a=a, b=b).sample(frac=1, random_state=1).sort_values("agent").assign(cost=2.0))
    for k in range(1, 5):
        every = [all(some) for task in b for some in itertools.combinations(task, k)]
        assert result.summary[f"pass^{k}"]["b"] == pytest.approx(np.mean(every))
    [pair] = result.differences.itertuples()
    expected = stats.ttest_rel(b.mean(axis=1), a.mean(axis=1)).confidence_interval()
    assert (pair.a, pair.b, pair.difference) == ("a", "b", pytest.approx(b.mean() - a.mean()))
    assert (pair.low, pair.high) == pytest.approx(expected) and list(result.summary.cost) == [2, 2]
    numbers = nb.compare(frame(a=a * 2.5)).summary
    assert (*numbers.low, *numbers.high) == pytest.approx(
        stats.ttest_1samp(a.mean(axis=1) * 2.5, 0).confidence_interval()
    )
    assert "pass^1" not in numbers


def test_the_intervals_cover_at_50_tasks():
    assert all(0.93 <= share <= 0.97 for share in coverage(50, 5, 0.5, 0.5, 1000).values())


def test_repeating_a_task_adds_no_certainty_and_agreement_is_not_proof():
    once, often = (nb.compare(frame(a=[[0] * n, [1] * n] * 5)).summary for n in (1, 50))
    assert (often.high - often.low)["a"] == pytest.approx((once.high - once.low)["a"])
    perfect = nb.compare(frame(a=[[1] * 5] * 4, b=[[1] * 5] * 4))
    assert perfect.summary.low["a"] < 0.5 and perfect.differences.low[0] < -0.5 < 0.5 < perfect.differences.high[0]


def test_a_missing_score_counts_as_zero_and_is_reported():
    result = nb.compare(frame(a=[[1, None], [None, None], [1, 1]], b=[[True, True], [True, False]]))
    assert (result.missing, result.summary["mean"]["a"], result.differences.tasks[0]) == (3, 0.5, 2)
    assert "3 runs had no score, and counted as 0: 3 of a" in repr(result) and "same tasks" in repr(result)


def test_odd_frames_are_drawn_and_their_text_stays_text():
    import polars

    hostile = "<img src=x onerror=alert(1)>"
    odd = [
        frame(a=[[1]]),
        frame(a=[[None]], b=[[], [2.5]]),
        frame(a=[[3], [3]]),
        polars.from_pandas(frame(a=[[1], [0]])),
    ]
    odd += [frame(a=[[1], [0]], b=[[0], [0]]).assign(task=[(1, "x"), (2, "y")] * 2, agent=pd.Categorical([1, 1, 2, 2]))]
    odd += [frame(**{hostile: [[1]], "b": [[0]]}).assign(task=hostile, judged_by=hostile, session=hostile)]
    for each in odd:
        assert "<img" not in nb.compare(each)._repr_html_() and "nan" not in repr(nb.compare(each))


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ([1], "a DataFrame"),
        (frame(), "no rows"),
        (frame(a=[[1]]).drop(columns="score"), "Give map a score="),
        (frame(a=[["good"]]), "numbers"),
        (frame(a=[[np.inf]]), "infinite"),
        (frame(a=[[1]]).assign(task=None), "no task"),
    ],
)
def test_a_mistake_is_named(given, says):
    with pytest.raises(nb.UsageError, match=says):
        nb.compare(given)


def test_the_picture_leads_to_two_runs_on_the_task_that_differs(log):
    right = agent(name="right", model=nb.ScriptedModel(["Rome"]))
    wrong = agent(name="wrong", model=nb.ScriptedModel([lambda r: "Milan" if "Italy" in str(r.messages) else "Rome"]))
    table = log.map({"easy": "Lazio?", "hard": "Italy?"}, [right, wrong], n=2, score=lambda run: run.text == "Rome")
    result = nb.compare(table[table.trial < 2])
    assert list(result.tasks.index) == ["hard", "easy"] and "task easy" not in repr(result)
    for shown in words(result._repr_html_()), repr(result.diff("hard")):
        assert shown.index("wrong, scored 0") < shown.index("Milan") < shown.rindex("right, scored 1")
    with pytest.raises(nb.UsageError, match="no such runs"):
        result.diff("other")
    with pytest.raises(nb.UsageError, match="map returned"):
        nb.compare(frame(a=[[1]])).diff(0)
