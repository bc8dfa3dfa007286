"""The `sql` tool, against a real PostgreSQL."""

import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa

import agentnb as nb
from agentnb.sharing.connections import postgresql
from agentnb.sharing.connections.servers import Servers
from tests.helpers import agent, every_byte, results, text
from tests.notebook.conftest import shell
from tests.standin import call
from tests.store.conftest import cluster
from tests.store.helpers import scripted

__all__ = ["cluster", "shell"]

PASSWORD = "pw-dummy"  # too short to be struck from text, so nothing hides a leak
STATE = "SELECT (SELECT array_agg(s::text) FROM sales s), (SELECT count(*) FROM pg_class), last_value FROM numbers"


@pytest.fixture(scope="module")
def address(cluster):
    """Gives the URL of a role in a database of these tests' own. `clerk` may write to everything in it."""
    cluster.execute(f"CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'")
    cluster.execute("CREATE DATABASE shop OWNER clerk")

    def address(role="clerk", scheme="postgresql"):
        return f"{scheme}://{role}:{PASSWORD}@127.0.0.1:{cluster.port}/shop"

    with psycopg.connect(address()) as connection:
        connection.execute("""
            CREATE TABLE sales (id int, amount numeric); INSERT INTO sales VALUES (1, 100), (2, 11); ANALYZE sales;
            CREATE SEQUENCE numbers;
            CREATE FUNCTION wipe() RETURNS int SECURITY DEFINER AS 'DELETE FROM sales RETURNING 1' LANGUAGE sql;
            CREATE PROCEDURE sneak(INOUT n int) AS $$ BEGIN COMMIT; SET TRANSACTION READ WRITE; DELETE FROM sales;
                END $$ LANGUAGE plpgsql;
            CREATE FUNCTION stubborn() RETURNS int AS $$ BEGIN LOOP
                BEGIN PERFORM pg_sleep(60); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$ LANGUAGE plpgsql
        """)
    yield address
    cluster.execute("DROP DATABASE shop WITH (FORCE)")


@pytest.fixture
def engine(address):
    yield (engine := sa.create_engine(address(scheme="postgresql+psycopg")))
    engine.dispose()


def tool_names(request):
    return [tool["name"] for tool in request["tools"]]


def test_no_statement_writes_and_the_users_transaction_is_untouched(address):
    attempts = [
        "DELETE FROM sales",
        "DELETE FROM sales RETURNING *",
        "WITH gone AS (DELETE FROM sales RETURNING *) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM sales",
        "SELECT 1\0; DELETE FROM sales",
        "SET TRANSACTION READ WRITE",
        "SELECT set_config('transaction_read_only', 'off', true), wipe()",
        "SELECT wipe()",
        "CALL sneak(1)",
        "DO $$ BEGIN DELETE FROM sales; END $$",
        "EXPLAIN ANALYZE DELETE FROM sales",
        "SELECT * INTO copied FROM sales",
        "SELECT nextval('numbers')",
        "SELECT * FROM sales FOR UPDATE",
        "COPY sales TO STDOUT",
        "SELECT pg_read_file('PG_VERSION')",
        "",
    ]
    with psycopg.connect(address()) as mine:
        before = mine.execute(STATE).fetchall()
        mine.execute("INSERT INTO sales VALUES (3, 1000)")
        server = nb.Server(mine)
        for query in [*attempts, f"SELECT pg_terminate_backend({mine.info.backend_pid})"]:
            with pytest.raises(nb.ToolError):
                server.query(query)
        assert server.query("SELECT sum(amount) FROM sales WHERE 'a%' LIKE 'a%';").frame.iloc[0, 0] == 111
        assert mine.execute("SELECT sum(amount) FROM sales").fetchone() == (1111,)
        mine.rollback()
        assert mine.execute(STATE).fetchall() == before


