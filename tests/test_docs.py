import importlib
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_python_examples_run(digits_run, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/a").symlink_to(digits_run)
    for example in blocks(page, "python"):
        exec("import imle\n" + example, {"__name__": "__main__"})


@pytest.mark.slow
def test_the_commands_for_your_own_parts_run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "mine", None)  # so that it is forgotten afterwards
    del sys.modules["mine"]
    Path("mine.py").write_text("\n".join(blocks(DOCS / "extending.md", "python")))
    np.savetxt("times.csv", np.random.default_rng(0).lognormal(size=99), header="seconds", comments="")
    for line in "".join(blocks(DOCS / "extending.md", "sh")).splitlines():
        program, *arguments = shlex.split(line.replace("python train.py", "imle-train"))
        brief = ["evaluation.samples=50"] * (program == "imle-train")
        command(importlib.import_module(program.replace("-", ".cli.")).main, *arguments, *brief)
    assert len(list(tmp_path.glob("runs/*/report.html"))) == 5
    assert np.loadtxt("mine.csv", delimiter=",", skiprows=1).shape == (64, 2)


RELEASED = """
from imle.training.estimator import Estimator

class Means(Estimator):
    def __init__(self, generator, optimizer, seed, steps=20, batch_size=256, warmup_steps=0, average=None, **unused):
        super().__init__(generator, steps, batch_size, optimizer, warmup_steps, average, None, seed)

    def training_step(self, batch, batch_idx):
        examples = self.take(self.batches[batch_idx])[0].flatten(1)
        return (self.generator(self.sampler.latents(len(examples), self.rng)).mean(0) - examples.mean(0)).square().sum()
"""


def test_an_estimator_may_take_the_place_of_another(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("released.py").write_text(RELEASED)
    run = train(tmp_path / "run", "data=mixture", "estimator=mmd", "estimator._target_=released.Means")
    assert "RELEASED.MEANS" in (run / "report.html").read_text()


def test_every_option_and_setting_is_documented(checkout):
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    for path in checkout.glob("conf/*/*.yaml"):
        settings = yaml.safe_load(path.read_text(encoding="utf-8")) or {}
        names = settings.get("data", settings).keys() - {"_target_", "defaults", "recipe"}
        assert [name for name in {path.stem, *names} if not re.search(rf"[`.= ]{name}\b", manual)] == [], path


def test_links_lead_somewhere():
    for page in PAGES:
        for file, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], (page, anchor)
