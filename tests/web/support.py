"""Runs the code that the page displays, and compares figures with answers."""

import os
import subprocess
from contextlib import chdir
from unittest.mock import patch
from xml.etree import ElementTree

from testing.processes import BIN


def run_in_shell(script, directory):
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(
        ["sh", "-c", script],
        cwd=directory,
        env=os.environ | path,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_displayed_command(tab, trial, directory, index=0):
    """Split the displayed command with a real shell, then run it in this process for speed."""
    echo = """privsurv() { printf '%s\\n' "$PRIVSURV_URL" "$@"; }"""
    url, *arguments = run_in_shell(
        f"{echo}\n{tab.get_code('Command', index)}", directory
    ).splitlines()
    assert url == trial.url
    with chdir(directory):
        return trial.run_json(*arguments, token=trial.analyst_token)


def run_displayed_python(tab, trial, directory, index=0):
    namespace = {}
    with chdir(directory), patch.dict(os.environ, PRIVSURV_TOKEN=trial.analyst_token):
        exec(tab.get_code("Python", index), namespace)
    return namespace["result"].model_dump(mode="json")


def to_lines(curves, series="survival", initial_value=1):
    """Convert the API's curves to the format of `get_lines`."""
    return [{0: initial_value} | dict(zip(c["time"], c[series], strict=True)) for c in curves]


def extract_svg_text(svg):
    """Return the SVG's text, with wrapped lines rejoined."""
    texts = ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    return " ".join(" ".join("".join(text.itertext()) for text in texts).split())
