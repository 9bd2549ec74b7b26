"""Checks a build's host sources with other compilers, and that every header includes what it needs."""

import argparse
import itertools
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMPILERS = {".c": ("gcc", "clang"), ".cpp": ("g++", "clang++")}
DEFINITIONS = ("-DFMT_", "-DSPDLOG_", "-DTW_CUDA_")  # Of the build's, those that headers need.
# Compilers with a sysroot of their own must still find the system's spdlog and doctest.
CHECK = ["-fsyntax-only", "-idirafter", "/usr/include"]


def source_commands(entries: list[dict[str, str]], tools: Path) -> Iterator[list[str]]:
    """Each file once, though several plugins may compile it. Clang already reads the tests in `.ci/lint`."""
    for file, entry in {Path(entry["file"]): entry for entry in entries}.items():
        arguments = shlex.split(entry["command"])[1:]
        for compiler in COMPILERS.get(file.suffix, ()):
            if not (compiler.startswith("clang") and file.is_relative_to(ROOT / "tests")):
                yield [str(tools / compiler), *arguments[: arguments.index("-o")], *CHECK, str(file)]


def leads_its_source(header: Path, entries: list[dict[str, str]]) -> bool:
    """Whether a source of the same name includes it first, and so has shown that it stands alone."""
    source = header.with_suffix(".cpp")
    if not any(Path(entry["file"]) == source for entry in entries):
        return False
    first = next(line for line in source.read_text().splitlines() if line.startswith("#"))
    return first.startswith('#include "') and str(header).endswith("/" + first.split('"')[1])


def header_commands(entries: list[dict[str, str]], tools: Path) -> Iterator[list[str]]:
    host = [shlex.split(entry["command"]) for entry in entries if entry["file"].endswith(".cpp")]
    folders = {argument[2:] for command in host for argument in command if argument.startswith("-I")}
    system = {after for command in host for flag, after in itertools.pairwise(command) if flag == "-isystem"}
    flags = ["-std=c++20", *CHECK, *(f"-I{folder}" for folder in sorted(folders))]
    flags += [f"-isystem{folder}" for folder in sorted(system)]
    flags += ["-DTW_PLUGIN=sm_90", '-DTW_ARCHITECTURE_HEADER="sm_90/architecture.h"']
    flags += sorted({argument for command in host for argument in command if argument.startswith(DEFINITIONS)})
    toolkit = next((Path(folder) for folder in system if Path(folder, "cuda.h").exists()), None)
    for top in ("include", "plugins", "src", "tests"):
        for header in sorted((ROOT / top).rglob("*")):
            if toolkit is None and ("cuda" in header.parts or header.name in ("cublas.h", "shared_library.h")):
                continue
            if header.suffix in (".h", ".hpp") and not leads_its_source(header, entries):
                yield [str(tools / "g++"), *flags, "-include", str(header), "-x", "c++", os.devnull]
            elif header.suffix == ".cuh" and toolkit is not None:
                cuda = ["-x", "cuda", "--cuda-device-only", "--cuda-gpu-arch=sm_90a", "-nocudalib", "-w"]
                cuda += [f"--cuda-path={toolkit.parent}", f"-isystem{toolkit}/cccl"]
                yield [str(tools / "clang++"), *flags, *cuda, str(header)]


def fails(command: list[str]) -> bool:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(shlex.join(command), done.stderr, sep="\n", flush=True)
    return done.returncode != 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder in which everything has been built")
    parser.add_argument("tools", type=Path, help="a folder with gcc, g++, clang and clang++")
    options = parser.parse_args()
    entries = json.loads((options.build / "compile_commands.json").read_text())
    commands = [*source_commands(entries, options.tools), *header_commands(entries, options.tools)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = sum(pool.map(fails, commands))
    print(f"{len(commands) - failures} of {len(commands)} compilations passed")
    return int(failures > 0 or not commands)


if __name__ == "__main__":
    sys.exit(main())
