"""The sandbox as a run meets it: its state travels with the log."""

import os

import pandas as pd
import psutil
import pytest

import agentnb as nb
from agentnb.state.progress import Progress
from agentnb.tools import box_pool
from agentnb.tools.box_pool import BoxPool
from agentnb.tools.code import sandbox_progress
from tests.helpers import blocks, interrupt_when, of_kind, results, script, wait_until
from tests.standin import call
from tests.store.helpers import call as scripted_call
from tests.store.helpers import scripted


@pytest.fixture
def python(api):
    def python(session, *sources, agent=None, **options):
        api.script(*(call("python", code=source) for source in sources), "ok")
        session.run("go", agent, **options)
        return [result.strip() for result in results(api.requests[-1])[-len(sources) :]]

    yield python
    BoxPool.get().close()


def test_a_run_with_no_code_call_starts_no_process(api, session):
    before = set(psutil.Process().children(recursive=True))
    api.script("No need.")
    session.run("look", variables={"df": pd.DataFrame({"a": [1]})})
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_fork_sees_the_files_and_variables_of_its_position(python, session):
    python(session, "x = [1]; open('f', 'w').write('first')", "x.append(2); open('f', 'w').write('second')")
    fork = session.fork(of_kind(session, "tool_completed")[0].position + 1)
    assert python(fork, "x.append('fork'); x, open('f').read()") == ["([1, 'fork'], 'first')"]
    assert python(session, "x, open('f').read()") == ["([1, 2], 'second')"]
    session.rewind(0)
    assert "NameError" in python(session, "x")[0]


def test_after_a_kill_the_frame_is_back_and_the_open_file_is_named(api, session, tmp_path):
    source = "import pandas as pd, random; df = pd.DataFrame({'a': [random.random()]}); f = open('f', 'w'); df.a[0]"
    api.script(call("python", code=source), call("bash", command="touch here; sleep 2; ls"))
    process = script("log.session('main').run('go')", tmp_path)
    wait_until(lambda: len(of_kind(session, "tool_started")) == 2)
    started = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    wait_until(lambda: all(not p.is_running() or p.status() == "zombie" for p in started))

    api.script(call("python", code="df.a[0]"), "ok")
    session.wake()
    first, rerun, again = results(api.requests[-1])
    assert again.strip() in first
    assert "restored, but without: f" in rerun and "here" in rerun
    assert "f" in of_kind(session, "tool_completed")[0].payload["sandbox"]["lost"]


def test_a_sandbox_that_dies_goes_back_to_the_call_before(python, session):
    _, died, after = python(session, "x = 1", "x = 2; import os; os._exit(3)", "x")
    assert "back as they were" in died and after == "1"
    assert session.last_run.status == "completed"


def test_a_share_that_kills_the_sandbox_costs_only_itself(python, session):
    class Fatal:
        def __reduce__(self):
            return os._exit, (9,)

    [result] = python(session, "before + after", variables={"before": 1, "fatal": Fatal(), "after": 41})
    assert "without: fatal (The sandbox died (exit status 9)" in result and "42" in result


def test_an_error_keeps_what_ran_before_it(python, session):
    failed, _ = python(session, "x = 5; print('so far'); 1 / 0", "pass")
    assert "so far" in failed and "ZeroDivisionError" in failed
    assert python(session.fork(5), "x") == ["5"]


def test_an_interrupt_stops_the_code_and_the_run_resumes(api, python, session):
    python(session, "x = 1")
    api.script(call("python", code="x = 2\nwhile True: pass"), call("python", code="x"), "ok")
    interrupt_when(lambda: len(of_kind(session, "tool_started")) == 2)
    with pytest.raises(KeyboardInterrupt):
        session.run("spin")
    session.wake()
    assert results(api.requests[-1])[-1].strip() == "1"


