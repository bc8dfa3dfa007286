"""A DuckDB or SQLite connection arrives as a connection to a copy, and its owner notices nothing."""

import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa

import agentnb as nb
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sandbox.worker import connections
from agentnb.sharing import files, offer_variable
from agentnb.sharing.connections import duckdb as duckdb_source
from agentnb.sharing.connections import loading_code, source
from agentnb.tools.box_pool import BoxPool
from tests.helpers import of_kind
from tests.store.helpers import call, scripted

SEEDS = int(os.environ.get("CONNECTION_SEEDS", 1))
CONNECT = {"duckdb": duckdb.connect, "sqlite": lambda path: sqlite3.connect(path, isolation_level=None)}


@pytest.fixture
def copy_of(blobs, tmp_path):
    """Shares a connection, and opens the copy as a report would. Returns that, and what the model is told."""

    def copy_of(value):
        share = offer_variable("con", value).store(blobs)
        file = tmp_path / f"copy {os.urandom(4).hex()}"
        file.write_bytes(blobs.join(ShareManifest.load(blobs, share["parcel"]).files[share["path"]]))
        exec(loading_code(share, str(file)), namespace := {})
        return namespace["con"], share["summary"]

    return copy_of


def rows(connection, query):
    return [tuple(row) for row in connection.execute(query).fetchall()]


def python(session, *sources, **options):
    agent = scripted(*(call("python", code=source) for source in sources), "ok", tools=(), sandbox=True)
    run = session.run("go", agent, **options)
    ends = [event.body for event in run.events if event.kind in ("tool_completed", "tool_failed")]
    return ["\n".join(filter(None, [e.sandbox.get("notice"), e.output.strip(), getattr(e, "error", "")])) for e in ends]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("engine", CONNECT)
def test_every_name_gives_in_the_copy_what_it_gives_its_owner(copy_of, tmp_path, engine, in_memory, seed):
    rng, con = random.Random(seed), CONNECT[engine](":memory:" if in_memory else tmp_path / "shop.db")
    con.create_function(*(("twice", 1, lambda n: 2 * n) if engine == "sqlite" else ("twice", abs, ["INT"], "INT")))
    names = []
    kinds = ["TABLE", "TEMP TABLE", "VIEW", "TEMP VIEW"] * 2
    for number, kind in enumerate(["TABLE", *rng.sample(kinds, len(kinds))]):
        name = f'"é {number}.""x"'
        if "TABLE" in kind:
            con.execute(f"CREATE {kind} {name} (n INTEGER, t TEXT)")
            con.executemany(f"INSERT INTO {name} VALUES (?, ?)", [(rng.randrange(99), "ü'"), (7, None)])
        else:
            read = rng.choice([each for each, of in names if "TEMP" in kind or "TEMP" not in of or engine == "duckdb"])
            con.execute(f"CREATE {kind} {name} AS SELECT {rng.choice(['n + 1', 'twice(n)'])} AS n, t FROM {read}")
        names.append((name, kind))
    copy, _ = copy_of(con)
    for name, _ in names:
        assert rows(copy, f"SELECT * FROM {name}") == rows(con, f"SELECT * FROM {name}")


