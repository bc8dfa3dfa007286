"""Real servers on loopback, each behind a dummy secret."""

import base64
import gzip
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))
GIT_ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.check_output(command, env=GIT_ENVIRONMENT, text=True, stderr=subprocess.STDOUT).strip()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        self.answer()

    do_POST = do_GET

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    handler = Handler

    def __init__(self, authority=None):
        super().__init__(("127.0.0.1", 0), self.handler)
        self.seen = []
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if authority else 'http'}://{self.host}"
        if authority:
            authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @property
    def authorizations(self):
        return [headers["Authorization"] for _, headers in self.seen]


class ApiHandler(Handler):
    def answer(self):
        server, body, sent = self.server, self.body(), self.headers["Authorization"] or ""
        path, _, query = self.path.partition("?")
        if path == "/redirect":
            self.reply(302, headers={"Location": query})
        elif path == "/echo":
            self.reply(200, f"<{sent}>".encode(), {"X-Echo": sent, "Set-Cookie": "login=dummy"})
        elif path == "/packed":
            self.reply(200, gzip.compress(f"<{sent}>".encode()), {"Content-Encoding": query})
        elif path == "/token":
            self.exchange(dict(parse_qsl(body.decode())))
        elif path == "/private" and sent != f"Bearer {server.access_token}":
            self.reply(401)
        else:
            self.reply(200, b"ok %d" % len(body))

    def exchange(self, form):
        server = self.server
        if form["refresh_token"] != f"dummy-refresh-{server.exchanges}":
            return self.reply(400)
        server.exchanges += 1
        server.access_token = f"dummy-access-{server.exchanges}"
        issued = {"access_token": server.access_token, "refresh_token": f"dummy-refresh-{server.exchanges}"}
        issued["expires_in"] = server.expires_in
        return self.reply(200, json.dumps(issued).encode(), {"Content-Type": "application/json"})


class Api(Server):
    """A data API that can echo, redirect, and issue OAuth tokens against a refresh token that is good once."""

    handler, exchanges, access_token, expires_in = ApiHandler, 0, None, 3600


class GitHandler(Handler):
    def answer(self):
        body, (path, _, query) = self.body(), self.path.partition("?")
        scheme, _, login = (self.headers["Authorization"] or "").partition(" ")
        user, _, password = base64.b64decode(login if scheme == "Basic" else "").decode().partition(":")
        if password != self.server.password:
            return self.reply(401, headers={"WWW-Authenticate": "Basic"})
        variables = {
            **GIT_ENVIRONMENT,
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REMOTE_USER": user,
        }
        with subprocess.Popen(["git", "http-backend"], stdin=-1, stdout=-1, env=variables) as backend:
            with backend.stdin:
                backend.stdin.write(body)
            headers = dict(line.decode().strip().split(": ", 1) for line in iter(backend.stdout.readline, b"\r\n"))
            self.send_response(int(headers.pop("Status", "200")[:3]))
            for name, value in {**headers, "Connection": "close"}.items():
                self.send_header(name, value)
            self.end_headers()
            return shutil.copyfileobj(backend.stdout, self.wfile)


class Forge(Server):
    """`git http-backend` behind basic authentication."""

    handler = GitHandler

    def __init__(self, root, password, authority=None):
        super().__init__(authority)
        self.root, self.password = root, password

    def create(self, name, files):
        """A repository that accepts pushes to the branch that it has checked out. Returns its URL."""
        (self.root / name).mkdir(parents=True)
        git(self.root / name, "init", "--initial-branch=main")
        git(self.root / name, "config", "receive.denyCurrentBranch", "updateInstead")
        self.commit(name, files)
        return f"{self.url}/{name}"

    def commit(self, name, files):
        for path, content in files.items():
            (self.root / name / path).write_bytes(content)
        git(self.root / name, "add", ".")
        git(self.root / name, "commit", "-m", "Add files")


class McpProcess:
    """The official package's server behind a bearer token. It keeps its port through a restart."""

    def __init__(self, token):
        self.token = token
        self.reserved = socket.socket()
        self.reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reserved.bind(("127.0.0.1", 0))
        self.port = self.reserved.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.start()

    def start(self):
        command = [sys.executable, MCP_SERVER, str(self.port)]
        self.process = subprocess.Popen(command, env={**os.environ, "SERVER_TOKEN": self.token})
        while True:
            assert self.process.poll() is None
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.03)

    def stop(self):
        self.process.kill()
        self.process.wait()
