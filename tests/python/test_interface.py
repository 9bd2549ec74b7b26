"""The package's names, arguments and flags against those that programs may rely on. Run it to record new ones."""

import argparse
import importlib
import inspect
from pathlib import Path

import pytest

from tilewright.__main__ import _parser

BASELINE = Path(__file__).parents[1] / "abi/baseline/python.txt"
MODULES = ("tilewright", "tilewright.model", "tilewright.torch", "tilewright.transformers")


def parameters(function):
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))[1:-1].replace(",", "").split()


def members(name, value):
    yield name, parameters(value) if inspect.isfunction(value) else []
    for kind in reversed(value.__mro__) if inspect.isclass(value) else ():
        for own in vars(kind) if kind.__module__.startswith("tilewright") else ():
            if own == "__init__" or own[0] != "_":
                member = getattr(value, own)
                yield f"{name}.{own}", parameters(member) if inspect.isroutine(member) else []


def interface(module):
    if module == "commands":
        commands = next(a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction)).choices
        return {
            f"commands:{name}": [a.dest for a in command._actions if not a.option_strings]
            + ["*", *(f"{flag}={a.default}" for a in command._actions if a.dest != "help" for flag in a.option_strings)]
            for name, command in commands.items()
        }
    loaded = importlib.import_module(module)
    return dict(pair for name in loaded.__all__ for pair in members(f"{module}:{name}", getattr(loaded, name)))


def breaks(old, new):
    """Whether a call that suits the old parameters may fail or mean something else with the new."""
    positional = old[: old.index("*")] if "*" in old else [p for p in old if not p.startswith("**")]
    added = set(new) - set(old)
    return (
        new[: len(positional)] != positional
        or not set(old) - {"*"} <= set(new)
        or any("=" not in p and p[0] != "*" for p in added)
    )


def faults(module):
    current = interface(module)
    recorded = [line.split() for line in BASELINE.read_text().splitlines() if line.startswith(f"{module}:")]
    return [name for name, *old in recorded if name not in current or breaks(old, current[name])], len(recorded)


@pytest.mark.parametrize("module", [*MODULES, "commands"])
def test_nothing_that_was_recorded_is_broken(module):
    if module != "commands":
        pytest.importorskip(module, exc_type=ImportError)
    broken, count = faults(module)
    assert not broken and count > 0


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("x b=1 c=2 * d=3 k=0", False),
        ("x b=1 k=0", False),
        ("y b=1 * k=0", True),
        ("x c=2 b=1 * k=0", True),
        ("x b=2 * k=0", True),
        ("x * b=1 k=0", True),
        ("x b=1", True),
        ("x b=1 * k=0 needed", True),
    ],
)
def test_the_gate_tells_growth_from_a_break(new, broken):
    assert breaks(["x", "b=1", "*", "k=0"], new.split()) == broken


if __name__ == "__main__":
    if broken := [name for module in (*MODULES, "commands") for name in faults(module)[0]]:
        raise SystemExit(f"broken, so nothing is recorded: {', '.join(broken)}")
    whole = {name: own for module in (*MODULES, "commands") for name, own in interface(module).items()}
    BASELINE.write_text("".join(" ".join([name, *own]) + "\n" for name, own in sorted(whole.items())))