@pytest.mark.parametrize("in_memory", [True, False])
def test_duckdb_brings_macros_frames_settings_and_what_is_attached(copy_of, tmp_path, monkeypatch, in_memory):
    pd.DataFrame({"a": [5, 6]}).to_parquet(outside := tmp_path / "outside.parquet")
    monkeypatch.setattr(sys.modules["__main__"], "by_name", pd.DataFrame({"a": [8]}), raising=False)
    con = duckdb.connect(":memory:" if in_memory else tmp_path / "shop.duckdb")
    con.register("frame", pd.DataFrame({"k": pd.Categorical(["x", "y"]), "v": [1.5, None]}))
    con.register("arrow", pa.table({"a": [[1], None]}))
    con.execute(f"""
        CREATE TABLE sales (id INT PRIMARY KEY, amount INT); INSERT INTO sales VALUES (1, 100), (2, 11);
        CREATE VIEW total AS SELECT sum(amount) FROM sales; CREATE VIEW filed AS FROM '{outside}';
        CREATE MACRO plus(a, b := 1) AS a + b; CREATE TEMP MACRO above(n INT) AS TABLE FROM sales WHERE amount > n;
        CREATE TABLE hidden AS SELECT 1 AS a; CREATE TEMP TABLE hidden AS SELECT 2 AS a;
        CREATE TEMP TABLE types AS SELECT * EXCLUDE (medium_enum) FROM test_all_types();
        ATTACH ':memory:' AS other; CREATE TABLE other.t AS SELECT 3 AS a;
        SET TimeZone = 'Asia/Tokyo'; SET integer_division = true; SET VARIABLE token = 'dummy'
    """)
    eval("con.execute('CREATE VIEW found AS FROM by_name')", vars(sys.modules["__main__"]), {"con": con})
    copy, summary = copy_of(con)
    queries = [
        "FROM frame",
        "FROM arrow",
        "FROM total",
        "FROM filed",
        "SELECT plus(1)",
        "FROM above(50)",
        "FROM hidden",
    ]
    queries += ["FROM other.t", "SELECT 7 / 2, '2027-01-01 20:00Z'::TIMESTAMPTZ::DATE", "DESCRIBE types"]
    for query in [*queries, "SELECT COLUMNS(*)::VARCHAR FROM types"]:
        assert rows(copy, query) == rows(con, query), query
    assert rows(copy, "FROM found") == [(8,)]
    assert rows(copy, "SELECT view_name FROM duckdb_views() WHERE NOT internal") == [("total",)]
    with pytest.raises(duckdb.ConstraintException):
        copy.execute("INSERT INTO sales VALUES (1, 0)")
    assert "sales, 2 rows: id INTEGER, amount INTEGER" in summary and "frame, 2 rows" in summary
    assert "leaves behind the variable token, the hidden that the temporary one hides" in summary
    assert rows(con, "SELECT count(*) FROM duckdb_databases()") == [(4,)]


@pytest.mark.filterwarnings("ignore:.*constraints")
@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("index", ["", "CREATE INDEX i ON eu.raw.sales (n)"])  # which DuckDB itself cannot copy
def test_duckdb_brings_nested_schemas(copy_of, tmp_path, in_memory, index):
    con = duckdb.connect(":memory:" if in_memory else tmp_path / "shop.duckdb")
    con.execute(f"""
        CREATE SCHEMA raw; CREATE SCHEMA eu; CREATE SCHEMA eu.raw; CREATE SCHEMA eu.raw."last year";
        CREATE TABLE raw.sales AS SELECT 1 AS other; CREATE TABLE eu.raw.sales AS FROM range(2) AS t(n);
        CREATE VIEW eu.raw.total AS SELECT sum(n) FROM eu.raw.sales; {index};
        ATTACH ':memory:' AS extra; CREATE SCHEMA extra.s; CREATE SCHEMA extra.s.t; CREATE TABLE extra.s.t.u (n INT);
        USE eu.raw."last year"; CREATE TABLE sales AS SELECT 3 AS n; CREATE TEMP TABLE notes AS SELECT 4 AS n
    """)
    copy, summary = copy_of(con)
    for name in "raw.sales", "eu.raw.sales", "eu.raw.total", "sales", "notes":
        assert rows(copy, f"FROM {name}") == rows(con, f"FROM {name}"), name
    assert "eu.raw.sales, 2 rows: n BIGINT" in summary and "extra.s.t.u" in summary


def assert_same_answers(copy, con, *queries):
    for query in queries:
        assert rows(copy, query) == rows(con, query), query


