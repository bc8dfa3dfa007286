import agentnb as nb
from tests.formats.transcripts import ClaudeCode, totals, write_lines
from tests.recording.loops import STORY, on_chat, script, story, weather
from tests.store.conftest import cluster, url  # noqa: F401


def test_exports_copy_sessions_to_postgresql_and_back(log, session, url, tmp_path):  # noqa: F811
    session.run("Keep it.", nb.Agent(nb.ScriptedModel(["Kept."]), sandbox=False), variables={"x": 1})
    session.fork(2, name="branch")
    transcript = ClaudeCode()
    transcript.exchange("\0 \ud83d")
    with nb.Log(url) as server, nb.Log(tmp_path / "back.duckdb") as back:
        server.import_(log.export(tmp_path / "there.duckdb"))
        server.import_(write_lines(tmp_path / "t.jsonl", transcript.lines))
        exported = server.export(tmp_path / "and back.duckdb")
        back.import_(exported)
        assert exported.shared == ["x"]
        assert totals(back) == totals(server) == (3, 1, 200)
        assert (back["main"].context(), len(back["branch"])) == (session.context(), 2)


def test_a_recording_replays_and_forks_on_postgresql(api, url):  # noqa: F811
    script(api)
    api.script("Hot.")
    with nb.Log(url) as server:
        for tool in (weather, weather, lambda city: "40 °C"):
            with server.record("mine", replay=True):
                on_chat(tool=tool)
        assert (story(server["mine~1"]), server["mine"].last_run.text, len(api.requests)) == (STORY, "Hot.", 3)
