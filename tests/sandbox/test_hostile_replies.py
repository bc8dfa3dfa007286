"""The model's code can take the worker's place on the pipe."""

import base64
import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

from agentnb.errors import SandboxError
from agentnb.sandbox.local.pulling import decode
from agentnb.sandbox.local.replies import Executed, Loaded, Pulled
from tests.sandbox.helpers import ON_THE_PIPE, run


def png(size, trailer=b""):
    Image.new("RGB", size).save(stream := io.BytesIO(), "PNG")
    return base64.b64encode(stream.getvalue() + trailer).decode()


@pytest.mark.parametrize(
    "forged",
    [
        {"error": 3},
        {"images": [base64.b64encode(b"<svg onload='x'/>").decode()]},
        {"images": [png((2001, 1))]},
        {"images": [png((1, 1))] * 21},
        {"tables": [{"columns": ["a"], "rows": [["1", "2"]], "shape": [1, 1]}]},
        {"tables": [{"columns": ["a"], "rows": [[{"html": "x"}]], "shape": [1, 1]}]},
        {"tables": [{"columns": ["a"], "rows": [], "shape": ["<b>", 1]}]},
    ],
)
def test_a_reply_of_the_wrong_shape_is_refused(forged):
    with pytest.raises(ValueError):
        Executed.model_validate({"error": None, "images": [], "tables": [], **forged})


def test_reasons_are_bounded_and_printable():
    failed = Loaded.model_validate({"failed": {f"name {n} \ud800": "x" * 10_000 for n in range(1000)}}).failed
    assert len(json.dumps(failed, ensure_ascii=False).encode()) < 40_000 and "900 more" in failed


def test_only_an_images_pixels_travel_on():
    (image,) = Executed.model_validate({"error": None, "images": [png((2, 2), b"<script>")], "tables": []}).images
    assert b"<script>" not in base64.b64decode(image)


@pytest.mark.parametrize("message", ["[1]", "{'id': -1}", "{'get': 'a blob'}"])
def test_a_message_out_of_turn_ends_the_box(start, message):
    box = start()
    assert "garbled" in box.execute("python", f"{ON_THE_PIPE}wire.send({message})").error
    assert not box.alive


def test_a_box_cannot_read_another_sessions_blob(start, blobs):
    box, digest = start(), blobs.put(b"dummy: another session's data")
    run(box, ON_THE_PIPE + f"worker.receive = lambda entries: wire.send({{'get': {digest!r}}}) or wire.receive()")
    with pytest.raises(SandboxError, match="garbled"):
        box._load("receive", [])


def test_a_snapshot_cannot_name_another_sessions_blob(start, blobs):
    entry = {"kind": "file", "names": ["stolen"], "runs": [[blobs.put(b"dummy: another session's data")]]}
    box = start()
    forged = {"entries": [entry], "lost": {}, "workspace_full": False}
    run(box, ON_THE_PIPE + f"worker.snapshot = lambda: {forged}")
    with pytest.raises(SandboxError, match="garbled snapshot"):
        box.snapshot()
    assert not box.alive


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle from the sandbox was loaded",)


def object_array():
    np.save(stream := io.BytesIO(), np.array([Trap()]))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("tree", "part"),
    [
        (["value", ["ndarray", ["part", 0]]], object_array()),
        (["value", ["ndarray", ["part", 0]]], pickle.dumps(Trap())),
        (["value", ["arrow", ["part", 0]]], pickle.dumps(Trap())),
        (["value", ["eval", "1"]], b""),
        (["value", ["dict", ["range", 0, 10**15], ["range", 0, 10**15]]], b""),
        (["figure", 0], b"<svg/>"),
        (["file", 7], b""),
    ],
    ids=range(7),
)
def test_pull_builds_nothing_but_data(tree, part):
    text = json.dumps(tree).encode()
    with pytest.raises(SandboxError, match="not valid"):
        decode("x", Pulled(refusal=None, sizes=[len(part), len(text)], data=memoryview(part + text)))