@pytest.mark.filterwarnings("error:.*constraints")
@pytest.mark.parametrize("in_memory", [True, False])
def test_the_labels_of_a_frames_filtered_rows_stay_behind(copy_of, blobs, tmp_path, monkeypatch, in_memory):
    def category(values, *labels):
        return pd.Categorical(values, [*labels, "Opted Out"])

    labels = "z", "it's, (odd)", "m", "a"
    kept = pd.DataFrame({"p": category(["a", "z"], *labels), "q": category(["it's, (odd)", "a"], *labels)})
    kept["none"] = category([None, None])
    kept["x"], kept["y"] = category(["z", "a"], "z", "a"), category(["a", "z"], "z", "a", "b")
    monkeypatch.setattr(sys.modules["__main__"], "by_name", kept, raising=False)
    con = duckdb.connect(":memory:" if in_memory else tmp_path / "shop.duckdb").register("kept", kept)
    eval("con.execute('CREATE VIEW found AS FROM by_name')", vars(sys.modules["__main__"]), {"con": con})
    con.execute("""
        CREATE TEMP VIEW nested AS SELECT {'all': list(p)} AS s FROM kept;
        CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE child (id INT REFERENCES parent (id));
        CREATE TABLE sizes (size ENUM('S', 'M', 'L')); INSERT INTO sizes VALUES ('L');
        CREATE TEMP VIEW small AS SELECT 'S'::ENUM('S', 'M', 'L') AS size
    """)
    copy, summary = copy_of(con)
    assert "Opted Out" not in summary and b"Opted Out" not in b"".join(blobs.values())
    assert "2 unused labels of kept.p" in summary and "every label, used or not, of sizes.size" in summary
    queries = "SELECT *, p < q, x < y, p < 'm' FROM kept ORDER BY p", "SELECT list_sort(s.all) FROM nested"
    assert_same_answers(copy, con, *queries, "SELECT small.size < sizes.size FROM small, sizes")
    assert rows(copy, "FROM found") == rows(con, "FROM kept")


@pytest.mark.parametrize("path", ['a.b,"x,""y",other', 'MEMORY."a.b",other.main,other.s,a.b'])
def test_duckdb_brings_its_search_path_and_collations(copy_of, path):
    con = duckdb.connect().execute(f"""
        CREATE SCHEMA a; CREATE SCHEMA a.b; CREATE SCHEMA "a.b"; CREATE SCHEMA "x,""y";
        CREATE TABLE t AS SELECT 1; CREATE TABLE "x,""y".t AS SELECT 2; CREATE TABLE "a.b".t AS SELECT 3;
        ATTACH ':memory:' AS other; CREATE SCHEMA other.s;
        CREATE TABLE other.names (x TEXT COLLATE NOCASE.NOACCENT); INSERT INTO other.names VALUES ('É'), ('e');
        CREATE TRIGGER noted AFTER DELETE ON t FOR EACH STATEMENT INSERT INTO "a.b".t VALUES (0);
        SET search_path = '{path}';
        CREATE TEMP TABLE notes AS FROM names; CREATE TEMP VIEW seen AS SELECT x, [x] AS xs FROM names
    """)
    copy, summary = copy_of(con)
    counts = (f"SELECT count(DISTINCT x) FROM {name}" for name in ("names", "notes", "seen"))
    assert_same_answers(copy, con, "FROM t", *counts)
    assert "the collation inside seen.xs" in summary and "without `memory.`" in summary
    assert "the trigger noted" in summary
    assert ("the search path's other.s" in summary) == ("other.s" in path)


@pytest.mark.filterwarnings("ignore:.*constraints")
@pytest.mark.parametrize("in_memory", [True, False])
def test_a_table_that_refers_to_itself_costs_no_other_definition(copy_of, tmp_path, in_memory):
    con = duckdb.connect(":memory:" if in_memory else tmp_path / "shop.duckdb").execute("""
        CREATE TABLE staff (id INT PRIMARY KEY, boss INT REFERENCES staff (id), name TEXT COLLATE NOCASE);
        INSERT INTO staff VALUES (1, NULL, 'A'); INSERT INTO staff VALUES (2, 1, 'a');
        CREATE SCHEMA a; CREATE SCHEMA a.b; CREATE TYPE a.money AS DECIMAL(10, 4);
        CREATE SEQUENCE a.b.ids START 5 INCREMENT -2 MINVALUE 0 MAXVALUE 9 CYCLE; SELECT nextval('a.b.ids');
        CREATE MACRO m(x, y := 5) AS x + y; CREATE MACRO a.b.m(x INT[]) AS 'list', (x TEXT) AS 'text', () AS 'none';
        USE a; CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v (total) AS SELECT m(n) FROM t;
        CREATE MACRO above(least := 0) AS TABLE FROM v WHERE total > least; CREATE VIEW all_of AS FROM above()
    """)
    copy, _ = copy_of(con)
    queries = ["SELECT m(1), a.b.m([1]), a.b.m('x'), a.b.m(), 3.14159::a.money", "FROM all_of", "FROM above(9)"]
    queries += ["SELECT count(DISTINCT name) FROM staff", "SELECT nextval('a.b.ids') FROM range(4)"]
    assert_same_answers(copy, con, *queries)


