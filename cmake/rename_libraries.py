"""Gives the wheel's libraries names of their own: libsqlite3.so.0 becomes einsqlite3.so.0.

The loader keeps one library of each name in a process. Under its usual name, the wheel's SQLite would serve Python's
sqlite3 module, or Python's would serve Einloom, whichever came first.

Usage: rename_libraries.py LIBRARY... --needed-by BINARY...
"""

import argparse
from pathlib import Path


def private_name(name: str) -> str:
    """A name of the same length, so that nothing in an ELF file has to move."""
    if not name.startswith("lib"):
        raise SystemExit(f"error: cannot rename {name}, which does not start with `lib`")
    return "ein" + name.removeprefix("lib")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("libraries", nargs="+", type=Path)
    parser.add_argument("--needed-by", nargs="+", type=Path, required=True)
    arguments = parser.parse_args()

    for binary in arguments.libraries + arguments.needed_by:
        content = binary.read_bytes()
        for library in arguments.libraries:
            content = content.replace(f"{library.name}\0".encode(), f"{private_name(library.name)}\0".encode())
        binary.write_bytes(content)
    for library in arguments.libraries:
        library.rename(library.with_name(private_name(library.name)))


if __name__ == "__main__":
    main()
