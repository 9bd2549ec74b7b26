"""Holds the header and a build against the baseline, or writes the baseline. `.ci/check-abi` runs it."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import surface

ROOT = Path(__file__).resolve().parents[2]
HEADER = ROOT / "include/tilewright/tilewright.h"
BASELINE = ROOT / "tests/abi/baseline"
FROZEN_HEADER = BASELINE / "tilewright/tilewright.h"


def parse(layout):
    return {name: tuple(map(int, numbers)) for name, *numbers in map(str.split, layout.splitlines())}


def fields_of(struct, layout):
    return [(name, *place) for name, place in layout.items() if name.startswith(struct + ".")]


def is_growable(struct, layout):
    return layout.get(struct + ".struct_size") == (0, 4)


def export_faults(old, new):
    return [f"{line} is gone" for line in old.splitlines() if line not in new.splitlines()]


def layout_faults(old, new):
    for name, before in old.items():
        now = new.get(name)
        if now is None:
            yield f"{name} is gone"
        elif now != before and not (is_growable(name, old) and now > before):
            yield f"{name} was {' '.join(map(str, before))}, and is {' '.join(map(str, now))}"


def padding_faults(layout):
    for struct in {name.split(".")[0] for name in layout if "." in name}:
        end = 0
        for field, offset, size in fields_of(struct, layout):
            if offset != end:
                yield f"{field} follows padding"
            end = offset + size
        if (end,) != layout[struct]:
            yield f"{struct} ends in padding"
        if is_growable(struct, layout) and end % 8 != 0:
            yield f"{struct} has fields of {end} bytes; the library takes only multiples of 8"


def type_faults(new_types, old_layout, scratch):
    """abidiff, after appended fields are cut off, so that no suppression can hide another change."""
    corpus = ElementTree.fromstring(new_types)
    for struct in corpus.iter("class-decl"):
        if not is_growable(struct.get("name"), old_layout):
            continue
        bits = min(8 * old_layout[struct.get("name")][0], int(struct.get("size-in-bits")))
        struct.set("size-in-bits", str(bits))
        for member in struct.findall("data-member"):
            if int(member.get("layout-offset-in-bits")) >= bits:
                struct.remove(member)
    # libabigail recognises its files by their first bytes, down to the kind of quotation mark.
    (scratch / "cut.abi").write_text(ElementTree.tostring(corpus, encoding="unicode").replace('"', "'"))
    command = ["abidiff", "--no-default-suppression", "--no-added-syms", BASELINE / "types.abi", scratch / "cut.abi"]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return [result.stdout] if result.returncode != 0 else []


def client_faults(client):
    called = {symbol.split("@")[0] for symbol in surface.symbols(client, "undefined")}
    faults = [f"it does not call {name}" for name in surface.prototypes(FROZEN_HEADER) if name not in called]
    result = subprocess.run([client], stdout=subprocess.PIPE, text=True, check=False)
    return faults + ([f"it exits with {result.returncode}: {result.stdout}"] if result.returncode != 0 else [])


def report(gates):
    passed = True
    for gate, found in gates.items():
        faults = list(found)
        print(f"abi {gate}: {'FAILED' if faults else 'passed'}", *faults, sep="\n  ")
        passed = passed and not faults
    return passed


def check(now, build, scratch):
    old_layout = parse((BASELINE / "layout.txt").read_text())
    return report(
        {
            "exports": export_faults((BASELINE / "exports.txt").read_text(), now["exports.txt"]),
            "layout": layout_faults(old_layout, parse(now["layout.txt"])),
            "padding": padding_faults(parse(now["layout.txt"])),
            "abidiff": type_faults(now["types.abi"], old_layout, scratch),
            "client": client_faults(build / "bin/abi_client"),
        }
    )


def main(scratch):
    parser = argparse.ArgumentParser(prog=".ci/check-abi")
    parser.add_argument("build", type=Path, nargs="?", default=ROOT / "build", help="a finished build's folder")
    parser.add_argument("--record", action="store_true", help="add what is new to the baseline, if the gates pass")
    options = parser.parse_args()
    now = {
        "exports.txt": "\n".join(surface.exports(options.build / "lib/libtilewright.so")) + "\n",
        "layout.txt": "\n".join(surface.layout(HEADER, scratch)) + "\n",
        "types.abi": surface.types(HEADER, ROOT / "cmake/library.map", scratch),
    }
    if not check(now, options.build, scratch):
        return 1
    if options.record:
        for name, content in now.items():
            (BASELINE / name).write_text(content)
    return 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
