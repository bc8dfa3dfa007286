import numpy as np
import pytest

from agentnb.errors import SandboxError
from agentnb.sandbox.local import LocalSandbox
from agentnb.sandbox.local.snapshots import State, blobs_of
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.store.duckdb.blob_folder import BlobFolder
from tests.sandbox.helpers import needs_pandas_3, run, share, variable

WORK = """
import dataclasses, enum, functools, os, random, sqlite3, sys, threading, xml.dom.minidom
import numpy as np, pandas as pd
from sklearn.linear_model import LinearRegression

open("times_run", "a").write("once")
a = [1]; b = a; nest = {"inner": a}; left = [{}]; right = (left[0],)
rate = 2
def scaled(x): return x * rate
def counter():
    count = 0
    def tick():
        nonlocal count
        count += 1
        return count
    return tick
tick = counter(); tick()
@functools.cache
def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
@dataclasses.dataclass
class Point:
    x: int
    @functools.cached_property
    def far(self): return self.x * rate
point = Point(3)
class Colour(enum.Enum): RED = 1
colour = Colour.RED
early = None
salt = 7
class Salted:
    def __setstate__(self, state): self.salt = salt
early = Salted(); early.salt = 0
frame = pd.DataFrame({"x": np.arange(20_000.0), "at": pd.date_range("2020", periods=20_000, freq="s"), "s": "a"})
raw = pd.DataFrame({"kind": pd.Categorical(["a", "b"]), "at": pd.date_range("2020", periods=2), "text": ["a", "b"]})
clean, text = raw.dropna(), raw.text
words = np.array([[f"word {n}", None] for n in range(2000)], dtype=object).T; same_words = words
model = LinearRegression().fit([[0], [1]], [1, 3])
random.seed(1); np.random.seed(1); rng = np.random.default_rng(1)

os.makedirs("lib/empty"); open("lib/helper.py", "w").write("class Thing: pass"); sys.path.append(os.path.abspath("lib"))
import helper
thing = helper.Thing()
os.symlink(os.path.abspath("times_run"), "link"); os.close(os.open("tool", os.O_CREAT, 0o700)); os.mkfifo("fifo")
open(b"odd \\xff name", "w").close()
with open("closed", "w") as finished: pass
os.environ["MODE"] = "fast"; os.chdir("lib")

numbers = (n for n in a); connection = sqlite3.connect(":memory:"); locks = [threading.Lock()]
reading = open("helper.py"); huge = np.zeros(2_000_000)
def uses_connection(): return connection
"""
DRAW = "random.random(), np.random.random(), rng.random()"
LOST = {"numbers", "connection", "locks", "reading", "huge", "fifo"}


@pytest.fixture(scope="module")
def pair(blobs):
    """A box after some work, its snapshot, and a box restored from that."""
    sandbox = LocalSandbox(max_variable=10**7)
    original = sandbox.provision(blobs)
    run(original, WORK)
    snapshot = original.snapshot()
    restored = sandbox.provision(blobs, snapshot.digest)
    yield original, snapshot, restored
    original.close()
    restored.close()


@pytest.mark.parametrize(
    "claim",
    [
        "a is b is nest['inner'] and left[0] is right[0]",
        "(rate := 5) and scaled(2) == 10 == Point(2).far",
        "tick() == 2 and fibonacci(80) > 0 and callable(uses_connection)",
        "isinstance(point, Point) and dataclasses.asdict(point) == {'x': 3} and colour is Colour.RED",
        "early.salt == 7",
        "xml.dom.minidom.parseString('<a/>') and isinstance(thing, helper.Thing)",
        "frame.iloc.__setitem__((0, 0), 9) or frame.x[0] == 9 and frame['at'][1].second == 1",
        pytest.param(
            "clean.iloc.__setitem__(0, clean.iloc[1]) or text.__setitem__(0, 'b') or (raw.nunique() == 2).all()",
            marks=needs_pandas_3,
        ),
        "words is same_words and words.shape == (2, 2000) and words[:, 7].tolist() == ['word 7', None]",
        "round(model.predict([[2]])[0]) == 5",
        "os.getcwd().endswith('/lib') and os.path.isdir('empty') and os.environ['MODE'] == 'fast'",
        "open('../link').read() == 'once' and os.path.islink('../link') and os.access('../tool', os.X_OK)",
        "os.path.exists(b'../odd \\xff name')",
    ],
)
def test_what_survives(pair, claim):
    assert run(pair[2], f"bool({claim})") == "True"


def test_random_generators_go_on_where_they_were(pair):
    original, _, restored = pair
    assert run(original, DRAW) == run(restored, DRAW)


def test_what_is_lost_is_named(pair):
    _, snapshot, restored = pair
    assert snapshot.lost.keys() == LOST and restored.unrestored == snapshot.lost
    assert "generator" in snapshot.lost["numbers"] and "open file" in snapshot.lost["reading"]
    assert "10 MB" in snapshot.lost["huge"]


def test_a_restored_box_can_be_snapshotted_again(pair):
    assert pair[2].snapshot().lost == {}


