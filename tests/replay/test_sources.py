"""Where the page comes from, and which notebook it is."""

import json
import shutil
import sys
import types

import pytest

from tests.helpers import results
from tests.replay.book import answer, ask, prompts
from tests.standin import call


@pytest.mark.parametrize("ids", ["stable", "position", "none"])
def test_a_plain_cell_on_top_changes_nothing(open_book, ids):
    book = open_book(*ask("A", "A", "B"), origin="saved", ids=ids)
    book.run_all()
    assert book.sent == list("AAB")
    book.insert(0, "import math").save()
    assert book.restart().cost_of_run_all() == 0
    assert "The page is analysis.ipynb as last saved." in book.run(3)


@pytest.mark.parametrize("ids", ["stable", "position", "none"])
def test_an_unsaved_cell_stands_after_the_last_that_ran_or_asks_to_be_saved(open_book, ids):
    book = open_book("import math", origin="saved", ids=ids)
    for prompt in "ABB":
        assert "which lacks this cell" in book.append(*ask(prompt)) or (ids, prompt) == ("none", "B")
    assert book.sent == (list("AB") if ids == "none" else list("ABB"))
    assert book.restart().cost_of_run_all() == 0
    book.restart().insert(4, *ask("C"))
    assert "Save, and run it again" in book.stop(4) and "Save" in book.stop(4)
    book.cells.pop(3), book.save(), book.run(3)
    assert book.sent == list("ABC")


def test_an_unsaved_edit_keeps_its_place_if_the_front_end_has_ids(open_book):
    for ids in ("stable", "position"):
        book = open_book(*ask("A", "B"), origin="saved", ids=ids, name=ids)
        book.run_all()
        book.edit(1, *ask("B2")).run(1)
        assert book.sent == ["A", "B2"]


def test_a_saved_file_that_contradicts_the_order_of_running_gives_way(open_book):
    book = open_book(*ask("A", "B", "C", "D"), origin="saved", ids="none")
    book.run_all()
    book.cells.insert(1, book.cells.pop(2))
    book.restart()
    for index in range(3):
        book.run(index)
    assert "analysis.ipynb has them in another order. Save it" in book.stop(3)
    book.save()
    assert book.cost_of_run_all() == 3 and book.sent == list("ACBD")


@pytest.mark.parametrize(
    "content",
    [None, b"", b'{"cells": [{"cell_type": "co', b"[1]", b'{"cells": [3]}', b"\xff\xfe\0", b"[" * 100_000, "folder"],
    ids=lambda content: str(content)[:20],
)
def test_a_file_that_is_no_notebook_gives_way_to_the_order_of_running(open_book, content):
    book = open_book(*ask("A", "B"), origin="order")
    if content == "folder":
        book.path.mkdir()
    elif content is not None:
        book.path.write_bytes(content)
    shown = book.run_all()[1]
    assert "order in which cells ran: " in shown and "analysis.ipynb" in shown and book.sent == ["A", "B"]
    assert book.restart().cost_of_run_all() == 0


def test_a_notebook_as_windows_saves_it_is_the_same_page(open_book):
    book = open_book(*ask("Café,\nplease", "B"), origin="saved", ids="none")
    book.run_all()
    saved = book.path.read_text().replace("\\n", "\\r\\n").replace("\\u00e9", "e\\u0301")
    book.path.write_bytes(b"\xef\xbb\xbf" + saved.encode())
    assert "Continues from “Café, please”" in book.restart().run(1) and len(book.api.requests) == 2


@pytest.mark.parametrize("ids", ["position", "none"])
def test_an_id_that_two_saved_cells_have_is_the_firsts(open_book, ids):
    book = open_book(*ask("A", "B", "C"), origin="saved", ids=ids)
    book.cells[1].id = book.cells[0].id
    book.save(), book.run(0)
    assert "Left out" in book.run(2) and book.sent == ["A", "C"]


@pytest.mark.parametrize(
    "page",
    [7, {}, {"cells": 1}, {"cells": [["a"]]}, {"cells": [[1, 2]]}, {"cells": [["a", ""]] * 2}, {"cells": [["x", ""]]}],
    ids=str,
)
def test_a_page_that_cannot_be_used_gives_way_to_the_saved_notebook(open_book, page):
    book = open_book(*ask("A", "B"), origin="saved")
    book.run(0)
    shown = book.shell.attempt(book.cells[1].source, book.cells[1].id, page).text
    assert "as last saved: the front end's page" in shown and book.sent == ["A", "B"]


