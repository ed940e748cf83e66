import re
from pathlib import Path

import pytest
import samples

import loglin_jax as ll

ROOT = Path(__file__).parents[1]
PAGES = [
    p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```python" in p.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_print_what_they_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    samples.write(tmp_path / "my.txt", samples.random_lines(1, 60))
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert printed
    for promised in re.findall(r"# prints (.*)", code):
        assert promised in printed


def test_every_config_key_is_described():
    page = (ROOT / "docs/config.md").read_text("utf-8")
    keys = {re.sub(r"\.ngram\d.*", "", key) for key in ll.Config().flat()}
    assert [key for key in keys if f"`{key}`" not in page] == []
    page = (ROOT / "docs/features.md").read_text("utf-8")
    assert [field for field in ll.Template().flat() if f"`{field}`" not in page] == []
