import datetime
import gzip
import os
import re
import unicodedata
import zipfile

import openpyxl
import pandas as pd
import pytest

import agentnb as nb
from agentnb.errors import UsageError
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sharing import files, offer_path, paths, workbooks


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def copies(blobs, offer):
    parcel = ShareManifest.load(blobs, offer.store(blobs)["parcel"])
    return {name: blobs.join(chunks) for name, chunks in parcel.files.items()}


def test_a_file_is_copied_to_the_same_place_and_its_start_shown(tmp_path, blobs):
    text = "region;total\n" + "Île-de-France;1,5\n" * 100_000
    write(tmp_path, {"data/sales.csv": text})
    offer = offer_path("./data/sales.csv", tmp_path)
    assert (offer.kind, offer.name, offer.caption) == ("path", "data/sales.csv", "file, 1.9 MB")
    assert copies(blobs, offer) == {"data/sales.csv": text.encode()}
    summary = offer.store(blobs)["summary"]
    assert "It begins:\nregion;total\nÎle-de-France;1,5\n" in summary
    assert len(summary) < 1000


def test_a_messy_workbook(tmp_path, blobs):
    book = openpyxl.Workbook()
    book.active.title = "Ventes été"
    for cells in [["Résultats T3"], [], ["Région", None, "Date"], ["Zürich", 1.5, datetime.date(2024, 7, 1)]]:
        book.active.append(cells)
    book.create_sheet("Notes").sheet_state = "hidden"
    book.save(tmp_path / unicodedata.normalize("NFD", "Q3 résumé.xlsx"))
    offer = offer_path("Q3 résumé.xlsx", tmp_path)
    assert list(copies(blobs, offer)) == ["Q3 résumé.xlsx"]
    assert offer.store(blobs)["summary"].splitlines()[1:] == [
        "Workbook with 2 sheets: 'Ventes été', 'Notes'",
        "Sheet 'Ventes été', 4 × 3:",
        "  row 1: Résultats T3",
        "  row 3: Région |  | Date",
        "  row 4: Zürich | 1.5 | 2024-07-01 00:00:00",
        "Sheet 'Notes', hidden:",
        "  (empty)",
    ]