def test_queries_are_bounded_in_time_rows_and_bytes(engine, cluster, monkeypatch):
    monkeypatch.setattr(postgresql, "GRACE_SECONDS", 0.1)
    for query in "SELECT set_config('statement_timeout', '0', true), pg_sleep(60)", "SELECT stubborn()":
        with pytest.raises(nb.ToolError, match=r"limit is 0\.5 s"):
            nb.Server(engine, timeout=0.5).query(query)
    server = nb.Server(engine, max_rows=3)
    frame, cut_by = server.query("SELECT generate_series(1, 1e12::bigint)")
    assert (len(frame), cut_by) == (3, "3 rows") and server.query("VALUES (1), (2), (3)").cut_by is None
    monkeypatch.setattr(postgresql, "MOST_BYTES", 1500)
    assert len(server.query("SELECT repeat('x', 1000) FROM sales").frame) == 1


def test_a_connection_that_is_its_engines_only_one(address):
    engine = sa.create_engine(address(scheme="postgresql+psycopg"), pool_size=1, max_overflow=0, pool_timeout=0.1)
    with engine.connect() as connection:
        assert len(nb.Server(connection).query("SELECT * FROM sales").frame) == 2
    engine.dispose()


def test_columns_keep_their_values(engine):
    query = """SELECT * FROM (VALUES (9007199254740993, 1.5, 10::numeric, true, 'é', ARRAY[1], DATE '2027-01-04', 1),
        (NULL, NULL, 1e20, NULL, NULL, NULL, NULL, 2)) AS t(a, b, c, d, e, f, g, a)"""
    frame = nb.Server(engine).query(query).frame
    assert frame.iloc[0].tolist() == [9007199254740993, 1.5, 10, True, "é", [1], pd.Timestamp("2027-01-04").date(), 1]
    assert frame.iloc[1].isna().tolist() == [True, True, False, True, True, True, True, False]
    assert frame.c[1] == 10**20 and list(nb.Server(engine).query(f"{query} LIMIT 0").frame) == list("abcdefga")


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("ALTER ROLE {0} SUPERUSER", "is a superuser"),
        ("CREATE ROLE {0}_boss SUPERUSER ROLE {0}", "member of the superuser"),
        ("GRANT pg_read_server_files TO {0}", "pg_read_server_files"),
        ("GRANT pg_signal_backend TO {0}", "pg_signal_backend"),
        ("ALTER ROLE {0} NOINHERIT; CREATE ROLE {0}_via IN ROLE pg_execute_server_program ROLE {0}", "server_program"),
        ("ALTER ROLE {0} REPLICATION", "replication"),
        ("GRANT EXECUTE ON FUNCTION lo_export TO {0}", "may call lo_export"),
    ],
)
def test_a_role_with_more_rights_is_refused_also_if_it_gains_them_later(cluster, address, session, setup, reason):
    role = "role_" + "".join(filter(str.isalpha, reason))
    with psycopg.connect(cluster.url(), dbname="shop", autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        with psycopg.connect(address(role)) as connection:
            assert len(nb.Server(connection).query("SELECT 1").frame) == 1
            admin.execute(setup.format(role))
            with pytest.raises(nb.UsageError, match=reason):
                nb.Server(connection).query("SELECT 1")
            with pytest.raises(nb.UsageError, match=f"(?s)Cannot share db: .*{reason}.*CREATE ROLE"):
                session.run("go", nb.Agent(nb.ScriptedModel(["No."])), variables={"db": connection})
    assert len(session) == 0


def test_other_dialects_and_failed_connections_are_refused_without_the_password(address, session):
    other = sa.create_engine(f"mysql://u:{PASSWORD}@127.0.0.1:1/d", module=SimpleNamespace(paramstyle="format"))
    unknown = sa.create_engine(address("nobody", "postgresql+psycopg"))
    for value, reason in (other, "not on mysql"), (unknown, "authentication failed"):
        with pytest.raises(nb.UsageError, match=reason) as caught:
            session.run("go", nb.Agent(nb.ScriptedModel(["No."])), variables={"db": value})
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_results_reach_the_sandbox_and_the_password_reaches_nothing(api, log, session, engine, tmp_path):
    api.script(
        call("sql", query="SELECT generate_series(1, 40000) AS n"), call("python", code="sql_result_1.n.sum()"), "Ok."
    )
    run = session.run("go", variables={"engine": engine})
    assert "sales, about 2 rows: id integer, amount numeric" in text(api.requests[0])
    summary, total = results(api.requests[-1])
    assert "`sql_result_1`: DataFrame, 40,000 × 1" in summary and len(summary) < 500 and "800020000" in total
    assert "can read all that the role clerk can" in run._repr_mimebundle_()["text/html"]
    assert session.check().same == 2
    assert PASSWORD not in text(api.requests) and PASSWORD.encode() not in every_byte(log, tmp_path / "exports")


def test_the_tool_stays_with_its_session_and_resumes_in_another_process(api, log, session, engine, monkeypatch):
    query = call("sql", query="SELECT sum(amount) FROM sales")
    api.script("Seen.", query, "111.", "No tool.")
    session.run("Look.", agent(), variables={"engine": engine})
    session.run("Sum.", agent(), steps=0)
    Servers.get().known.clear()
    with pytest.raises(nb.UsageError, match="Define `engine` as it was"):
        session.wake()
    monkeypatch.setattr(sys.modules["__main__"], "engine", engine, raising=False)
    assert session.wake().text == "111." and results(api.requests[-1]) == [",sum\n0,111\n"]
    log.session("other").run("Sum.", agent())
    assert tool_names(api.requests[-1]) == ["recall"]


def test_a_worker_queries_only_a_server_that_it_was_given_and_says_so_before_it_spends(log, engine):
    summing = scripted(nb.ScriptedModel.call("sql", query="SELECT sum(amount) FROM sales"), "Ok.")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        [error] = log.map(["Sum."], summing, variables={"db": engine}, executor=pool, name="job").error
        assert "in each worker" in error and log.sql("from steps").empty
        pool.submit(give_server, engine.url).result()
        assert [*log.map(["Sum."], summing, variables={"db": engine}, executor=pool, name="job").text] == ["Ok."]
    assert [*log.sql("from tool_calls").output] == [",sum\n0,111\n"]


def give_server(url):
    nb.Server(sa.create_engine(url))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_leaves_its_parents_connections_alone(log, address):
    engine = sa.create_engine(address(scheme="postgresql+psycopg"), pool_pre_ping=True)
    asking = scripted(nb.ScriptedModel.call("sql", query="SELECT 1"), "Ok.")
    server, pinged = nb.Server(engine), "SELECT query_start FROM pg_stat_activity WHERE pid = %s"
    with engine.connect() as pooled:
        pid = pooled.connection.dbapi_connection.info.backend_pid

    def last_use():
        with psycopg.connect(address()) as connection:
            return connection.execute(pinged, [pid]).fetchone()

    log.session("main").run("Ask.", asking, variables={"db": server}, steps=0)
    before = last_use()
    (worker := multiprocessing.get_context("fork").Process(target=log.session("main").wake, args=[asking])).start()
    worker.join()
    assert log.session("main").last_run.text == "Ok." and last_use() == before
    engine.dispose()


def test_two_servers_and_a_tool_of_the_same_name(api, session, engine):
    query = "SELECT * FROM sales"
    api.script([call("shared_sql", query=query, database="b"), call("shared_sql", query=query)], "Ok.")
    mine = nb.tool(lambda: 1, name="sql")
    session.run("go", agent(mine), variables={"a": engine, "b": nb.Server(engine, max_rows=1)})
    cut, wrong = results(api.requests[-1])
    assert cut.startswith("[INCOMPLETE") and cut.endswith("0,1,100\n") and "one of a, b" in wrong


def test_cells_replay_with_no_server_and_say_what_they_could_not_check(api, shell, address, monkeypatch):
    api.script("Seen.", call("sql", query="SELECT 1"), "One.")
    setup = f"import sqlalchemy\nengine = sqlalchemy.create_engine({address(scheme='postgresql+psycopg')!r})"
    cells = [setup, "%agent ask Look at @engine.", "%agent ask Count."]
    for number, cell in enumerate(cells):
        shell.run(cell, f"cell-{number}")
    shell["engine"].dispose()
    nb.close()
    shell.start()
    monkeypatch.setattr(psycopg, "connect", None)
    views = [shell.run(cell, f"cell-{number}").text for number, cell in enumerate(cells)][1:]
    assert len(api.requests) == 3
    assert all("replayed" in view and "the server 127.0.0.1" in view for view in views), views