@pytest.mark.parametrize("kind", ["TABLE", "TEMP TABLE"])
@pytest.mark.parametrize("collation", ["BINARY", "backwards"])  # with the latter, every table goes as its rows
def test_sqlite_brings_rowids_and_collations(copy_of, kind, collation):
    con = CONNECT["sqlite"](":memory:")
    con.create_collation("backwards", lambda a, b: (a < b) - (a > b))
    con.executescript(f"""
        CREATE {kind} t (a TEXT COLLATE NOCASE, b COLLATE RTRIM, _rowid_);
        INSERT INTO t (rowid, a, b) VALUES (5, 'A', 'b'), (9, 'a', 'b ');
        CREATE {kind} keyed (k INTEGER PRIMARY KEY) WITHOUT ROWID; INSERT INTO keyed VALUES (3);
        CREATE TABLE u (a COLLATE {collation}); CREATE INDEX i ON u (a); CREATE TEMP VIEW v AS SELECT a FROM t
    """)
    copy, summary = copy_of(con)
    counts = "SELECT count(DISTINCT a), count(DISTINCT b), (SELECT count(DISTINCT a) FROM v) FROM t"
    assert_same_answers(copy, con, "SELECT rowid, * FROM t", "SELECT * FROM keyed", counts)
    assert "the collation backwards" in summary
    before = offer_variable("con", con).fingerprint
    con.execute("UPDATE t SET rowid = 6 WHERE rowid = 5")
    assert offer_variable("con", con).fingerprint != before


@pytest.mark.parametrize(
    "definition",
    [
        "CREATE MACRO m(x := {}) AS x",
        "CREATE TYPE money AS DECIMAL(10, {})",
        "CREATE SCHEMA s1; CREATE SCHEMA s2; CREATE SCHEMA s1.b; CREATE SCHEMA s2.b; CREATE MACRO s{}.b.m() AS 1",
    ],
)
def test_every_part_of_a_definition_counts_in_the_fingerprint(definition):
    one, two = (offer_variable("con", duckdb.connect().execute(definition.format(n))).fingerprint for n in (1, 2))
    assert one != two


def test_a_duckdb_that_may_open_no_file_still_goes(copy_of):
    con = duckdb.connect(config={"enable_external_access": False})
    con.execute("CREATE SCHEMA s; USE s; CREATE TABLE t AS SELECT 1 AS a; CREATE MACRO m(a) AS a + 1")
    con.execute("FROM range(3)").fetchone()
    copy, summary = copy_of(con)
    assert con.fetchall() == [(1,), (2,)]
    assert rows(copy, "SELECT m(a) FROM t") == [(2,)] and "its constraints and indexes" in summary