def test_the_front_ends_name_cannot_lead_out_of_the_folder(open_book, notebook_log):
    book = open_book(*ask("A"))
    book.shell.attempt(book.cells[0].source, book.cells[0].id, book.page() | {"name": "../../other.ipynb"})
    assert list(notebook_log._store.sessions.names()) == ["other"]


def test_colab_is_asked_for_its_notebook(open_book, monkeypatch):
    book = open_book(*ask("A", "C"), origin="order")

    def blocking_request(name, timeout_sec):
        cells = [{"cell_type": "code", "metadata": {"id": c.id}, "source": [c.source]} for c in book.cells]
        return {"ipynb": {"cells": cells}}

    monkeypatch.setitem(sys.modules, "google.colab._message", types.SimpleNamespace(blocking_request=blocking_request))
    book.run_all()
    assert "out of date" in book.insert(1, *ask("B")).run(1) and book.sent == ["A", "B"]


def test_a_new_kernel_with_only_the_order_of_running_says_what_it_cannot_see(api, open_book):
    book = open_book("%agent ask --steps 0 A", origin="order")
    book.run_all()
    assert "answer-1" in book.restart().append("%agent resume")
    assert "their cells have not run in this kernel" in book.restart().append(*ask("B")) and book.sent == ["B"]
    book.restart().append("%%agent --anyway\nC")
    assert book.sent == ["B", "C"]
    book.cells[2:] = []
    assert book.restart().cost_of_run_all() == 0


def test_a_terminal_goes_on_from_the_sessions_end(api, shell, numbered, notebook_log):
    for _ in range(2):
        shell.start()
        shell.run("%agent ask A")
    shell.run("%agent new\n%agent ask B\n%agent use default\n%agent rewind 4\n%agent ask A")
    assert (prompts(notebook_log["default"]), len(api.requests)) == (["A", "A"], 3)
    shell.start(batch=True)
    shell.run("%agent ask Top")
    assert "answer-1" not in numbered()


def test_a_runner_forks_at_its_first_miss_and_moves_no_name(open_book, notebook_log):
    book = open_book(*ask("A", "B", "C"))
    book.run_all()
    recorded = notebook_log["analysis"].id
    book.edit(1, *ask("X"))
    for origin in ("runner", "runner", "live"):
        assert [answer(shown) for shown in book.restart(origin).run_all()] == ["answer-1", "answer-4", "answer-5"]
        assert origin == "live" or (notebook_log["analysis"].id, len(notebook_log["analysis"])) == (recorded, 12)
    assert prompts(notebook_log["analysis"]) == list("AXC")


def test_runs_of_different_notebooks_do_not_mix_and_a_failed_one_resumes(api, open_book, notebook_log):
    for prompt in "AB":
        (book := open_book(*ask(prompt), origin="runner")).run_all()
    assert book.sent == ["B"] and prompts(notebook_log["default"]) == ["A"]
    api.script(call("tool"))
    for body in ("1 / 0", "'fixed'"):
        open_book(f"def tool(): return {body}\n%agent ask -t tool C", origin="runner").attempt(0)
    assert (results(api.requests[-1]), len(api.requests)) == (["fixed"], 4)


def test_a_runner_moves_the_names_that_it_is_the_first_to_use(open_book, notebook_log):
    cells = ["%agent ask A", "nb.Log()['default'].run('B', key='b')", "%agent ask C", "%agent rewind 8"]
    book = open_book(*cells, "%agent fork b --at 4", "%agent ask -s side D", origin="runner")
    book.run_all()
    assert [prompts(notebook_log[name]) for name in ("default", "default~1", "b")] == [["A", "B"], list("ABC"), ["A"]]
    assert book.restart("live").cost_of_run_all() == 0