def test_shares_wait_for_the_first_code_call_and_a_newer_one_wins(api, python, session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "données.csv").write_text("a\n1\n")
    api.script("noted")
    session.run("keep these", variables={"n": 1, "m": 1}, files=["données.csv"])
    (tmp_path / "données.csv").write_text("changed")
    assert python(session, "n += 10; n, m, open('données.csv').read()", variables={"m": 2}) == ["(11, 2, 'a\\n1\\n')"]
    assert python(session, "n, m", variables={"m": 3}) == ["(11, 3)"]


def test_a_folder_that_is_shared_again_loses_what_the_user_deleted(python, session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "data", "out":
        (tmp_path / folder).mkdir()
    for name in "good", "bad", ".named":
        (tmp_path / "data" / name).touch()
    python(session, "import os; open('data/made', 'w').close()", files=["data/.named", "data", "data/bad", "out"])
    BoxPool.get().stop_surplus(set(), keep=0)
    (tmp_path / "data/bad").unlink()
    listed = python(session, "sorted(os.listdir('data')), os.listdir('out')", files=["data"])
    assert listed == ["(['.named', 'good', 'made'], [])"]


def test_plots_reach_the_model_and_results_can_be_pulled(api, python, session, tmp_path):
    frame = pd.DataFrame({"k": pd.Categorical(["a", "b"]), "v": [1, 2]}).set_index("k")
    python(session, "out = df * 2; out.plot(); out.to_csv('out.csv')", variables={"df": frame})
    assert blocks(api.requests[-1]["messages"], "tool_result")[0]["content"][-1]["type"] == "image"

    BoxPool.get().stop_surplus(set(), keep=0)
    pd.testing.assert_frame_equal(session.pull("out"), frame * 2)
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(nb.UsageError, match="already exists"):
        session.pull("out.csv").save(tmp_path / "mine.csv")
    assert (tmp_path / "mine.csv").read_text() == "mine"
    with pytest.raises(nb.SandboxError, match="nothing"):
        session.pull("nothing")
    assert session.code() == "out = df * 2; out.plot(); out.to_csv('out.csv')"


def test_the_end_of_a_history_tells_what_the_sandbox_holds(session):
    table = nb.tool(lambda: pd.DataFrame({"a": [1]}), name="table")
    both = [scripted_call("table"), scripted_call("python", code="file = open('f', 'w')")]
    for number, steps in enumerate([[scripted_call("table")], [both], []]):
        session.run("go", scripted(*steps, "ok", tools=[table], sandbox=True), variables={f"v{number}": number})
    for length in range(len(session) + 1):
        whole, end = Progress.of(session[:length]), sandbox_progress(session[:length])
        assert (end.snapshot, end.lost, end.shares) == (whole.snapshot, whole.lost, whole.shares)
    assert [share["name"] for share in end.shares] == ["table_result_2", "v2"] and end.call_counts["table"] == 1
    BoxPool.get().close()


def test_gc_frees_only_what_is_given_up_and_the_model_is_told(python, log, session):
    python(session, "import os; big = os.urandom(2_000_000)", "big = os.urandom(2_000_000); x = 1")
    early = of_kind(session, "tool_completed")[0].position + 1
    assert log.gc() == 0
    assert 2_000_000 < log.gc(history=True) < 2_100_000
    assert python(session, "x") == ["1"]
    assert "freed by gc" in python(session.fork(early), "1")[0]


def test_forget_leaves_nothing_of_a_session_on_the_disk(python, log, session, tmp_path):
    secret = os.urandom(16).hex()
    python(log.session("keep"), "x = 'kept'")
    python(session, f"x = '{secret}'", variables={"s": secret}, key="a cell")
    session.rewind(2)
    assert sorted(doomed.name for doomed in log.forget("main")) == ["main", "main~1"] and "main" in log
    log.forget("main", confirm=True)
    log.close()
    assert not any(secret.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "main" not in log and log["keep"].pull("x") == "kept"


def test_an_unconfined_call_that_was_cut_short_is_not_run_again(api, python, session):
    free = nb.Agent(sandbox="unconfined")
    python(session, "1", agent=free)
    assert session.last_run.agent["sandbox"] == "unconfined"
    api.script("ok")
    session.fork(4).wake(free)
    assert "unknown" in results(api.requests[-1])[0]


COUNTER = "numbers = (n for n in range(9)); next(numbers)"


def test_the_user_and_the_model_are_told_what_a_fork_lacks(python, session):
    query = "duckdb.sql('from t').fetchall()"
    [made] = python(session, "import duckdb; duckdb.sql('create table t as select 3')")
    assert "gone if the sandbox restarts: DuckDB's default connection (it holds table t)" in made
    fork = session.fork(name="other")
    assert "restored, but without: DuckDB's default connection" in python(fork, query)[0]
    assert "restored, but without: DuckDB" in fork.last_run._repr_mimebundle_()["text/html"]
    assert python(session, query) == ["[(3,)]"]


def test_a_sandbox_with_more_than_its_snapshot_is_not_stopped_for_being_idle(python, log, session, monkeypatch):
    monkeypatch.setattr(box_pool, "IDLE_SECONDS", 0.01)
    python(session, "x = 1", COUNTER)
    python(plain := log.session("plain"), "1")
    wait_until(lambda: not BoxPool.get().parked_for(plain.id))
    log.gc(history=True)
    assert session.fork().pull("x") == 1
    assert python(session, "next(numbers)", "del numbers") == ["1", "(no output)"]
    wait_until(lambda: not BoxPool.get().parked_for(session.id))


def test_a_finished_rows_or_sub_agents_sandbox_is_stopped(log, session, monkeypatch):
    monkeypatch.setattr(box_pool, "IDLE_SECONDS", 0.01)
    helper = scripted(scripted_call("python", code=COUNTER), "Done.", sandbox=True, name="helper")
    session.run("Ask.", scripted(scripted_call("helper", prompt="Count."), "Done.", tools=[helper]))
    log.map(["Count."], helper)
    holders = log.sql("select distinct session_id from events where payload like '%gone if%'").session_id
    assert len(holders) == 2
    wait_until(lambda: not any(map(BoxPool.get().parked_for, holders)))


def test_a_rewind_to_the_same_state_keeps_the_sandbox_and_another_lets_it_go(python, session, monkeypatch):
    python(session, COUNTER)
    start = len(session)
    session.emit("note")
    session.rewind(start)
    assert python(session, "next(numbers)") == ["1"]
    monkeypatch.setattr(box_pool, "IDLE_SECONDS", 0.01)
    left = session.id
    session.rewind(start)
    assert "restored, but without: numbers" in python(session, "1")[0]
    wait_until(lambda: not BoxPool.get().parked_for(left))


def test_past_the_limit_the_oldest_held_sandbox_goes_and_its_loss_is_named(python, log, monkeypatch):
    monkeypatch.setattr(box_pool, "MAX_HELD", 1)
    for name in "old", "new":
        python(log.session(name), COUNTER)
    assert python(log["new"], "next(numbers)") == ["1"]
    assert "restored, but without: numbers" in python(log["old"], "1")[0]


def test_what_a_restore_for_a_pull_lost_is_told_with_the_next_result(python, session):
    python(session, f"x = 1; {COUNTER}")
    BoxPool.get().stop(session.id)
    assert session.pull("x") == 1
    assert "restored, but without: numbers" in python(session, "x")[0]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_gc_elsewhere_takes_nothing_from_an_idle_sandbox(python, log, session, tmp_path, is_killed):
    python(
        session, f"import os, time; x = os.urandom(99_000); open('f', 'wb').write(x[1:]); time.sleep(0.06); {COUNTER}"
    )
    if is_killed:  # it had deleted the chunks, and not yet the snapshot that names them
        snapshot = of_kind(session, "tool_completed")[0].payload["sandbox"]["snapshot"]
        log._store.blobs.keep_only({snapshot})
    else:
        assert script("assert log.gc('main') > 198_000", tmp_path).wait() == 0
    assert python(session, "del numbers; 1") == ["1"]
    BoxPool.get().stop(session.id)
    assert python(session, "x[1:] == open('f', 'rb').read()") == ["True"]