@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize("engine", CONNECT)
def test_the_owners_transaction_and_result_are_untouched(copy_of, tmp_path, engine, in_memory):
    con = CONNECT[engine](":memory:" if in_memory else tmp_path / "shop.db")
    for statement in "CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1), (10), (100)", "CREATE TEMP TABLE u (n INT)":
        con.execute(statement)
    con.execute("CREATE TEMP VIEW fails AS SELECT CAST('x' || n AS INT) FROM t")
    con.execute("BEGIN")
    con.execute("INSERT INTO t VALUES (1000)")
    con.execute("CREATE TABLE uncommitted (n INT)")
    result = con.execute("SELECT n, 'a' AS n FROM t")
    assert result.fetchone() == (1, "a")
    copy, summary = copy_of(con)
    assert result.fetchall() == [(10, "a"), (100, "a"), (1000, "a")]
    sees_it = engine == "sqlite" and in_memory
    assert rows(copy, "SELECT sum(n), (SELECT count(*) FROM u) FROM t") == [(1111 if sees_it else 111, 0)]
    assert f"{'carries' if sees_it else 'leaves behind'} what its open transaction has changed" in summary
    assert ("uncommitted" in summary) == sees_it and rows(con, "SELECT sum(n) FROM t") == [(1111,)]
    if not in_memory:
        take = (
            "duckdb.connect(sys.argv[1])"
            if engine == "duckdb"
            else "sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
        )
        command = [sys.executable, "-c", f"import sys, {take.partition('.')[0]}; {take}", tmp_path / "shop.db"]
        assert b"lock" in subprocess.run(command, capture_output=True).stderr
    con.execute("ROLLBACK")
    assert rows(con, "SELECT sum(n) FROM t") == [(111,)]


def test_a_long_unread_result_is_ended_with_a_warning(copy_of, monkeypatch):
    monkeypatch.setattr(connections, "MOST_UNREAD", 1000)
    con = duckdb.connect().execute("BEGIN; CREATE TEMP TABLE t AS SELECT 1")
    con.execute("FROM range(5_000_000)").fetchone()
    with pytest.warns(UserWarning, match="unread rows"):
        assert rows(copy_of(con)[0], "FROM t") == rows(con, "FROM t") == [(1,)]


@pytest.mark.parametrize("options", [{}, {"poolclass": sa.StaticPool}])
def test_an_engine_in_memory_keeps_its_transaction(copy_of, options):
    engine = sa.create_engine("sqlite://", **options)
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE t (n)")
        connection.exec_driver_sql("INSERT INTO t VALUES (1)")
        assert pd.read_sql("t", copy_of(engine)[0]).n.tolist() == [1]
        assert copy_of(connection)[0].scalar(sa.text("SELECT n FROM t")) == 1
        connection.commit()
    assert pd.read_sql("t", engine).n.tolist() == [1]


def test_sqlites_factories_converters_and_deleted_rows_stay_behind(copy_of, blobs):
    sqlite3.register_converter("shouted", bytes.upper)
    con = sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_DECLTYPES)
    con.executescript("""PRAGMA secure_delete = OFF; CREATE TEMP TABLE t (a shouted); INSERT INTO t VALUES ('low');
        CREATE TABLE gone (a); INSERT INTO gone VALUES ('a deleted row'); DELETE FROM gone""")
    con.row_factory, con.text_factory = lambda cursor, row: {"row": row}, bytes
    assert rows(copy_of(con)[0], "SELECT * FROM t") == [("low",)]
    assert con.text_factory is bytes and b"a deleted row" not in b"".join(blobs.values())


@pytest.mark.parametrize("engine", CONNECT)
def test_the_fingerprint_follows_the_content(engine, tmp_path):
    def made(path, *statements):
        with closing(CONNECT[engine](path)) as con:
            for statement in "CREATE TABLE IF NOT EXISTS t AS SELECT 1 AS n", *statements:
                con.execute(statement)
            return offer_variable("con", con).fingerprint

    changes = ["UPDATE t SET n = 2", "CREATE VIEW v AS SELECT 1", "CREATE TEMP TABLE u AS SELECT 1"]
    changes += ["CREATE TEMP TABLE u AS SELECT 2", "CREATE TEMP MACRO m() AS 1"][: 2 if engine == "duckdb" else 1]
    found = [made(":memory:"), *(made(":memory:", change) for change in changes)]
    assert len(set(found)) == len(found)
    assert made(":memory:", "INSERT INTO t VALUES (5)", "DELETE FROM t WHERE n = 5") == found[0]
    assert made(tmp_path / "db") == made(tmp_path / "db") != made(tmp_path / "db", changes[0])


