"""What a header and a library show to programs, in the forms that the baseline keeps."""

import os
import re
import subprocess

CC = os.environ.get("CC", "cc")


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def declarations(header):
    """The header as a C compiler sees it, without what it includes."""
    source = re.sub(r"^#include .*", "", header.read_text(), flags=re.M)
    return subprocess.run([CC, "-E", "-P", "-"], input=source, check=True, stdout=subprocess.PIPE, text=True).stdout


def prototypes(header):
    """Each function's, by its name."""
    found = re.finditer(r"^(?!typedef)\w[\w *]*?\b(tw_\w+)\([^;]*\)(?=;)", declarations(header), re.M)
    return {match[1]: match[0] for match in found}


def symbols(binary, which):
    """`which` is "defined" or "undefined". Names carry their symbol version."""
    lines = run("nm", "--dynamic", f"--{which}-only", "--format=posix", binary).splitlines()
    return sorted(line.split()[0] for line in lines if line.split()[1] != "A")


def exports(library):
    soname = re.findall(r"soname: \[(.*)\]", run("readelf", "--dynamic", library))
    return [f"soname {name}" for name in soname] + symbols(library, "defined")


def layout(header, scratch):
    """Lines of `struct size`, `struct.field offset size` and `ENUMERATOR value`, as the compiler has them."""
    source = declarations(header)
    lines = []
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", source, re.S):
        lines.append(f'printf("{name} %zu\\n", sizeof({name}));')
        for field in re.findall(r"(\w+)(?:\[[^]]*\])*\s*[;,]", body):
            place = f"offsetof({name}, {field}), sizeof((({name}*)0)->{field})"
            lines.append(f'printf("{name}.{field} %zu %zu\\n", {place});')
    for body in re.findall(r"\benum\b[\w ]*\{(.*?)\}", source, re.S):
        for name in re.findall(r"(?:^|,)\s*(\w+)", body):
            lines.append(f'printf("{name} %lld\\n", (long long){name});')
    includes = f'#include <stddef.h>\n#include <stdio.h>\n#include "{header}"\n'
    (scratch / "layout.c").write_text(includes + "int main(void) {\n" + "\n".join(lines) + "\n}\n")
    run(CC, "layout.c", "-o", "layout", cwd=scratch)
    return run(scratch / "layout").splitlines()


def types(header, version_script, scratch):
    """libabigail's XML for the header's functions.

    It is read from a stub that defines each of them. The library is compiled against the same prototypes, but its own
    debug information would need a second build, and would bring in the private types behind the handles.
    """
    bodies = "".join(f"{prototype} {{ __builtin_trap(); }}\n" for prototype in prototypes(header).values())
    (scratch / "stub.c").write_text(f'#include "{header}"\n{bodies}')
    run(CC, "-g", "-shared", "-fPIC", f"-Wl,--version-script={version_script}", "stub.c", "-o", "stub.so", cwd=scratch)
    without = ["corpus-path", "comp-dir-path", "show-locs", "architecture", "elf-needed", "parameter-names"]
    return run("abidw", *(f"--no-{part}" for part in without), "stub.so", cwd=scratch)
