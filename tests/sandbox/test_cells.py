import base64
import io

import pytest
from PIL import Image

from tests.sandbox.helpers import run


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("x = 2\nx * 21", "42"),
        ("x = 2\nx * 21;", ""),
        ("print('a'); display('b'); print('c'); 'd'", "a\n'b'\nc\n'd'"),
        ("import os, sys; print('a'); os.system('echo b >&2'); print('c', file=sys.stderr)", "a\nb\nc"),
        ("!echo shell", "shell"),
        ("import asyncio\nawait asyncio.sleep(0, 'awaited')", "'awaited'"),
        ("from IPython.display import Markdown; Markdown('**bold**')", "**bold**"),
        ("import os; os.write(1, b'caf\\xc3\\xa9 \\xff');", "café \ufffd"),
        ("print('half an emoji: \\ud83d')", "half an emoji: \\ud83d"),
        ("import sys; sys.exit(0)", ""),
        ("import os\nif pid := os.fork(): os.waitpid(pid, 0); print('parent')", "parent"),
        ("", ""),
    ],
)
def test_output(box, source, shown):
    assert run(box, source) == shown


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("1 +", "SyntaxError"),
        ("if 1:\npass", "IndentationError"),
        ("input()", "EOFError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise ValueError('\\ud800')", "ValueError"),
        ("def down(): down()\ndown()", "RecursionError"),
        ("%no_such_magic", "no_such_magic"),
        ("raise ExceptionGroup('both', [KeyError(1), OSError(2)])", "KeyError: 1"),
        ("class Bad:\n    def __repr__(self): 1 / 0\nBad()", "ZeroDivisionError"),
    ],
)
def test_errors_leave_the_box_working(box, source, error):
    execution = box.execute("python", source)
    assert error in execution.error and len(execution.error) < 1500 and "\x1b" not in execution.error
    assert run(box, "1") == "1"


def test_a_traceback_shows_the_codes_own_lines(box):
    run(box, "import pandas as pd\ndef column(name):\n    return pd.DataFrame({'a': [1]})[name]")
    execution = box.execute("python", "print('before')\ncolumn('missing')")
    assert execution.output == "before\n"
    assert "column('missing')" in execution.error and "[name]" in execution.error
    assert execution.error.endswith("KeyError: 'missing'") and execution.error.count("File ") == 3


def test_frames_also_come_as_tables(box):
    code = "import pandas as pd; pd.DataFrame({'mass': [0.1 + 0.2] * 500, 'kind': 'a'}).rename_axis('row')"
    execution = box.execute("python", code)
    (table,) = execution.tables
    assert (table["columns"], table["rows"][0], table["shape"]) == (
        ["row", "mass", "kind"],
        ["0", "0.3", "a"],
        [500, 2],
    )
    assert len(table["rows"]) == 20 and "[500 rows x 2 columns]" in execution.output
    (table,) = box.execute("python", "import polars; display(polars.DataFrame({'a': [1]}))").tables
    assert table == {"columns": ["a"], "rows": [["1"]], "shape": [1, 1]}


@pytest.mark.parametrize("ending", ["plt.show()", "figure", "pass"])
def test_a_figure_comes_back_once(box, ending):
    code = f"%matplotlib inline\nimport matplotlib.pyplot as plt\nfigure = plt.figure(); plt.plot([1, 2])\n{ending}"
    execution = box.execute("python", code)
    assert execution.error is None and [image["media_type"] for image in execution.images] == ["image/png"]
    assert box.execute("python", "1").images == []


def test_a_figure_comes_back_from_another_backend_too(box):
    execution = box.execute(
        "python", "import matplotlib.pyplot as plt; plt.switch_backend('Agg'); plt.plot([1]); plt.show()"
    )
    assert (execution.output, len(execution.images)) == ("<Figure size 640x480 with 1 Axes>\n", 1)
    assert box.execute("python", "%matplotlib inline").images == []


def test_the_next_cell_has_its_output_and_the_last_value(box):
    run(box, "import io, sys; sys.stdout = io.StringIO(); 6")
    assert run(box, "_ * 7") == "42"


@pytest.mark.parametrize(
    "source", ["sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print('a')", "print('a'); sys.stdout.close()"]
)
def test_a_cell_that_closes_its_output_does_not_silence_the_rest(box, source):
    assert run(box, f"import io, sys; {source}") == "a"
    assert run(box, "print('b')") == "b"


def test_a_large_image_is_scaled_down(box):
    (image,) = box.execute("python", "import PIL.Image; PIL.Image.new('RGB', (4000, 100))").images
    assert Image.open(io.BytesIO(base64.b64decode(image["data"]))).size == (2000, 50)


def test_bash_shares_the_workspace(box):
    run(box, "open('from_python', 'w').write('one');")
    assert run(box, "cat from_python; cat; echo two > from_bash; cd /", "bash") == "one"
    assert run(box, "cat from_bash", "bash") == "two"
    assert run(box, f"wc -c <<'END'\n{'x' * 200_000}\nEND", "bash") == "200001"


def test_bash_reports_its_status(box):
    execution = box.execute("bash", "echo oops >&2; exit 3")
    assert (execution.output, execution.error) == ("oops\n", "The command ended with exit status 3.")


@pytest.mark.parametrize(
    ("source", "shown"), [("len?", "number of items"), ("said = !echo hi\nsaid", "['hi']"), ("x = 1\n/abs -7", "7")]
)
def test_ipythons_escapes_work(box, source, shown):
    assert shown in run(box, source)