def test_what_cannot_be_shared_is_refused_with_the_reason(blobs, key, log, monkeypatch, tmp_path):
    def refusal(value):
        with pytest.raises(nb.UsageError, match="Cannot share con") as caught:
            offer_variable("con", value).store(blobs)
        return str(caught.value)

    for connect in CONNECT.values():
        (con := connect(":memory:")).execute(f"CREATE TEMP TABLE t AS SELECT '{key}' AS a")
        assert "provider's key" in refusal(con)
        with monkeypatch.context() as patch:
            patch.setattr(source, "LARGEST_IN_MEMORY", 10)
            assert "read-only connection" in refusal(con)
        con.close()
        assert "closed" in refusal(con)
    assert blobs == {}
    monkeypatch.setattr(files, "LARGEST_DATABASE", 10)
    assert "open it read-only" in refusal(duckdb.connect(tmp_path / "large.duckdb"))
    monkeypatch.setattr(duckdb_source, "LARGEST_DATABASE", 10)
    con = duckdb.connect().execute(f"ATTACH '{tmp_path / 'attached.duckdb'}'")
    assert "leaves behind the attached database attached" in offer_variable("con", con).caption


def test_the_sandbox_has_the_connections_after_a_restore_a_fork_and_a_new_share(session, tmp_path, monkeypatch):
    duck, lite = duckdb.connect(), sqlite3.connect(":memory:")
    with duckdb.connect(tmp_path / "large.duckdb") as large, closing(sqlite3.connect(tmp_path / "large %.db")) as big:
        for con in duck, lite, large, big:
            con.execute("CREATE TABLE t AS SELECT 1 AS n")
    monkeypatch.setattr(files, "LARGEST_COPY", 10)
    engine = sa.create_engine("sqlite://", creator=lambda: lite)
    shared = {"duck": duck, "lite": lite, "engine": engine, "open": engine.connect()}
    shared |= {"large": duckdb.connect(tmp_path / "large.duckdb", read_only=True)}
    shared |= {"big": sa.create_engine("sqlite://", creator=lambda: sqlite3.connect(tmp_path / "large %.db"))}
    look = """q = 'SELECT sum(n) FROM t'
[c.execute(q).fetchone()[0] for c in (duck, lite, large)] + [c.connect().scalar(text(q)) for c in (engine, big)] + [
open.scalar(text(q))]"""
    write = "for c in duck, lite: c.execute('INSERT INTO t VALUES (10)'); c.commit()"
    assert python(session, f"from sqlalchemy import text\n{write}\n{look}", variables=shared) == [
        "[11, 11, 1, 1, 1, 1]"
    ]
    assert rows(duck, "FROM t") == rows(lite, "SELECT * FROM t") == [(1,)]
    assert "read in place" in of_kind(session, "run_started")[0].body.shares[4]["caption"]

    unkept = "duck.execute('CREATE TEMP TABLE scratch (n INT)'); lite.execute('INSERT INTO t VALUES (100)'); None"
    [notice] = python(session, unkept)
    assert "the temporary table scratch" in notice and "an open transaction" in notice
    BoxPool.get().close()
    fork = session.fork()
    [restored] = python(fork, look)
    assert restored.endswith("\n[11, 11, 1, 1, 1, 1]") and "the temporary table scratch" in restored

    duck.execute("UPDATE t SET n = 5")
    assert python(fork, look, variables={"duck": duck}) == ["[5, 11, 1, 1, 1, 1]"]


def test_an_import_keeps_what_opens_a_connection(log, session, tmp_path):
    session.run("go", scripted("Ok."), variables={"con": sqlite3.connect(":memory:")})
    log.export(tmp_path / "export.duckdb")
    with nb.Log(tmp_path / "other.duckdb") as other:
        other.import_(tmp_path / "export.duckdb")
        assert other.session("main")[0].body.shares == session[0].body.shares


def test_a_run_replays_until_the_database_changes(session):
    con, agent = duckdb.connect().execute("CREATE TABLE t AS SELECT 1 AS n"), scripted("One.", "Two.")
    assert [session.run("go", agent, variables={"con": con}, key="k").replayed for _ in range(2)] == [False, True]
    con.register("frame", pd.DataFrame({"a": [1]}))
    assert not session.run("go", agent, variables={"con": con}, key="k").replayed
