import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.kill_campaign import housekeeping, imports, migrations, recordings, runs, state

# Each part, with its share of the kills.
PARTS = {
    "runs": (runs, 3),
    "state": (state, 3),
    "recordings": (recordings, 1),
    "imports": (imports, 1),
    "migrations": (migrations, 1),
    "housekeeping": (housekeeping, 1),
}

kills, chosen = int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:] or PARTS
shares = [name for name in chosen for _ in range(PARTS[name][1])]
for name, its_kills in Counter(shares[number % len(shares)] for number in range(kills)).items():
    with tempfile.TemporaryDirectory() as folder:
        counts = PARTS[name][0].campaign(its_kills, Path(folder))
    said = ", ".join(f"{count:,} {what}" for what, count in counts.items())
    print(f"{name}: {its_kills:,} kills, nothing lost or repeated; {said}", flush=True)