def test_a_workbook_is_described_by_its_cells_whatever_it_claims(tmp_path, blobs, monkeypatch):
    book = openpyxl.Workbook()
    for cells in [[2, "=A1*2", "=A1*3"], *([number] for number in range(20)), ["=SUM(A1:A21)"]]:
        book.active.append(cells)
    book.save(tmp_path / "made.xlsx")
    with zipfile.ZipFile(tmp_path / "made.xlsx") as made, zipfile.ZipFile(tmp_path / "book.xlsx", "w") as edited:
        for name in made.namelist():
            data = re.sub(rb"A1\*3</f><v ?(/>|></v>)", b"A1*3</f><v>6</v>", made.read(name))
            edited.writestr(name, data.replace(b'ref="A1:C22"', b'ref="A1:A1"'))
    assert offer_path("book.xlsx", tmp_path).store(blobs)["summary"].splitlines()[2:5] == [
        "Sheet 'Sheet', 22 × 3:",
        "  No value is saved for 2 formulas, so pandas reads them as missing: B1 =A1*2, A22 =SUM(A1:A21)",
        "  row 1: 2 | =A1*2 | =A1*3 [saved as 6]",
    ]
    monkeypatch.setattr(workbooks, "MOST_CELLS", 12)
    assert "at least 10 × 3" in offer_path("book.xlsx", tmp_path).store(blobs)["summary"]


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("empty.txt", b"", "file, 0 bytes"),
        ("windows.csv", "café\r\n".encode("cp1252"), r"caf\xe9"),
        ("excel.csv", "a;b\r\n1;2".encode("utf-8-sig"), "Its text:\n\\ufeffa;b\n1;2"),
        ("separators.csv", "a\x1eb\u2028c\n".encode(), "Its text:\na\x1eb\u2028c"),
        ("wide.csv", "a,b".encode("utf-16"), r"First bytes: b'\xff\xfea\x00"),
        ("misnamed.xlsx", b"a,b\n", "cannot be read as .xlsx (BadZipFile).\nIts text:\na,b"),
        ("one-line.json", b"[" + b"1," * 100_000, "It begins:\n[1,1,"),
        ("table.parquet", pd.DataFrame({"mass": range(9)}).to_parquet(), "Parquet, 9 × 1\nColumns:\n  'mass': int64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_summary_shows_a_file_as_it_is(tmp_path, blobs, name, data, expected):
    (tmp_path / name).write_bytes(data)
    offer = offer_path(name, tmp_path)
    assert expected in offer.store(blobs)["summary"]
    assert copies(blobs, offer) == {name: data}


def test_a_folder_leaves_out_what_is_private_and_says_so(tmp_path, blobs):
    log = ["log.duckdb", "log.duckdb.lock", "log.duckdb.wal", "log.duckdb.blobs/a", "log.duckdb.claims/a"]
    kept = ["a.csv", "deep/b.csv", "sales.duckdb", "sales.duckdb.wal", "poetry.lock"]
    folder = tmp_path / "data"
    write(folder, dict.fromkeys([*log, *kept, ".env", ".git/config", "../private.txt"], "x"))
    links = {
        "in": "a.csv",
        "out": "../private.txt",
        "up": "..",
        "env": ".env",
        "log": log[3],
        "loop": ".",
        "gone": "no",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    offer = offer_path("data/", tmp_path)
    assert set(copies(blobs, offer)) == {f"data/{name}" for name in [*kept, "in"]}
    assert offer.caption == (
        "folder, 6 files, 6 bytes; left out 1 broken link, 1 circular link, 3 dot-files, 6 log files, "
        "2 outside links, 1 special file"
    )
    for name, reason in [(log[0], "log"), (log[3], "log"), ("log", "log"), ("pipe", "regular"), ("no", "no such")]:
        with pytest.raises(UsageError, match=reason):
            offer_path(name, folder)
    for name in ["out", "up/private.txt", "../private.txt", tmp_path]:
        with pytest.raises(UsageError, match="outside"):
            offer_path(name, folder)


def test_nothing_of_a_log_in_use_goes_with_its_folder(tmp_path, blobs):
    write(tmp_path, {"a.csv": "x"})
    with nb.Log(tmp_path / "log.duckdb") as log:
        log.session("private").emit("note", {"text": "dummy"})
        assert set(copies(blobs, offer_path(".", tmp_path))) == {"a.csv"}


def test_a_folders_fingerprint_follows_names_and_content_only(tmp_path):
    def fingerprint_of(place, texts):
        write(tmp_path / place / "data", texts)
        return offer_path("data", tmp_path / place).fingerprint

    first = fingerprint_of("first", {"a": "1", "b": "2"})
    assert fingerprint_of("clone", {"b": "2", "a": "1", ".DS_Store": "x"}) == first
    assert fingerprint_of("renamed", {"a": "1", "c": "2"}) != first
    assert fingerprint_of("first", {"b": "3"}) != first


def test_a_long_listing_is_bounded(tmp_path, blobs):
    write(tmp_path, {f"photos/{n:03}.jpg": "" for n in range(300)} | {"readme.txt": ""})
    summary = offer_path(".", tmp_path).store(blobs)["summary"]
    assert "readme.txt" in summary
    assert summary.endswith("… and 251 more: 251 photos/*.jpg")


def test_a_large_file_is_read_in_place(tmp_path, blobs):
    file = tmp_path / "huge.bin"
    with file.open("wb") as sparse:
        sparse.truncate(files.LARGEST_COPY + 1)
    offer = offer_path("huge.bin", tmp_path)
    assert offer.caption == "file, 100 MB, read in place"
    assert ShareManifest.load(blobs, offer.store(blobs)["parcel"]) == ShareManifest(in_place={"huge.bin": str(file)})
    os.utime(file, (1, 1))
    assert offer_path("huge.bin", tmp_path).fingerprint != offer.fingerprint


@pytest.mark.parametrize(
    ("limit", "message"), [("MOST_FILES", "more than 2 files"), ("MOST_BYTES", "more than 2 bytes")]
)
def test_a_folder_past_a_limit_is_refused(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(paths, limit, 2)
    write(tmp_path, dict.fromkeys("abc", "x"))
    with pytest.raises(UsageError, match=message):
        offer_path(".", tmp_path)


def test_a_file_with_a_key_is_refused_before_anything_is_stored(tmp_path, blobs, key):
    write(tmp_path, {"a.txt": "fine", "settings.toml": f"key = '{key}'"})
    with pytest.raises(UsageError, match=r"settings\.toml: it holds a model provider's key"):
        offer_path(".", tmp_path).store(blobs)
    assert not blobs


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.feather", "a.csv.gz", "a.csv.xz", "a.csv.bz2", "a.csv.zip"])
def test_a_key_in_a_compressed_file_is_refused(tmp_path, blobs, key, name):
    frame = pd.DataFrame({"text": pd.Categorical([key[:9] * 9 + key])})
    {".xlsx": frame.to_excel, ".parquet": frame.to_parquet, ".feather": frame.to_feather}.get(name[1:], frame.to_csv)(
        tmp_path / name
    )
    with pytest.raises(UsageError, match="provider's key"):
        offer_path(name, tmp_path).store(blobs)


def test_a_key_in_a_text_that_is_read_in_place_is_refused_and_a_damaged_archive_is_not(
    tmp_path, blobs, key, monkeypatch
):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"text" * 100)[:15])
    assert list(copies(blobs, offer_path("cut.gz", tmp_path))) == ["cut.gz"]
    monkeypatch.setattr(files, "LARGEST_COPY", 10)
    write(tmp_path, {"server.log": f"Bearer {key}"})
    with pytest.raises(UsageError, match="provider's key"):
        offer_path("server.log", tmp_path).store(blobs)


def test_the_vaults_files_stay(tmp_path):
    write(tmp_path, {"settings/agentnb/vault/github.secret": "dummy"})
    assert offer_path("settings", tmp_path).caption.endswith("left out 1 vault secret")
    with pytest.raises(UsageError, match="secret of the vault"):
        offer_path("settings/agentnb/vault/github.secret", tmp_path)


def test_the_notebooks_own_folder_leaves_out_its_notebooks(tmp_path, blobs):
    write(tmp_path, dict.fromkeys(["a.csv", "running.ipynb", "output.ipynb", "old/first.ipynb"], "{}"))
    offer = offer_path("./", tmp_path)
    assert set(copies(blobs, offer)) == {"a.csv", "old/first.ipynb"}
    assert offer.caption.endswith("left out 2 notebooks")
    write(tmp_path, {"running.ipynb": "saved again"})
    assert offer_path(".", tmp_path).fingerprint == offer.fingerprint
    assert list(copies(blobs, offer_path("old", tmp_path))) == ["old/first.ipynb"]
    assert list(copies(blobs, offer_path("running.ipynb", tmp_path))) == ["running.ipynb"]


def test_fingerprints_in_existing_logs_stay_valid(tmp_path):
    write(tmp_path, {"data/a.csv": "a,b\n1,2\n", "data/more/b.db": "no database"})
    found = [offer_path(name, tmp_path).fingerprint for name in ("data/a.csv", "data")]
    assert found == ["a05312b73d72e26ce9e162ec092baa71", "566d83d9ec1ebcdeb5c1a2b003ee29de"]
