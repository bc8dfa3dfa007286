import pandas as pd

import agentnb as nb
from agentnb import events as ev
from tests.helpers import agent


def test_the_latest_score_is_in_sql_and_exports_until_it_is_forgotten(log, tmp_path):
    session = log.session("main")
    run = session.run("Hello.", agent(model=nb.ScriptedModel(["Hi."])))
    scores = [("score", 0.0), ("old", 2.0), ("score", 1.0), ("old", None), ("kind", 0.5, "judge-1", "It is. " * 999)]
    for score in scores:
        log._store.append([ev.new_event(session.id, len(session), run.id, ev.RunScored(*score))])
    other = nb.Log(tmp_path / "other.duckdb")
    other.import_(log.export(tmp_path / "export.duckdb").path)
    for each in (log, other):
        rows = each.sql("select run_id, name, value, coalesce(judged_by, '') from scores").values.tolist()
        assert rows == [[run.id, "score", 1, ""], [run.id, "kind", 0.5, "judge-1"]]
        assert each.run(run.id).scores == {"score": 1, "kind": 0.5}
        assert each.run(run.id).status == each.sql("from runs").status[0] == "completed"
    for shown in log.run(run.id)._repr_mimebundle_().values():
        assert "Judged by a model: judge-1" in shown
    assert list(log.sql("from scores", scores=pd.DataFrame({"mine": [1]}))) == ["mine"]
    log.forget("main", confirm=True)
    assert log.sql("from scores").empty
