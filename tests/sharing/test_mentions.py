import random
import unicodedata

import pytest

import agentnb as nb
from agentnb.errors import UsageError
from agentnb.sharing import Mentioned, offer_path, resolve

NAMESPACE = {"df": 1, "df2": 2, "data": 3, "année": 4, "sales": 5, "तालिका": 6, "μ": 7}


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "notebooks"
    (folder / "data").mkdir(parents=True)
    for name in ["data/sales.csv", "sales.csv", "Q3 report.xlsx", "a(1).csv", "café.txt", decomposed("été.txt")]:
        (folder / name).write_text("x")
    (tmp_path / "private.txt").write_text("x")
    return folder


@pytest.mark.parametrize(
    ("prompt", "variables", "paths", "unknown"),
    [
        ("@df", ["df"], [], []),
        ("(@df), @df2! @df?", ["df", "df2"], [], []),
        ("@df.columns and @df2's mean", ["df", "df2"], [], []),
        ("@df['a/b'],@df2…", ["df", "df2"], [], []),
        ("**@df** and “@df2”", ["df", "df2"], [], []),
        (f"{decomposed('@année')} @तालिका @\N{MICRO SIGN}", ["année", "तालिका", "μ"], [], []),
        ("me@df.com, https://a.example/@df, x@df, f(x)@df, a @ b, @@df", [], [], []),
        ("`@df` ``a ` @df`` \n```\n@df\n```\n@df2", ["df2"], [], []),
        ("```python\n@df", [], [], []),
        ("a stray ` then @df", ["df"], [], []),
        ("@data/sales.csv.", [], ["data/sales.csv"], []),
        ('@"Q3 report.xlsx", @“Q3 report.xlsx”', [], ["Q3 report.xlsx"], []),
        ("@'Q3 report.xlsx', @‘data/sales.csv’, @'gone 2'", [], ["Q3 report.xlsx", "data/sales.csv"], ["gone 2"]),
        ("the '@' sign, in '@df'", ["df"], [], []),
        ("(@a(1).csv)", [], ["a(1).csv"], []),
        (f"{decomposed('@café.txt')} @été.txt", [], ["café.txt", "été.txt"], []),
        ("@data.", ["data"], [], []),
        ('@data/ @./data @"data"', [], ["data"], []),
        ("@data/...", [], ["data"], []),
        ("@sales.csv's rows", [], ["sales.csv"], []),
        ("@./", [], ["."], []),
        ("@. @... @/ @~", [], [], []),
        ("@data/gone.csv @data/*.csv @df.csv", [], [], ["data/gone.csv", "data/*.csv", "df.csv"]),
        ('@bob, @df3 @"df x" @bob @../gone', [], [], ["bob", "df3", "df x", "../gone"]),
    ],
)
def test_what_a_prompt_mentions(folder, prompt, variables, paths, unknown):
    assert resolve(prompt, NAMESPACE, folder) == Mentioned(
        {name: NAMESPACE[name] for name in variables}, paths, unknown
    )


def test_an_attribute_may_look_like_a_file_suffix(folder):
    class Response:
        json = None

    assert list(resolve("@reply.json", {"reply": Response()}, folder).variables) == ["reply"]


def test_a_path_that_leaves_the_folder_is_refused(folder):
    (folder / "link.txt").symlink_to(folder.parent / "private.txt")
    for name in ["../private.txt", "data/../../private.txt", "link.txt", folder.parent / "private.txt", "../"]:
        with pytest.raises(UsageError, match="outside"):
            resolve(f"Read @{name}", {}, folder)


def test_an_absolute_path_inside_the_folder_is_shared_at_its_relative_place(folder):
    assert resolve(f"@{folder}/data/sales.csv", {}, folder).paths == ["data/sales.csv"]


def test_earlier_shares_that_are_gone_are_named(folder):
    mentioned = resolve("@gone.columns @old/ @data/old.csv @bob", {}, folder)
    assert mentioned.undefined(["gone", "old", "data/old.csv", "data", "other"]) == ["gone", "old", "data/old.csv"]


@pytest.mark.parametrize("seed", range(5))
def test_planted_mentions_are_found_among_decoys(folder, seed):
    rng = random.Random(seed)
    paths = {
        "data/sales.csv": "data/sales.csv",
        '"Q3 report.xlsx"': "Q3 report.xlsx",
        "data/": "data",
        "été.txt": "été.txt",
    }
    for _ in range(60):
        words, variables, files = [], {}, {}
        for _ in range(rng.randrange(8)):
            name = rng.choice([*NAMESPACE, *paths])
            if rng.random() < 0.5:
                words.append(rng.choice(["me@{}", "`@{}`", "`` ` @{} ``", "{}", "$5 {{{}}} %d", "a/@{}"]).format(name))
                continue
            words.append(rng.choice(["@{}", "(@{})", "@{}.", "@{},", "@{}?!", "@{}'s", "[@{}]:", "*@{}*"]).format(name))
            (files if name in paths else variables)[paths.get(name, name)] = NAMESPACE.get(name)
        prompt = unicodedata.normalize(rng.choice(["NFC", "NFD"]), rng.choice([" ", "\n", "\r\n", "\t"]).join(words))
        mentioned = resolve(prompt, NAMESPACE, folder)
        assert (list(mentioned.variables), mentioned.paths, mentioned.unknown) == ([*variables], [*files], []), prompt


@pytest.mark.parametrize("seed", range(5))
def test_noise_gives_only_what_can_be_offered(folder, seed):
    rng = random.Random(seed)
    pieces = [" @", " @", "df", "data", "sales.csv", "private.txt", "..", "é" * 200, "\ud800", *'/."`\\\0\n(~\u0301']
    for _ in range(300):
        prompt = "".join(rng.choices(pieces, k=rng.randrange(10)))
        try:
            mentioned = resolve(prompt, NAMESPACE, folder)
        except UsageError as error:
            assert "outside" in str(error)
            continue
        assert all(name in prompt for name in mentioned.variables)
        assert [offer_path(path, folder).name for path in mentioned.paths] == mentioned.paths


def test_a_mention_in_a_prompt_of_map_is_an_error_unless_it_is_shared(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("a")
    df, agent = [1], nb.Agent(nb.ScriptedModel(["Ok."]), sandbox=False)
    for prompt, template in ("Sum @df.", None), ("x", "{} of @df"), ("x", lambda item: f"{item} of @df"):
        with pytest.raises(nb.UsageError, match=r"variables=\{'df': df\}"):
            log.map([prompt], agent, template=template)
    with pytest.raises(nb.UsageError, match=r"files=\['notes.txt'\]"):
        log.map(["Read @notes.txt"], agent)
    assert log.map(["Sum @df for @someone."], agent, variables={"df": df}).status.tolist() == ["completed"]
    assert log.map(["A post by @df"], agent, template="{}").status.tolist() == ["completed"]
