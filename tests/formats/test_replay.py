"""A lesson is recorded in one kernel, and replayed in others that have no key and whose sandbox cannot start."""

import shutil

import pytest

from tests.kernels import Kernel
from tests.standin import StandIn, call, say

SETUP = '''
import pandas as pd
df = pd.DataFrame({"mass": [3, 4]})
def unit() -> str:
    """The unit."""
    return "kg"
'''
FIRST = "%%agent -t unit\nSum @df.\nLeave it in `total`."
CELLS = [FIRST, "%agent pull total", "%agent fork other", "%%agent --steps 1\nDouble it.", "%agent step"]
NO_SANDBOX = """
class Broken:
    isolated = True
    def provision(self, blobs, snapshot):
        raise nb.SandboxError("There is no sandbox here.")
%config AgentMagics.sandbox = Broken()
"""


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    with StandIn() as api:
        api.script(
            call("python", code="total = df.sum()"), say("Seven."), call("python", code="total *= 2"), say("14.")
        )
        kernel = Kernel(folder, env=api.env)
        try:
            for cell in [SETUP, *CELLS]:
                kernel.run(cell)
            assert "the pulled total" in kernel.run("%agent export lesson.duckdb").text
            assert "2 calls gave the recorded result" in kernel.run("%agent check").text
            assert "Imported 2 sessions, with 0 new events" in kernel.run("%agent import lesson.duckdb").text
        finally:
            kernel.stop()
    return folder / "lesson.duckdb"


def student(start_kernel, lesson, tmp_path, **options):
    shutil.copy(lesson, tmp_path)
    kernel = start_kernel(notebook="mine.ipynb", **options)
    kernel.run(SETUP + NO_SANDBOX)
    assert "Replaying 4 cells" in kernel.run("%agent replay lesson.duckdb").text
    return kernel


def replay_twice_with_an_exercise(kernel):
    for _ in range(2):
        shown = [kernel.run(cell.replace("\n", "\r\n"), f"cell{n}").text for n, cell in enumerate(CELLS)]
        assert "Seven." in shown[0] and "14." not in shown[3] and "14." in shown[4]
        assert kernel.value("total.to_dict()") == {"mass": 7}
        assert kernel.batch or "Seven." in kernel.run(FIRST, "cell0").text
        kernel.run("mine = nb.ScriptedModel(['My own.'])")
        exercise = kernel.run("%%agent -m mine\nAnd now?", "exercise").text
        assert "runs live" in exercise and "My own." in exercise
        kernel.run("%agent replay lesson.duckdb")
    assert kernel.value("len(nb.Log()['other'].runs)") == 2


def test_a_lesson_replays_without_cell_ids(start_kernel, lesson, tmp_path):
    replay_twice_with_an_exercise(student(start_kernel, lesson, tmp_path, batch=True))


def test_a_lesson_replays_with_cell_ids_and_a_cell_that_does_not_match_says_what_differs(
    start_kernel, lesson, tmp_path
):
    kernel = student(start_kernel, lesson, tmp_path)
    replay_twice_with_an_exercise(kernel)
    for change, cell, said in [
        ("", FIRST.replace("Sum", "Average"), "-Sum @df.\n+Average @df."),
        ("df.loc[0] = 9", FIRST, "The content of @df differs"),
        ("del df", FIRST, "@df is undefined"),
        ("def unit() -> str: return 'g'", FIRST, "The code of a tool differs"),
        ("", FIRST.replace("-t unit", ""), "the tools unit"),
        ("%config AgentMagics.system = 'Be brief.'", FIRST, "The system prompt differs"),
    ]:
        kernel.run(f"{SETUP}\n{change}")
        assert said in "\n".join(kernel.attempt(cell).error["traceback"])
    kernel.run("%agent replay off")
    assert "MissingKey" in "\n".join(kernel.attempt(FIRST).error["traceback"])
