"""The validation page has a table from each statistical benchmark."""

import re

from tests.support import ROOT


def test_each_statistical_benchmark_has_a_filled_section_on_the_validation_page():
    page = (ROOT / "docs" / "validation.md").read_text("utf-8")
    table = r"(?:\|.*\n){3,}"
    section = rf"<!-- begin (\w+) -->\n\n{table}\n.*benchmarks\.\1 --draws.*\n\n<!-- end \1 -->"
    paths = (ROOT / "benchmarks").glob("*.py")
    expected = {path.stem for path in paths if "    create_command(" in path.read_text("utf-8")}
    assert expected and set(re.findall(section, page)) == expected
