"""How damage to a store is noticed. Zarr checks the chunks that exist, but not its metadata or a chunk's absence."""

import hashlib
import json
import zlib
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

if TYPE_CHECKING:
    import zarr

NOT_DONE = -1  # in place of a checksum, none of which is negative
SEAL = Path("checksums/zarr.json")  # written last, with the fingerprint and the digest of the description
GROUPS = (
    *("train", "val", "test", "checksums", "times", "parameters", "static", "forcing"),
    *("withheld", "mesh", "rows", "maps"),
)
ENTRIES = ("zarr.json", *GROUPS)  # enfpde's own
METADATA = ("zarr.json", "*/zarr.json", "*/*/zarr.json")
COORDINATES = (
    "*/*/c/*",
    "times/*/c/*/*",
    "parameters/*/c/*/*",
    "withheld/points/c/**/*",
    "forcing/*/c/*/*/*",
    "mesh/cells/c/*/*",
    "rows/*/c/*/*",
)


def frame_checksums(frames: Float[np.ndarray, "channels frames *space"]) -> Int[np.ndarray, " frames"]:
    return np.array([zlib.crc32(np.ascontiguousarray(frames[:, index]).data) for index in range(frames.shape[1])])


def read_checksums(array: "zarr.Array") -> Int[np.ndarray, "trajectories frames"]:
    """Read the checksum of each frame. A trajectory whose own are damaged counts as not done."""

    def read(rows: slice) -> Int[np.ndarray, "rows frames"]:
        try:
            return np.asarray(array[rows])
        except ValueError:
            if rows.stop == rows.start + 1:
                return np.full((1, array.shape[1]), NOT_DONE)
            middle = (rows.start + rows.stop) // 2
            return np.concatenate([read(slice(rows.start, middle)), read(slice(middle, rows.stop))])

    return read(slice(0, array.shape[0]))


def description_files(store: Path) -> list[Path]:
    """Return all the files that give the frames their meaning, relative to the store."""
    found = chain.from_iterable(map(store.glob, METADATA + COORDINATES))
    ours = (path for path in found if path.is_file() and (path.name == "zarr.json" or path.name.isdigit()))
    names = {name for path in ours if (name := path.relative_to(store)).parts[0] in ENTRIES}
    return sorted(names - {SEAL}, key=Path.as_posix)


def description_digest(store: Path) -> str:
    digest = hashlib.sha256()
    for path in description_files(store):
        content = (store / path).read_bytes()
        if path.name == "zarr.json":  # which other tools may lay out or consolidate anew
            content = json.dumps(json.loads(content) | {"consolidated_metadata": None}, sort_keys=True).encode()
        digest.update(path.as_posix().encode() + content)
    return digest.hexdigest()[:16]
