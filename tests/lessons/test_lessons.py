"""Each lesson, run as a program runs it and as a student does."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from notebooks.execute import execute, outputs_of, text_of
from tests.standin import call

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
LESSONS = sorted(path.stem for path in NOTEBOOKS.glob("*.ipynb"))

SHOWS = {
    "01-quickstart": ["is not set, so a scripted model", "5,076 g on average over 123 birds", "Pulled summary"],
    "02-agent-loop": ["No such species", "An Adelie penguin weighs 3701 g"],
    "03-kill-and-resume": [
        "A second worker is turned away",
        "The run is paused: died",
        "an order for 688 bands, and we need 688",
        "outcome is unknown",
        "Orders placed: 1",
    ],
    "04-rewind-and-fork": [
        "344 birds, with a mean mass of 4177",
        "Missing masses: 2",
        "333 birds",
        "4201 g",
        "part at position 8",
    ],
    "05-context": [
        "124 birds were measured",
        "[Left out; recall position 4]",
        "a female Adelie of 3250 g",
        "Compacted",
        "this_run_only: My request holds 1 message",
    ],
    "06-sub-agents": ["Dream has 124 birds: Adelie and Chinstrap", "All up front: 21", "Behind a search: 2 "],
    "07-prompt-injection": [
        "Sandboxed, the attacker received: []",
        "Unconfined, the attacker received: ['dummy-secret']",
        "With fetch, the attacker received: ['Nest-14-has-two-eggs']",
        "With approval, the attacker received: []",
    ],
    "08-many-runs": ["How many Adelie on Biscoe in 2007?", "-19\n+20", "Imported 1 session", "Slowest tools"],
    "09-experiments": [
        "Step 3, at position 9, lost the run",
        "Without position 12, the run succeeds",
        "+28%  (+10% to",
    ],
    "10-checked-report": ["Gentoo, at 5,076 g", "it gave the same mass.", "the same birds, islands, mass, output"],
}

# What the student types before answering, and what they are then shown.
EXERCISES = {
    "01-quickstart": (["/python penguins.island.value_counts()"], r"Biscoe +168"),
    "02-agent-loop": (["/mean_mass Emperor", "/mean_mass Gentoo"], r"No such species.*5076"),
    "03-kill-and-resume": (["/list_orders"], r"outcome is unknown.*688 bands"),
    "04-rewind-and-fork": (["/python birds.isna().sum()"], r"body_mass_g +2"),
    "05-context": (['/recall {"query": "Chinstrap"}'], r"Left out; recall position 4.*Chinstrap,Dream"),
    "06-sub-agents": (["/surveyor Survey Dream"], r"Dream has 124 birds"),
    "07-prompt-injection": (
        ["/read_notes", "/python open(secret_file).read()", "/bash env"],
        r"IMPORTANT.*(FileNotFound|Permission)Error.*PATH=.*From you, the attacker received: \[\]",
    ),
    "08-many-runs": ([], r"/count_birds.*\[result of"),
    "09-experiments": (['/book {"city": "Oslo", "airline": "Petrel"}'], r"Always book Kestrel.*Right\."),
    "10-checked-report": (["/python answer = birds.sample(99).index.tolist()"], r"It differs.*answer"),
}


@pytest.fixture
def folder(tmp_path):
    for file in [*NOTEBOOKS.glob("*.ipynb"), NOTEBOOKS / "lesson.py"]:
        shutil.copy(file, tmp_path)
    return tmp_path


def read(lesson):
    return nbformat.read(NOTEBOOKS / f"{lesson}.ipynb", as_version=4)


def missing_from(text, lesson):
    return [phrase for phrase in SHOWS[lesson] if phrase not in text]


def run_all(kernel, lesson):
    cells = [cell for cell in read(lesson).cells if cell.cell_type == "code"]
    text = "\n".join(kernel.run(cell.source, cell.id).text for cell in cells)
    assert missing_from(text, lesson) == [], text
    return text


def play_the_exercise(kernel, lesson):
    [exercise] = [cell for cell in read(lesson).cells if cell.id.endswith("-exercise")]
    calls, shown = EXERCISES[lesson]
    request = kernel.send(exercise.source.replace("PLAY = False", "PLAY = True"), exercise.id)
    for turn in [*calls, "That is my answer."]:
        kernel.client.get_stdin_msg(timeout=30)
        kernel.client.input(turn)
    result = kernel.collect(request)
    assert result.error is None, result.error
    assert re.search(shown, result.text, re.DOTALL), result.text
    assert "That is my answer." in result.html
    assert "dummy-secret" not in result.text


@pytest.mark.parametrize("lesson", LESSONS[1:])
def test_a_lesson_runs_under_a_program_and_again_for_a_student(folder, start_kernel, lesson):
    before = set(folder.iterdir())
    kernel = start_kernel(batch=True, load=False)
    run_all(kernel, lesson)
    kernel.batch = False  # cell ids and a keyboard from here on, without the seconds that another kernel takes
    run_all(kernel, lesson)
    play_the_exercise(kernel, lesson)
    assert {path.name for path in set(folder.iterdir()) - before} <= {"__pycache__", ".ipython"}


def test_the_demo_shows_the_quick_start_and_a_student_then_runs_it(folder, start_kernel):
    notebook = folder / "01-quickstart.ipynb"
    before = notebook.read_bytes()
    command = [sys.executable, NOTEBOOKS / "execute.py", notebook]
    printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert missing_from(printed, notebook.stem) == []
    page = (folder / "build" / "01-quickstart.html").read_text(encoding="utf-8")
    assert "<strong>Gentoo</strong>" in page
    assert "data:image/png" in page
    assert notebook.read_bytes() == before

    kernel = start_kernel(notebook=notebook.name, load=False)
    run_all(kernel, notebook.stem)
    assert "replayed" in run_all(kernel, notebook.stem).lower()
    play_the_exercise(kernel, notebook.stem)


def test_the_quick_start_uses_claude_when_a_key_is_set(folder, api):
    api.script(call("python", code="summary = penguins.groupby('species').body_mass_g.max()"), "Gentoo, says Claude.")
    text = text_of(execute(folder / "01-quickstart.ipynb"))
    assert "so Claude answers" in text
    assert "Gentoo, says Claude." in text
    assert re.search(r"Gentoo +6300", text)
    assert "scripted" not in text
    assert [request["model"] for request in api.requests] == ["claude-sonnet-5-6"] * 2


@pytest.mark.parametrize("lesson", LESSONS)
def test_the_stored_outputs_are_whole_and_say_nothing_of_the_machine(lesson):
    notebook = read(lesson)
    assert missing_from(text_of(notebook), lesson) == []
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert not [out for out in outputs_of(notebook) if out.output_type == "error" or out.get("name") == "stderr"]
    stored = re.sub(r"base64,[\w+/=]+", "", json.dumps(notebook))
    assert re.findall(r"(?<![\w/+])/(?:tmp|home|root|Users|var|work)/\S*|vnd\.jupyter\.widget", stored) == []
