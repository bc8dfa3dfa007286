"""A lesson is recorded in one notebook, and replayed in others that have no key and whose sandbox cannot start."""

import json
import shutil

import duckdb
import pytest

import agentnb as nb
from tests.replay.book import ask, calling, prompts
from tests.standin import call

SETUP = '''
import pandas as pd
df = pd.DataFrame({"mass": [3, 4]})
def unit() -> str:
    """The unit."""
    return "kg"
'''
FIRST = "%%agent -t unit\nSum @df.\nLeave it in `total`."
CELLS = [FIRST, "%agent pull total", "%agent fork other", "%%agent --steps 1\nDouble it.", "%agent step"]
EXPORT = "%agent export lesson.duckdb --force"
NO_SANDBOX = """
class Broken:
    isolated = True
    def provision(self, blobs, snapshot):
        raise nb.SandboxError("There is no sandbox here.")
%config AgentMagics.sandbox = Broken()
asked = []
mine = nb.ScriptedModel([lambda request: asked.append(1) or "My own."])
"""


@pytest.fixture
def student(api, open_book, tmp_path, monkeypatch):
    api.script(call("python", code="total = df.sum()"), "Seven.", call("python", code="total *= 2"), "14.")
    teacher = open_book(SETUP, *CELLS, EXPORT, name="teacher")
    assert "the pulled total" in teacher.run_all()[-1]
    (folder := tmp_path / "student").mkdir()
    shutil.copy(tmp_path / "lesson.duckdb", folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.delenv("ANTHROPIC_API_KEY")

    def open_(origin="live"):
        cells = [SETUP + NO_SANDBOX, "%agent replay lesson.duckdb", *(cell.replace("\n", "\r\n") for cell in CELLS)]
        return open_book(*cells, origin=origin, name="student/mine")

    return open_


def test_a_lesson_replays_and_a_students_own_cell_is_paid_once(student, tmp_path):
    recorded = (tmp_path / "student" / "lesson.duckdb").read_bytes()
    book = student().insert(7, "%%agent -m mine\nAnd now?").insert(8, EXPORT)
    book.save()
    for origin, asked in (("live", [1]), ("live", []), ("saved", []), ("runner", [])):
        shown = book.restart(origin).run_all()
        assert "Replaying 4 cells" in shown[1] and "Seven." in shown[2] and "14." not in shown[5] and "14." in shown[6]
        assert book.shell["total"].to_dict() == {"mass": 7} and "Not checked" not in "".join(shown)
        assert "My own." in shown[7] and book.shell["asked"] == asked and ("runs live" in shown[7]) == bool(asked)
        assert "left as it is" in shown[8]
    assert "left as it is" in book.restart("live").run(8)
    assert (tmp_path / "student" / "lesson.duckdb").read_bytes() == recorded
    assert len(nb.Log()["other"].runs) == 2


def test_a_cell_that_does_not_match_says_what_differs(student):
    book = student()
    book.run_all()
    for change, cell, said in [
        ("", FIRST.replace("Sum", "Average"), "-Sum @df.\n+Average @df."),
        ("df.loc[0] = 9", FIRST, "This differs: the content of @df"),
        ("del df", FIRST, "@df is undefined"),
        ("def unit() -> str: return 'g'", FIRST, "This differs: the tool unit"),
        ("", FIRST.replace("-t unit", ""), "the tools unit"),
        ("", CELLS[3], "It comes later. First run: Sum @df."),
        ("%config AgentMagics.system = 'Be brief.'", FIRST, "This differs: the system prompt"),
    ]:
        book.edit(0, f"{SETUP}\n{change}").run(0)
        assert said in book.edit(2, cell).stop(2)
    book.insert(2, "%agent replay off").run(2)
    assert "No Anthropic key" in book.stop(3)


def test_a_replay_goes_on_when_the_session_is_set_and_then_ends_in_the_notebooks_own(student):
    book = student().insert(2, "%config AgentMagics.session = 'work'")
    assert "14." in book.run_all()[-1]
    book.append("%agent replay off")
    assert "Opens the session work" in book.append("%%agent -m mine\nMine")
    assert prompts(nb.Log()["work"]) == ["Mine"]


def test_a_lesson_replays_in_a_terminal(student, shell, monkeypatch):
    cells = [cell.source for cell in student().cells]
    monkeypatch.delenv("JPY_SESSION_NAME")
    shell.start()
    assert "14." in [shell.run(cell).text for cell in cells][-1]


def test_an_export_has_only_the_page_and_nothing_of_the_machine(api, open_book, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_PASSWORD", "dummy")
    api.script(call("tool"))
    book = open_book("import os\ndef tool(): return len(os.environ['MY_PASSWORD'])", "%agent ask -t tool A")
    book.insert(2, "%agent ask Deleted").run_all()
    book.edit(2, EXPORT).run(2)
    with duckdb.connect(tmp_path / "lesson.duckdb") as file:
        stored = str(file.sql("SELECT payload FROM records UNION ALL SELECT payload FROM events").fetchall())
    assert "tool:tool" in stored and "Deleted" not in stored and "MY_PASSWORD" not in stored and "address" not in stored


@pytest.mark.parametrize(
    "damage",
    [
        lambda recording: recording.pop("bases"),
        lambda recording: recording["entries"][0].update(end=["ses_0", 3]),
        lambda recording: recording["entries"][0].update(asked={}),
        lambda recording: recording["entries"][0].update(reads={"values": 1}),
        lambda recording: recording["bases"].update(teacher=["ses_0", 3]),
    ],
)
def test_a_damaged_recording_is_refused(student, tmp_path, damage):
    with duckdb.connect(tmp_path / "student" / "lesson.duckdb") as file:
        about = json.loads(file.sql("SELECT payload FROM records WHERE topic = 'export'").fetchall()[0][0])
        damage(about["recordings"][0])
        file.execute("UPDATE records SET payload = ? WHERE topic = 'export'", [json.dumps(about)])
    assert "its record of a notebook's cells is damaged" in student().stop(1)


def every_row(path):
    with duckdb.connect(path, read_only=True) as db:
        return "".join(repr(db.table(name).fetchall()) for (name,) in db.sql("SHOW TABLES").fetchall())


def test_an_export_has_none_of_the_strings_that_tools_reach(api, open_book, tmp_path):
    setup = """import os
notes = ['Referral from Alice_Zimmermann', 'x']
def tool():
    password = 'Summer2024.xyz'
    os.system('PGPASSWORD=dummyhunter2 true')
    return len(notes)"""
    book = open_book(setup, "%agent ask -t tool tool", "%agent export out.duckdb")
    calling(api)
    book.run_all()
    data = every_row(tmp_path / "out.duckdb")
    assert [s for s in ("Alice_Zimmermann", "Summer2024.xyz", "dummyhunter2") if s in data] == []


def test_forget_erases_what_a_job_read(api, open_book, tmp_path):
    book = open_book(
        "def read(arg: str): return 1",
        "t = nb.Log().map(['read Zimmermann.txt'], nb.Agent(tools=[read], sandbox=False), name='j', progress=False)",
        "%agent ask -s p -t read read Oppenheimer.txt",
        "nb.Log().session('k').run('read Kowalski.txt', nb.Agent(tools=[read], sandbox=False), key='Kowalski')",
    )
    calling(api)
    book.run_all()
    log = nb.Log()
    for name in ("j/0", "p", "k"):
        log.forget(name, confirm=True)
    log.close()
    data = every_row(tmp_path / ".agentnb/log.duckdb")
    assert [s for s in ("Zimmermann", "Oppenheimer", "Kowalski") if s in data] == []


def test_a_lesson_replays_without_a_folder_that_a_word_in_its_tool_happened_to_name(
    api, open_book, tmp_path, monkeypatch
):
    setup = "def tool(): return {'data': 1}"
    (tmp_path / "data").mkdir()
    (tmp_path / "data/solutions.txt").write_text("x")
    calling(api)
    open_book(setup, "%agent ask -t tool tool", "%agent export lesson.duckdb", name="teacher").run_all()
    (folder := tmp_path / "student").mkdir()
    shutil.copy(tmp_path / "lesson.duckdb", folder)
    monkeypatch.chdir(folder)
    assert (
        open_book(
            setup, "%agent replay lesson.duckdb", "%agent ask -t tool tool", name="student/mine"
        ).cost_of_run_all()
        == 0
    )


def test_an_export_leaves_out_a_cell_that_has_just_been_deleted(open_whole, tmp_path):
    book = open_whole(*ask("Public", "Private"))
    book.run_all()
    del book.cells[1]
    book.append("%agent export out.html")
    assert "Public" in (exported := (tmp_path / "out.html").read_text()) and "Private" not in exported
    del book.cells[0]
    assert "No cell on the page has an answer" in book.edit(0, "%agent export none.html").stop(0)
