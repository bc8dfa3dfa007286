"""A report's inputs: files to lie beside it, and the cell that loads them."""

import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from agentnb.errors import SandboxError
from agentnb.messages import Json
from agentnb.reproduction.checking import call_in
from agentnb.reproduction.in_sandbox import SAVED
from agentnb.reproduction.script import origin_of
from agentnb.sandbox.scratch import Scratch
from agentnb.sandbox.share_manifest import ShareManifest
from agentnb.sharing.connections import loading_code
from agentnb.support.blobs import put_chunks
from agentnb.support.paths import leads_outside

FILES = "files"  # the folder, among the inputs, that is copied to where the code runs


class Format(NamedTuple):
    suffix: str
    module: str
    reading: str  # an expression, with a place for the path


FORMATS = {
    "pandas": Format(".parquet", "pandas", "pandas.read_parquet({})"),
    "polars": Format(".parquet", "polars", "polars.read_parquet({})"),
    "duckdb": Format(".parquet", "duckdb", "duckdb.read_parquet(str({}))"),
    "arrow": Format(".parquet", "pyarrow.parquet", "pyarrow.parquet.read_table({})"),
    "numpy": Format(".npy", "numpy", "numpy.load({})"),
    "json": Format(".json", "json", "json.loads(({}).read_text())"),
    "pickle": Format(".pickle", "pickle", "pickle.loads(({}).read_bytes())"),
}


class Input(NamedTuple):
    label: str  # its file, and what that is
    manifest: ShareManifest  # with paths inside the inputs' folder
    module: str = ""  # that `loading` needs
    loading: str = ""


class Inputs:
    """Converts each share once, however many versions of the report are tried."""

    def __init__(self, scratch: Scratch, folder: str) -> None:
        self._scratch, self.folder = scratch, folder
        self._made: dict[tuple[str, str], Input] = {}

    def of(self, shares: Collection[Json]) -> list[Input]:
        shares = [share for share in shares if share["kind"] != "server"]  # its answers are inputs of their own
        new = [share for share in shares if (share["name"], share["parcel"]) not in self._made]
        variables = [share for share in new if share["kind"] == "variable"]
        made = [*self._variables(variables), *(self._files(share) for share in new if share not in variables)]
        self._made |= {(share["name"], share["parcel"]): input for share, input in made}
        return [self._made[share["name"], share["parcel"]] for share in shares]

    def as_share(self, inputs: Collection[Input]) -> Json:
        """Make a share that puts the folder in a sandbox."""
        files = {f"{self.folder}/{path}": chunks for one in inputs for path, chunks in one.manifest.files.items()}
        large = {
            f"{self.folder}/{path}": original for one in inputs for path, original in one.manifest.in_place.items()
        }
        parcel = ShareManifest(files=files, in_place=large).store(self._scratch.blobs)
        return {"kind": "path", "name": self.folder, "parcel": parcel}

    def write(self, inputs: Collection[Input], folder: Path) -> None:
        for manifest in (one.manifest for one in inputs):
            for name in [*manifest.files, *manifest.in_place]:
                if leads_outside(name):
                    raise SandboxError(f"The input {name} would lie outside {self.folder}.")
                (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
                if name in manifest.files:
                    with path.open("wb") as file:
                        file.writelines(map(self._scratch.blobs.get, manifest.files[name]))
                elif subprocess.run(["cp", "--", manifest.in_place[name], path]).returncode:  # keeps the kernel's locks
                    raise SandboxError(f"{manifest.in_place[name]} was shared in place, and cannot be copied now.")

    def loading_cell(self, inputs: Collection[Input], run_folder: str) -> str:
        """Write the cell that loads the inputs. It moves into a new folder whose name starts with `run_folder`."""
        modules = {
            "pathlib",
            *(one.module for one in inputs if one.module),
            *(["os", "sys", "tempfile"] if run_folder else []),
        }
        lines = ["", f'INPUTS = globals().get("INPUTS") or pathlib.Path({self.folder!r}).resolve()']
        if run_folder:
            lines += [
                "# Each run works in a new folder, so that it changes none of your files.",
                f"os.chdir(tempfile.mkdtemp(prefix={run_folder!r}, dir=INPUTS.parent))",
                "sys.path.insert(0, os.getcwd())",
            ]
        if any(map(has_files, inputs)):
            modules.add("shutil")
            lines.append(f'shutil.copytree(INPUTS / "{FILES}", ".", dirs_exist_ok=True);')
        heading = f"# The inputs, in the folder {self.folder!r}:" if inputs else "# The code needs no inputs."
        listing = [heading, *(f"#   {' '.join(one.label.split())}" for one in inputs)]
        if not (inputs or run_folder):
            return heading
        imports = [f"import {module}" for module in sorted(modules)]
        # An input that has the name of one of these modules hides it, so it comes last.
        loadings = sorted((one.loading for one in inputs if one.loading), key=lambda line: line.split()[0] in modules)
        return "\n".join([*listing, *imports, *lines, *loadings])

    def _variables(self, shares: list[Json]) -> Iterator[tuple[Json, Input]]:
        if not shares:
            return
        with self._scratch.box(shares) as box:
            for share in shares:
                name = share["name"]
                try:
                    chosen = FORMATS[call_in(box, "save", name)]
                except (SandboxError, LookupError) as error:
                    raise SandboxError(f"{name} cannot be written to a file: {error}") from None
                file, chunks = name + chosen.suffix, put_chunks(self._scratch.blobs, box.pull(f"./{SAVED}").data)
                loading = f"{name} = {chosen.reading.format(f'INPUTS / {file!r}')}"
                yield share, Input(label_of(file, share), ShareManifest(files={file: chunks}), chosen.module, loading)

    def _files(self, share: Json) -> tuple[Json, Input]:
        manifest = ShareManifest.load(self._scratch.blobs, share["parcel"])
        is_connection = share["kind"] == "connection"
        name = f"{share['name']}_copy.{share['engine']}" if is_connection else share["name"]
        files = {f"{FILES}/{name if is_connection else path}": chunks for path, chunks in manifest.files.items()}
        large = {f"{FILES}/{name if is_connection else path}": original for path, original in manifest.in_place.items()}
        loading = loading_code(share, name) + ";" if is_connection else ""
        return share, Input(label_of(f"{FILES}/{name}", share), ShareManifest(files=files, in_place=large), "", loading)


def has_files(input: Input) -> bool:
    return any(path.startswith(f"{FILES}/") for path in [*input.manifest.files, *input.manifest.in_place])


def label_of(file: str, share: Json) -> str:
    return "; ".join(filter(None, [f"{file}: {share.get('caption') or share['name']}", origin_of(share)]))
