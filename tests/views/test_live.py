import os
import subprocess
import sys
import time

KEY = "dummy-key-that-arrives-in-pieces"
TALKER = f"""
import os, time

class Talker(nb.ScriptedModel):
    def complete(self, request, on_delta):
        while not os.path.exists("seen"):
            for piece in ("word ", {KEY[:15]!r}, {KEY[15:]!r}, " "):
                on_delta("text", piece)
                time.sleep(0.001)
        return super().complete(request, on_delta)

talker = Talker(["The end."])"""
SLOW_STARTER = """
import os, sys, time

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)

class Keyless(nb.ScriptedModel):
    def check(self, tools):
        wait_for("refuse")
        raise nb.MissingKey("No key.")

keyless = Keyless(["Never said."])
slow = nb.ScriptedModel([lambda request: wait_for("answer") or f"Templates loaded: {'jinja2' in sys.modules}"])"""


def test_the_answer_streams_in_few_updates_and_never_shows_the_key(start_kernel, tmp_path):
    kernel = start_kernel(env={"ANTHROPIC_API_KEY": KEY})
    kernel.run(TALKER)
    began, drafts = time.monotonic(), []
    request = kernel.send("%%agent -m talker\nGo")
    while len(drafts) < 8:
        shown = kernel.client.get_iopub_msg(timeout=60)["content"].get("data", {}).get("text/plain", "")
        drafts += [shown] if "(writing)" in shown and "[key removed]" in shown else []
    assert len(drafts) <= 20 * (time.monotonic() - began)
    assert not any(KEY[:9] in draft for draft in drafts)
    (tmp_path / "seen").touch()
    result = kernel.collect(request)
    assert result.outputs == [], "the draft is replaced, not followed"
    assert result.updates[-1]["text/plain"].startswith("The end.") and "word " not in result.updates[-1]["text/plain"]


def test_a_new_kernel_shows_that_it_works_at_once_and_loads_no_templates_before_the_answer(start_kernel, tmp_path):
    kernel = start_kernel()
    kernel.run(SLOW_STARTER)

    def let_go_after(awaited, name):
        while kernel.client.get_iopub_msg(timeout=20)["content"].get("data", {}).get("text/plain") != awaited:
            pass
        (tmp_path / name).touch()

    request = kernel.send("%%agent -m keyless\nGo")
    let_go_after("running ", "refuse")
    refused = kernel.collect(request)
    assert "No key" in refused.error["evalue"] and refused.updates[-1] == {"text/plain": ""}
    request = kernel.send("%%agent -m slow\nGo")
    let_go_after("running scripted model", "answer")
    assert kernel.collect(request).updates[-1]["text/plain"].startswith("Templates loaded: False")


def test_a_terminal_gets_plain_text(api, tmp_path):
    api.script("Plain \x1b]0;title\x07answer")
    cells = ["%load_ext agentnb", "%agent ask Go", *(f"%agent {c}" for c in ("timeline", "tree", "context", "status"))]
    command = [sys.executable, "-m", "IPython", "--colors=nocolor", "--no-term-title", "-c", "\n".join(cells)]
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    shown = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stdout
    assert r"Plain \x1b]0;title\x07answer" in shown and "The next request holds 2 of 2 items" in shown
    assert "\x1b" not in shown and "<div" not in shown
