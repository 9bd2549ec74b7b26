"""The folders of the C++ sources include each other one way only."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INCLUDE_PATHS = ("plugins", "src", "src/cli", "examples")
# What the folders under each path may include, besides each other. The public headers are open to all.
MAY_INCLUDE = {
    "plugins/common": (),
    "plugins/cpu": ("plugins/common",),
    "plugins/cuda/ptx": ("plugins/common",),
    "plugins/cuda/copy": ("plugins/common", "plugins/cuda/ptx"),
    "plugins/cuda/mma": ("plugins/common", "plugins/cuda/ptx", "plugins/cuda/copy"),
    "plugins/cuda/runtime": ("plugins/common", "plugins/cuda/ptx", "plugins/cuda/copy", "plugins/cuda/mma"),
    "plugins/cuda": ("plugins/common",),
    "src/cli": ("examples/batching",),
    "src/core": ("plugins/common",),
    "src": ("plugins/common",),
}


def includes(root):
    for source in (path for top in ("plugins", "src") for path in (root / top).rglob("*")):
        if source.suffix in (".h", ".cpp", ".cuh", ".cu"):
            for name in re.findall(r'^\s*#include "(.+)"', source.read_text(), re.MULTILINE):
                found = [(root / path / name).resolve() for path in INCLUDE_PATHS if (root / path / name).exists()]
                assert found, f"{source} includes {name}, which is no path from {INCLUDE_PATHS}"
                yield source.relative_to(root), found[0].relative_to(root.resolve())


def check(root):
    folders = graphlib.TopologicalSorter()
    for source, header in includes(root):
        own = next(path for path in MAY_INCLUDE if source.is_relative_to(path))
        assert any(map(header.is_relative_to, (own, *MAY_INCLUDE[own]))), f"{source} may not include {header}"
        if header.parent != source.parent:
            folders.add(source.parent, header.parent)
    return list(folders.static_order())


def test_the_sources():
    assert len(check(ROOT)) > 30


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"plugins/cuda/a/x.h": "cuda/b/y.h", "plugins/cuda/b/y.h": "cuda/a/x.h"}, graphlib.CycleError),
        ({"src/cli/main.cpp": "common/util/x.h", "plugins/common/util/x.h": "common/util/x.h"}, AssertionError),
        ({"plugins/cuda/ptx/x.h": "cuda/mma/y.h", "plugins/cuda/mma/y.h": "cuda/mma/y.h"}, AssertionError),
    ],
)
def test_faults_are_found(tmp_path, files, error):
    for name, included in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'#include "{included}"\n')
    with pytest.raises(error):
        check(tmp_path)
