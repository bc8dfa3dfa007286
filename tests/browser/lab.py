"""Real JupyterLab in headless Chromium, both on this machine."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE_MS = 60_000
# Routing requests through Playwright would do the same, but it turns the browser's cache off.
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


class Lab:
    def __init__(self, folder, server, page, url, token):
        self.folder, self.server, self.page, self._url, self._token = folder, server, page, url, token
        self.foreign_requests = []
        page.on("dialog", lambda dialog: dialog.accept())  # leaving a page that has unsaved changes
        page.on("request", self._note)

    def _note(self, request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            self.foreign_requests.append(request.url)

    def start(self, name="analysis", cells=(), app="lab/tree"):
        """Open the page, on a new notebook. The app "notebooks" is Notebook 7."""
        self.write(name, cells)
        self.page.goto(self.address(f"{app}/{name}.ipynb") + "&reset")
        self._wait_for_notebook()

    def address(self, path):
        return f"{self._url}{path}?token={self._token}"

    def _wait_for_notebook(self):
        self.page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel")
        self._wait_for_kernel()

    def write(self, name, cells):
        cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = nbformat.v4.new_notebook(cells=cells or [nbformat.v4.new_code_cell()], metadata=kernel)
        nbformat.write(notebook, self.folder / f"{name}.ipynb")

    def open(self, name):
        """Another notebook, without a kernel."""
        self.command(
            "docmanager:open", path=f"{name}.ipynb", kernelPreference={"shouldStart": False, "canStart": False}
        )
        self.page.wait_for_function("path => jupyterapp.shell.currentWidget.context.path == path", arg=f"{name}.ipynb")
        return self._notebook()

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => void await jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def send(self, source):
        """Start a new cell at the end, and return its output area."""
        index = self.page.evaluate(
            """source => {
                const notebook = jupyterapp.shell.currentWidget.content, index = notebook.widgets.length;
                notebook.model.sharedModel.insertCell(index, {cell_type: "code", source, metadata: {trusted: true}});
                notebook.activeCellIndex = index;
                notebook.deselectAll();
                window.running = jupyterapp.commands.execute("notebook:run-cell");
                return index;
            }""",
            source,
        )
        return self._notebook().locator(".jp-Cell").nth(index).locator(".jp-OutputArea")

    def run(self, source):
        output = self.send(source)
        self.page.evaluate("async () => void await window.running")
        errors = output.locator("[data-mime-type='application/vnd.jupyter.stderr']")
        assert not errors.count(), errors.all_inner_texts()
        return output

    def insert(self, index, source):
        self._in_notebook("notebook.model.sharedModel.insertCell(index, {cell_type: 'code', source})", index, source)

    def edit(self, index, source):
        self._in_notebook("notebook.model.cells.get(index).sharedModel.setSource(source)", index, source)

    def act_on(self, index, command):
        """Select a cell and give one of the notebook's commands. Returns the output area that is then at `index`."""
        self._in_notebook("notebook.activeCellIndex = index, notebook.deselectAll()", index)
        self.command(f"notebook:{command}")
        return self.output(index)

    def output(self, index):
        return self._notebook().locator(".jp-Cell").nth(index).locator(".jp-OutputArea")

    def sources(self):
        return self._in_notebook("notebook.widgets.map((cell) => cell.model.sharedModel.getSource())")

    def _in_notebook(self, expression, index=None, source=None):
        body = f"const notebook = jupyterapp.shell.currentWidget.content, result = ({expression})"
        return self.page.evaluate(
            f"([index, source]) => {{ {body}; return Array.isArray(result) && result }}", [index, source]
        )

    def reload(self):
        self.page.reload()
        self._wait_for_notebook()

    def widget(self, source):
        widget = self.run(source).locator(".anb-widget")
        expect(widget).to_be_visible()
        return widget

    @contextmanager
    def busy(self):
        """Keep the kernel in a cell for the block."""
        began, done = self.folder / "began", self.folder / "done"
        self.send("import os, time\nopen('began', 'w').close()\nwhile not os.path.exists('done'): time.sleep(0.02)")
        while not began.exists():
            self.page.wait_for_timeout(20)
        try:
            yield
        finally:
            done.touch()
            self.page.evaluate("async () => void await window.running")
            began.unlink(), done.unlink()

    def lose_next(self, operation):
        """Drop the next message that asks for this operation, as a connection that breaks would."""
        self.page.evaluate(
            """operation => {
                const send = WebSocket.prototype.send;
                WebSocket.prototype.send = function (data) {
                    const text = typeof data == "string" ? data : new TextDecoder().decode(data);
                    if (text.includes(`"operation":"${operation}"`)) WebSocket.prototype.send = send;
                    else send.call(this, data);
                };
            }""",
            operation,
        )

    def restart_kernel(self):
        self.page.evaluate("async () => void await jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self._wait_for_kernel()

    def saved(self, name="analysis"):
        self.command("docmanager:save")
        return nbformat.read(self.folder / f"{name}.ipynb", 4)

    def _notebook(self):
        return self.page.locator(f"[id='{self.page.evaluate('jupyterapp.shell.currentWidget.id')}']")

    def _wait_for_kernel(self):
        self.page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.kernelDisplayStatus == 'idle'")


@contextmanager
def jupyterlab(folder, env=(), **page_options):
    home, token = folder / ".jupyter", secrets.token_hex(16)
    for plugin, settings in SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    places = (
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
        "IPYTHONDIR",
    )
    environment = {
        **{
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("ANTHROPIC_", "OPENAI_", "AGENTNB_"))
        },
        **{name: str(home / name.lower()) for name in places},
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "ANTHROPIC_CONFIG_DIR": str(home / "no-profiles"),
        **dict(env),
    }
    options = [
        *("--no-browser", "--allow-root", "--expose-app-in-browser", "--ip=127.0.0.1", "--port=0"),
        "--JupyterNotebookApp.expose_app_in_browser=True",
        f"--IdentityProvider.token={token}",
        # These would ask the internet for news and extensions.
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    ]
    with (folder / ".server.log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[ONLY_LOOPBACK])
            page = browser.new_page(**{"viewport": {"width": 1100, "height": 1000}} | page_options)
            page.set_default_timeout(PATIENCE_MS)
            expect.set_options(timeout=PATIENCE_MS)
            yield Lab(
                folder, server, page, address_of(server, home / "jupyter_runtime_dir", folder / ".server.log"), token
            )
    finally:
        server.terminate()
        server.wait(30)


def address_of(server, runtime, log):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while server.poll() is None and time.monotonic() < deadline:
        for path in runtime.glob("jpserver-*.json"):
            if (text := path.read_text()).rstrip().endswith("}"):
                return json.loads(text)["url"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
