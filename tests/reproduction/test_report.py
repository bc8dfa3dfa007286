"""A report runs without agentnb, somewhere else, and gives the agent's results."""

import json
import shutil

import duckdb
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

import agentnb as nb
from agentnb.reproduction.report import markdown_cell

NO_AGENTNB = "import sys; sys.modules['agentnb'] = None"


def run_elsewhere(report, folder, last):
    """Run it twice in a copy, as a colleague might, and return what a further cell prints."""
    shutil.copytree(report.path.with_name(f"{report.path.stem}_inputs"), folder / f"{report.path.stem}_inputs")
    book = nbformat.read(report, 4)
    nbformat.validate(book)
    sources = [NO_AGENTNB, *(cell.source for cell in book.cells * 2 if cell.cell_type == "code"), last]
    book.cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbclient.NotebookClient(book, resources={"metadata": {"path": folder}}).execute()
    return book.cells[-1].outputs[0].text.strip()


def test_a_report_of_every_kind_of_input(work, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "rates é.csv").write_text("rate\n2\n")
    shared = {
        "df": pd.DataFrame({"v": [1, 2, 3, -999], "kind": pd.Categorical(list("aabb"))}),
        "mixed": pd.DataFrame({0: [1, "one"]}),
        "weights": np.arange(3),
        "json": 1,
        "limits": {"low": 0},
        "pair": (1, 2),
        "con": duckdb.connect().execute("CREATE TABLE t AS SELECT 1 AS n"),
    }

    def extras() -> pd.DataFrame:
        return pd.DataFrame({"n": [10]})

    work(
        "import pandas as pd\ndf.drop(df[df.v < limits['low']].index, inplace=True)\ndf.typo",
        nb.ScriptedModel.call("extras"),
        "con.execute('INSERT INTO t FROM extras_result_1')\nmore = con.sql('SELECT sum(n) FROM t').fetchall()[0][0]",
        "$ echo 'one = 1' > helper.py",
        "from helper import one",
        "$ echo 5 >> 'data/rates é.csv'",
        "total = df.v.mean() * pd.read_csv('data/rates é.csv').rate.sum() + weights.sum() + mixed[0][0] + pair[1]\n"
        "df.plot()\ndf.to_excel('clean.xlsx')\nprint(total)",
        variables=shared,
        tools=[extras],
        files=["data/rates é.csv"],
        prompt="What is the total?",
        answer="It is **20**.",
    )
    report = log.export("out/my report.ipynb")
    assert report.checked and "clean.xlsx" in report.verdict, report
    files = ["df.parquet", "mixed.pickle", "weights.npy", "json.json", "limits.json", "pair.pickle"]
    files += ["files/con_copy.duckdb", "files/data/rates é.csv", "extras_result_1.parquet"]
    assert [label.split(":")[0] for label in report.inputs] == files
    cells = json.loads(report.path.read_text())["cells"]
    assert cells[0]["cell_type"] == "code" and all(file in cells[0]["source"] for file in files)
    assert "What is the total?" in cells[2]["source"] and cells[-1]["source"].endswith("It is **20**.")
    assert any(cell["source"].startswith("**The tool `extras`** returned `extras_result_1`") for cell in cells)
    printed, figure = cells[-2]["outputs"]
    assert printed["text"].startswith("20.0") and "image/png" in figure["data"]
    assert run_elsewhere(report, tmp_path / "elsewhere", "print(total, more, df.kind.dtype)") == "20.0 11 category"
    assert (tmp_path / "data" / "rates é.csv").read_text() == "rate\n2\n"


def test_an_export_replaces_only_its_own(work, log, tmp_path):
    work("y = x + 1", variables={"x": 1})
    path = tmp_path / "report.ipynb"
    (theirs := tmp_path / "report_inputs").mkdir()
    with pytest.raises(nb.UsageError, match="No export made it"):
        log.export(path, overwrite=True)
    theirs.rmdir()
    log.export(path)
    with pytest.raises(nb.UsageError, match="--force"):
        log.export(path)
    assert log.export(path, "main", overwrite=True).checked
    work(session=log.session("other"))
    with pytest.raises(nb.UsageError, match="of one session"):
        log.export(tmp_path / "both.ipynb")
    assert not log.export(tmp_path / "words.ipynb", "other").checked


@pytest.mark.parametrize(
    "text",
    [
        "![a](http://127.0.0.1:9/a.png)",
        "<img src=x onerror=go()>",
        "```\n\n![a][b]\n```",
        "$5 to $6",
        "[a](javascript:x)",
    ],
)
def test_a_model_s_markup_does_not_act(text):
    source = markdown_cell(text)["source"]
    assert source.startswith("<div>") and not any(part in source for part in ("<img", "\n", "$", 'href="java'))
