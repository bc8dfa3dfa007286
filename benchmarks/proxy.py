"""What the proxy costs: `python -m benchmarks.proxy`. Needs Linux, git and bubblewrap."""

import os
import platform
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
import trustme

import agentnb as nb
from agentnb.vault import client
from benchmarks.sandbox import run
from tests.vault.helpers import API_SECRET, isolated, keep
from tests.vault.servers import Api, Forge, git

REQUESTS, TOKENS = 300, 200
BACKENDS = ["bubblewrap", "landlock"]

# The same client code runs here, straight to the server, and in a sandbox, through the proxy.
TIMING = """
import http.client, os, ssl, statistics, time, urllib.parse
def median_ms(url, count, reuse, through=None):
    url, trust, times, connection = urllib.parse.urlsplit(url), ssl.create_default_context(), [], None
    for _ in range(count):
        start = time.perf_counter()
        if not (connection and reuse):
            if url.scheme == "https":
                connection = http.client.HTTPSConnection(through or url.netloc, context=trust)
                through and connection.set_tunnel(url.netloc)
            else:
                connection = http.client.HTTPConnection(through or url.netloc)
        connection.request("GET", url.geturl() + "/" if through and url.scheme == "http" else "/")
        assert connection.getresponse().read() == b"ok 0"
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000
"""


def report_requests(authority):
    exec(TIMING, here := {})
    print(f"A request with a credential, median of {REQUESTS}, in ms: direct, then added under {BACKENDS}")
    for secure in None, authority:
        with Api(secure) as service:
            for reuse in True, False:
                direct, added = here["median_ms"](service.url, REQUESTS, reuse), []
                for backend in BACKENDS:
                    sandbox = nb.LocalSandbox(backend, (nb.Network(service.host, credential="dummy"),))
                    with closing(sandbox.provision(None)) as box, box.online("benchmark", lambda use: None):
                        timing = f"{TIMING}\nmedian_ms({service.url!r}, {REQUESTS}, {reuse}, '127.0.0.1:3128')"
                        added.append(float(run(box, timing)) - direct)
                label = f"{service.url.split(':')[0]}, {'one connection' if reuse else 'a connection each'}"
                print(f"  {label:26} {direct:5.2f}  {added[0]:+5.2f}  {added[1]:+5.2f}")


def report_tokens():
    with closing(nb.LocalSandbox(grants=(nb.Network("localhost", credential="dummy"),)).provision(None)) as box:
        times = []
        for _ in range(TOKENS):
            start = time.perf_counter()
            with box.online("benchmark", print):
                pass
            times.append(time.perf_counter() - start)
    print(f"Issuing, presenting and revoking a call's token: {statistics.median(times) * 1000:.2f} ms")


def megabytes(process, field):
    status = dict(line.split(":") for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def report_clones(folder, authority):
    proxy = psutil.Process(client.proxy().process.pid)
    print(f"A clone over HTTPS. The proxy's resident memory before: {megabytes(proxy, 'VmRSS'):.1f} MB")
    with Forge(folder / "forge", API_SECRET, authority) as forge:
        for size in 10, 100:
            url = forge.create(f"of-{size}", {f"part-{number}": os.urandom(10**6) for number in range(size)})
            git(forge.root / f"of-{size}", "repack", "-ad", "--window=0")
            with closing(nb.LocalSandbox(grants=(nb.Git(url, credential="dummy"),)).provision(None)) as box:
                start, busy = time.perf_counter(), sum(proxy.cpu_times()[:2])
                with box.online("benchmark", lambda use: None) as uncloned:
                    assert not uncloned, uncloned
                seconds, busy = time.perf_counter() - start, sum(proxy.cpu_times()[:2]) - busy
            peak = megabytes(proxy, "VmHWM")
            print(f"  {size:3} MB in {seconds:.1f} s; the proxy worked for {busy:.2f} s and peaked at {peak:.1f} MB")


def main(folder):
    (authority := trustme.CA()).cert_pem.write_to_path(folder / "authority.pem")
    os.environ.update(isolated(folder), SSL_CERT_FILE=str(folder / "authority.pem"))
    keep("dummy", API_SECRET, "--host", "127.0.0.1")
    start = time.perf_counter()
    client.proxy().ask("certificate")
    print(f"Starting the proxy: {(time.perf_counter() - start) * 1000:.0f} ms")
    report_requests(authority)
    report_tokens()
    report_clones(folder, authority)


if __name__ == "__main__":
    print(f"{platform.platform()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
