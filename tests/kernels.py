"""A real kernel, driven as a front end drives it."""

import os
import signal
import sys
import time
from dataclasses import dataclass, field

from jupyter_client import KernelManager


@dataclass
class Result:
    outputs: list = field(default_factory=list)  # mime bundles, as they stand when the cell ends
    updates: list = field(default_factory=list)  # every bundle that was ever shown
    error: dict | None = None
    payload: list = field(default_factory=list)

    @property
    def text(self):
        return "\n".join(bundle.get("text/plain", "") for bundle in self.outputs)

    @property
    def html(self):
        return "\n".join(bundle.get("text/html", "") for bundle in self.outputs)


class Kernel:
    """`notebook` is its file's name, as JupyterLab passes it. A `batch` kernel is driven as nbclient drives it."""

    def __init__(self, folder, env=(), notebook="analysis.ipynb", batch=False, load=True, python=sys.executable):
        self.folder, self.batch, self.load, self.python = folder, batch, load, python
        named = {"JPY_SESSION_NAME": str(folder / notebook)} if notebook and not batch else {}
        self.env = {**os.environ, "IPYTHONDIR": str(folder / ".ipython"), **named, **dict(env)}
        self.start()

    def start(self):
        self.manager = KernelManager(transport="ipc", ip=f"/tmp/agentnb-test-{os.urandom(6).hex()}")
        self.manager.kernel_spec.argv = [self.python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager.start_kernel(cwd=str(self.folder), env=self.env)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)
        if self.load:
            self.run("%load_ext agentnb\nimport agentnb as nb")

    def stop(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def restart(self):
        """As after `kill -9`."""
        os.kill(self.manager.provisioner.pid, signal.SIGKILL)
        self.stop()
        self.start()

    def interrupt(self):
        self.manager.interrupt_kernel()

    def send(self, code, cell=None, page=None):
        content = {"code": code, "silent": False, "store_history": True, "allow_stdin": not self.batch}
        metadata = {} if self.batch else {"cellId": cell or os.urandom(8).hex()}
        metadata |= {"agentnb": page} if page else {}
        message = self.client.session.msg("execute_request", content | {"stop_on_error": False}, metadata=metadata)
        self.client.shell_channel.send(message)
        return message["header"]["msg_id"]

    def collect(self, request, timeout=60):
        result, displays, deadline = Result(), {}, time.monotonic() + timeout
        while True:
            message = self.client.get_iopub_msg(timeout=max(deadline - time.monotonic(), 0.01))
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "status" and content["execution_state"] == "idle":
                break
            if kind == "error":
                result.error = content
            elif kind == "stream":
                result.outputs.append({"text/plain": content["text"]})
            elif kind in ("display_data", "execute_result", "update_display_data"):
                result.updates.append(content["data"])
                display_id = content.get("transient", {}).get("display_id")
                if kind != "update_display_data":
                    displays[display_id] = len(result.outputs)
                    result.outputs.append(content["data"])
                elif display_id in displays:
                    result.outputs[displays[display_id]] = content["data"]
        while (reply := self.client.get_shell_msg(timeout=timeout))["parent_header"]["msg_id"] != request:
            pass
        result.payload = reply["content"].get("payload", [])
        return result

    def attempt(self, code, cell=None):
        return self.collect(self.send(code, cell))

    def run(self, code, cell=None):
        result = self.attempt(code, cell)
        assert result.error is None, "\n".join(result.error["traceback"])
        return result

    def value(self, expression):
        return eval(self.run(f"print(repr(({expression})))").text)
