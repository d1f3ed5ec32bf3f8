import re

import pytest


@pytest.mark.parametrize("page", ["../README.md", "training.md", "matching.md", "evaluation.md", "statistics.md"])
def test_the_python_examples_run(checkout, digits_run, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/a").symlink_to(digits_run)
    examples = re.findall(r"```python\n(.*?)```", (checkout / "docs" / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec("import imle\n" + example, {})
