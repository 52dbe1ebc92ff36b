"""The folder of each variable in a Zarr store, named so that the store can be copied to any system."""

import re
from collections.abc import Iterable

# Windows allows neither these characters, nor a dot or a space at the end, nor the name of a device.
FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE)


def renamed_folders(names: Iterable[str], axes: Iterable[str]) -> dict[str, str]:
    """Return the folder of each variable that cannot have one of its own name.

    macOS and Windows take U and u for one name, so the later of the two gets an underscore.
    """
    taken = {name.casefold() for name in (*axes, "time", "zarr.json")}
    folders = {}
    for name in names:
        folder = FORBIDDEN.sub("_", name)
        while folder.casefold() in taken:
            folder += "_"
        taken.add(folder.casefold())
        if folder != name:
            folders[name] = folder
    return folders