def test_only_the_codes_own_names_count_as_variables(start, blobs):
    box = start()
    run(box, "x = 1")
    entries = State.load(blobs, box.snapshot().digest).entries
    assert [entry.names for entry in entries if entry.kind == "variables"] == [["x"]]


def test_branches_do_not_see_each_other(start, backend):
    parent = start(backend)
    run(parent, "x = [1]; open('f', 'w').write('first')")
    early = parent.snapshot().digest
    run(parent, "x.append(2); open('f', 'w').write('later')")
    late = parent.snapshot().digest
    fork = start(backend, early)
    assert run(fork, "x, open('f').read()") == "([1], 'first')"
    run(fork, "x.clear(); open('f', 'w').write('forks')")
    for box in parent, start(backend, late):
        assert run(box, "x, open('f').read()") == "([1, 2], 'later')"


def test_storage_grows_with_what_is_new(start, blobs):
    def added(box, before):
        return sum(len(blobs.get(digest)) for digest in blobs_of(blobs, box.snapshot().digest) - before)

    box = start()
    run(
        box,
        "import numpy as np; data = np.random.rand(2_000_000)\nfor i in range(300): open(f'f{i}', 'w').write(f'{i}')",
    )
    first = box.snapshot().digest
    before = blobs_of(blobs, first)
    assert box.snapshot().digest == first
    run(box, "small = 1")
    assert added(box, before) < 10_000
    run(box, "data[0] = 0")
    assert 2**20 <= added(box, before) < 2**20 + 20_000


def test_python_objects_in_an_array_are_pickled_again_only_after_a_change(start):
    box = start()
    run(
        box,
        """
        import datetime, numpy as np
        class Zone(datetime.tzinfo):
            def __reduce__(self): print("pickled"); return datetime.timezone, (datetime.timedelta(0),)
        times = np.array([datetime.time(tzinfo=Zone())] * 2000)
    """,
    )
    run(box, "text = np.arange(2000).astype(str).astype(object); mixed = text.copy()")
    run(box, "mixed[0] = []")
    first = box.snapshot().digest
    assert "pickled" in run(box, "")
    assert box.snapshot().digest == first and run(box, "") == ""
    run(box, "for n in range(3): text[5] = None; text[5] = f'new {n}'\nmixed[0].append(1)")
    assert run(start(snapshot=box.snapshot().digest), "text[5], mixed[0]") == "('new 2', [1])"


def test_blobs_of_is_all_that_a_restore_needs(tmp_path):
    blobs = BlobFolder(tmp_path)
    box = LocalSandbox().provision(blobs)
    for number in 1, 2:
        run(box, f"x = bytes([{number}]) * 2_000_000; open('f', 'w').write('{number}')")
        digest = box.snapshot().digest
    assert blobs.keep_only(blobs_of(blobs, digest)) > 0
    assert run(LocalSandbox().provision(blobs, digest), "x[-1], open('f').read()") == "(2, '2')"
    blobs.keep_only({digest})
    with pytest.raises(SandboxError, match="cannot be restored"):
        LocalSandbox().provision(blobs, digest)


def test_a_value_that_kills_its_loader_costs_only_the_variables(start):
    box = start()
    run(box, "import os\nclass Fatal:\n  def __reduce__(self): return os._exit, (9,)\nx = Fatal(); open('f', 'w')")
    restored = start(snapshot=box.snapshot().digest)
    assert "exit status 9" in restored.unrestored["x"]
    assert run(restored, "ls", "bash") == "f"


def test_shares_arrive_and_survive(start, blobs):
    box = start()
    files = ShareManifest(files={"data/Q3 é.csv": [blobs.put(b"a,"), blobs.put(b"b")], "data/empty": []})
    box.receive([variable(blobs, "array", np.arange(3)), share(blobs, "data/", files)])
    for each in box, start(snapshot=box.snapshot().digest):
        assert run(each, "array[0] += 0; array.tolist()") == "[0, 1, 2]"
        assert run(each, "cat data/*", "bash") == "a,b"


def test_a_share_that_cannot_be_taken_is_named(box, blobs, tmp_path):
    for name, parcel in {
        "unknown": ShareManifest(pickle=[blobs.put(b"cno_such_module\nThing\n.")]),
        "../up": ShareManifest(files={"../up": []}),
        "gone": ShareManifest(in_place={"gone": str(tmp_path / "gone")}),
    }.items():
        with pytest.raises(SandboxError, match=f"cannot take .*{name}"):
            box.receive([share(blobs, name, parcel)])
    assert box.alive


def test_a_change_to_a_file_read_in_place_is_reported(start, blobs, tmp_path):
    (original := tmp_path / "big").write_text("rows")
    (tmp_path / "other").write_text("dummy")
    box = start()
    box.receive([share(blobs, "big", ShareManifest(in_place={"big": str(original)}))])
    digest = box.snapshot().digest
    original.write_text("more rows")
    assert "has changed" in start(snapshot=digest).unrestored["big"]
    original.unlink()
    original.symlink_to(tmp_path / "other")
    restored = start(snapshot=digest)
    assert "is gone" in restored.unrestored["big"] and restored.execute("bash", "cat big").error