@pytest.mark.parametrize("cells", ["ask {}; fork idea; use analysis; ask Next", "ask -s analysis Same; ask {}"])
def test_a_runner_knows_its_notebooks_session_by_name(open_book, cells):
    open_book(*(f"%agent {cell}" for cell in cells.format("Old").split("; "))).run_all()
    book = open_book(*(f"%agent {cell}" for cell in cells.format("New").split("; ")), origin="runner")
    book.run_all()
    assert len(book.sent) == 2 and "New" in book.sent


def test_a_runner_that_forgets_one_session_keeps_the_history_of_another(open_book):
    cells = ["%agent ask Earlier", "%agent ask -s scratch Other", "nb.Log().forget('scratch', confirm=True)"]
    book = open_book(*cells, "%agent ask Later", origin="runner")
    book.run_all()
    assert book.sent == ["Earlier", "Later"]


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_renamed_notebook_keeps_its_session_and_a_copy_forks_it(open_book, notebook_log, has_ids):
    book = open_book(*ask("A"), origin="saved", ids="stable" if has_ids else "none", name="Untitled")
    book.has_ids_in_file, book.saves_first = has_ids, True
    book.run_all()
    book.path = book.path.rename(book.path.with_name("named.ipynb"))
    assert "has been renamed" in book.restart().append(*ask("B")) and prompts(notebook_log["Untitled"]) == ["A", "B"]
    book.path = shutil.copy(book.path, book.path.with_name("copy.ipynb"))
    assert "is a copy, so it forks Untitled" in book.restart().append(*ask("C")) and book.sent == list("ABC")
    assert [prompts(notebook_log[name]) for name in ("Untitled", "copy")] == [list("AB"), list("ABC")]
    assert "Opens the session Untitled-2" in open_book(*ask("New"), name="Untitled").run(0)


def test_another_notebook_with_the_same_prompt_asks_for_itself(open_book):
    assert len({answer(open_book(*ask("A"), name=name).run(0)) for name in "ab"}) == 2


def test_a_renamed_folder_keeps_its_log(api, start_kernel, numbered, tmp_path):
    (old := tmp_path / "old").mkdir()
    (old / "analysis.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": "%agent ask A"}]}))
    kernel = start_kernel(folder=old, env={"IPYTHONDIR": str(tmp_path / "ipython")})
    kernel.run("%agent ask A", "a")
    old.rename(tmp_path / "new")
    kernel.run("%reload_ext agentnb")
    assert "replayed" in kernel.run("%agent ask A", "a").text and not old.exists()


def test_a_notebook_replays_after_its_ids_are_renumbered(api, open_book):
    def strip(book):
        for n, cell in enumerate(book.cells):
            cell.id = str(n)
        book.save()

    a = open_book(*ask("A1", "A2"), name="a")
    strip(a)
    a.run_all()
    b = open_book(*ask("B1", "B2"), name="b")
    b.run_all()
    strip(b)
    asked = len(api.requests)
    b.restart().run_all()
    assert len(api.requests) == asked


def test_another_notebook_with_the_same_ids_is_no_copy(api, open_book):
    def strip(book):
        for n, cell in enumerate(book.cells):
            cell.id = str(n)
        book.save()

    a = open_book("x = 1", *ask("A1", "A2"), name="a")
    strip(a)
    a.run_all()
    b = open_book("x = 1", "import math", *ask("B2"), name="b")
    strip(b)
    shown = b.run_all()
    assert "copy" not in shown[2] and "Changed" not in shown[2]


def test_parameters_that_any_front_end_has_used_replay(api, open_book):
    book = open_book("p = 1", "%agent ask A @p", "%agent new", "%agent ask B @p", "%agent fork f", "%agent ask C")
    book.run_all()
    costs = [
        book.edit(0, f"p = {p}").restart(o).cost_of_run_all()
        for p, o in [(2, "runner"), (3, "runner"), (2, "runner"), (1, "runner"), (2, "live"), (3, "saved"), (1, "live")]
    ]
    assert costs == [3, 3, 0, 0, 0, 0, 0]


def test_an_edited_call_of_a_function_is_known_without_stable_ids(api, open_book):
    book = open_book(
        "def ask(q):\n    get_ipython().run_line_magic('agent', f'ask {q}')",
        "ask('A')",
        *ask("B"),
        origin="saved",
        ids="position",
    )
    book.saves_first = True
    book.run_all()
    book.edit(1, "ask('A2')")
    assert "out of date" in book.stop(2)
