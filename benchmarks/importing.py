"""How fast each format imports, and in how much memory: python -m benchmarks.importing [FORMAT… | --write]"""

import json
import multiprocessing
import random
import resource
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import agentnb as nb
from benchmarks.peers.tables import publish, table
from tests.conftest import SAMPLES
from tests.formats.formats import FORMATS

MEGABYTES = 30
MADE_UP = ("responses", "codex", "gemini-cli", "pydantic-ai", "langchain", "atif", "managed-agents", "mini-swe-agent")
WORDS = (SAMPLES / "formats" / "swe-agent.traj").read_text().replace("\\", " ").replace('"', " ").split()


def claude_code(number, repeats=5):
    """The larger sample, several times over, each time with new ids and prompts."""
    sample = max((SAMPLES / "claude-code").iterdir(), key=lambda path: path.stat().st_size).read_text("utf-8")
    lines, last = [], None
    for repeat in range(repeats):
        text = sample
        for prefix in ("msg_", "toolu_", '"uuid":"', '"parentUuid":"', '"sessionId":"', "is running", "/path/to/"):
            text = text.replace(prefix, f"{prefix}{number}-{repeat}-")
        copy = [json.loads(line) for line in text.splitlines()]
        copy[0]["parentUuid"], last = last, copy[-1]["uuid"]
        lines += [json.dumps(line, ensure_ascii=False, separators=(",", ":")) for line in copy]
    return "\n".join(lines) + "\n"


def copies(name, old):
    """A public sample, told apart from its other copies by a changed id."""
    text = (SAMPLES / name).read_text("utf-8")
    assert old in text
    return lambda number: text.replace(old, f"{old}{number}")


def made_up(name, repeats=20):
    """The tests' run, carried on for so many prompts, with results of 2 to 6 kB."""

    def make(number):
        chance, value = random.Random(number), FORMATS[name][0]
        lines = value["steps"][1:] if name == "atif" else value["messages"][2:4] if name == "mini-swe-agent" else value
        whole = []
        for repeat in range(repeats):
            text = json.dumps(lines[1:] if repeat and name == "gemini-cli" else lines)
            for old in ('"4 \\u00b0C', '"No.', '"a.py'):
                text = text.replace(old, '"' + " ".join(chance.choices(WORDS, k=chance.randint(300, 900))))
            for old in ('"c1', '"c2', '"s1', '"Weather?', *(f'"id": "{letter}' for letter in "me"), '"$rewindTo": "m'):
                text = text.replace(old, f"{old}{number}-{repeat}-")
            whole += json.loads(text.replace('"n": ', f'"n{repeat}": ').replace("2026-03", f"{2030 + number}-03"))
        if isinstance(value, dict):
            return json.dumps(
                value | {"steps" if name == "atif" else "messages": whole, "instance_id": number, "session_id": number}
            )
        return "".join(json.dumps(line) + "\n" for line in whole)

    return make


MAKERS = {
    "claude-code": lambda: claude_code,
    "tau-bench": lambda: copies("tau-bench-airline.json", '"source": "'),
    "inspect": lambda: copies("formats/inspect-browser.json", "Ta3ZFVTCTcjsb3AEX9FD9v"),
    "inspect-eval": lambda: copies("formats/inspect-browser.json", "Ta3ZFVTCTcjsb3AEX9FD9v"),
    "otlp": lambda: copies("formats/otlp-rag.json", "tH12H+"),
    "swe-agent": lambda: copies("formats/swe-agent.traj", "missing_colon"),
} | {name: lambda name=name: made_up(name) for name in MADE_UP}


def fill(folder, name, megabytes):
    """Write files, and return their size in megabytes, unpacked."""
    make, total, number = MAKERS[name](), 0, 0
    while total < megabytes * 1e6:
        number += 1
        total += len(data := make(number).encode())
        if name == "inspect-eval":
            log = json.loads(data)
            members = {"samples/1_epoch_1.json": log.pop("samples")[0], "header.json": log}
            members = {member: json.dumps(value) for member, value in members.items()}
            total += sum(map(len, members.values())) - len(data)
            with zipfile.ZipFile(folder / f"{number}.eval", "w", zipfile.ZIP_DEFLATED) as archive:
                for member, text in members.items():
                    archive.writestr(member, text)
        else:
            (folder / f"{number}.json").write_bytes(data)
    return total / 1e6


def time_import(folder, megabytes):
    log = nb.Log(folder.parent / "log.duckdb")
    log.import_(SAMPLES / "claude-code")  # loads the libraries and the prices
    began, cpu = time.perf_counter(), time.process_time()
    imported = log.import_(folder)
    log.close()
    wall, cpu = time.perf_counter() - began, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return [f"{imported.added:,}", *(f"{value:.0f}" for value in (megabytes / wall, megabytes / cpu, peak))]


def main(names):
    rows, spawn = [], multiprocessing.get_context("spawn")
    for name, megabytes in [(name, MEGABYTES) for name in names or MAKERS] + ([] if names else [("codex", 300)]):
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, spawn) as process:
            (folder := Path(scratch, "in")).mkdir()
            figures = process.submit(time_import, folder, fill(folder, name, megabytes)).result()
        rows.append([f"{name}*" if name in MADE_UP else name, str(megabytes), *figures])
        print(*rows[-1], file=sys.stderr)
    publish("importing", table(["Format", "MB", "Events", "MB a second", "MB a CPU second", "Peak memory, MB"], rows))


if __name__ == "__main__":
    main([word for word in sys.argv[1:] if word != "--write"])
