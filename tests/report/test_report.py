import base64
import csv
import re
import shutil

import numpy as np
import pytest
import torch
import yaml
from torch import nn

from imle.data import Split
from imle.models.sampling import Sampler, seeded
from imle.report import figures, plots
from imle.report.page import write_report
from imle.report.scores import score_rows
from imle.report.sweeps import compare_jobs
from imle.runs.folder import RunFolder


def shades(picture, across, down, left=0, top=0):
    """The grey at the corner of each tile, for tiles `across` and `down` pixels apart."""
    return np.array(picture)[10 + top :: down, 10 + left :: across, 0] / 255


def flat(values):
    return torch.as_tensor(values)[:, None, None, None].expand(-1, 1, 8, 8)


def test_the_interpolation_is_straight_and_loops():
    model = nn.Sequential(nn.Linear(1, 64), nn.Unflatten(1, (1, 8, 8)))
    model[0].weight.data.fill_(0.15), model[0].bias.data.fill_(0.5)
    anchors = 0.5 + 0.15 * torch.randn(6, generator=seeded(1)).numpy()
    expected = np.interp(np.arange(60) / 10, range(7), [*anchors, anchors[0]]).reshape(6, 10)
    assert shades(figures.interpolation(Sampler(model)), 58, 58) == pytest.approx(expected, abs=0.003)


def test_each_sample_stands_left_of_its_nearest_training_image():
    picture = figures.neighbours(flat([0.1, 0.9, 0.45, 0.3, 0.62]), Split(flat([1.0, 0.0, 0.4, 0.6])))
    assert shades(picture, 120, 64)[0] == pytest.approx([0.1, 0.9, 0.45, 0.3, 0.62], abs=0.003)
    assert shades(picture, 120, 64, left=56)[0] == pytest.approx([0, 1, 0.4, 0.4, 0.6], abs=0.003)


def test_progress_has_a_row_for_each_latent_and_a_column_for_each_epoch():
    picture = figures.progress({10: flat([0.2, 0.8]), 1: flat([0.0, 1.0]), 30: flat([0.4, 0.6])})
    assert shades(picture, 58, 58, top=18) == pytest.approx(np.array([[0, 0.2, 0.4], [1, 0.8, 0.6]]), abs=0.003)


@pytest.mark.parametrize("columns", [1, 2, 7])
def test_points_are_drawn_over_the_data(columns):
    red, _, blue = np.array(plots.samples_over_data(*torch.randn(2, 900, columns))).astype(int).T
    assert (red > blue + 40).sum() > 500
    assert (blue > red + 8).sum() > 500


def test_the_page_holds_its_pictures_and_scores(digits_run):
    page = (digits_run / "report.html").read_text()
    embedded = {base64.b64decode(text) for text in re.findall(r'src="data:image/png;base64,([^"]+)"', page)}
    assert embedded == {path.read_bytes() for path in digits_run.glob("figures/*.png")}
    assert len(re.findall(r"\b(src|href)=", page)) == len(embedded)
    assert f"<td>{RunFolder(digits_run).read_scores()['test/classifier/precision']:.3g}</td>" in page


def test_users_text_stays_text(digits_run, tmp_path):
    for job, note in ("0", "=HYPERLINK(1)"), ("1", "<script>alert(1)</script> $(rm x)"):
        folder = RunFolder(shutil.copytree(digits_run, tmp_path / job))
        folder.config_file.write_text(
            yaml.safe_dump(folder.read_config() | {"format_version": 2, "overrides": [f"logger.name={note}"]})
        )
    write_report(folder)
    assert "<script" not in folder.report.read_text()
    assert "imle-train &#39;logger.name=&lt;script&gt;" in folder.report.read_text()
    compare_jobs(tmp_path)
    assert next(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))["logger.name"] == "'=HYPERLINK(1)"


@pytest.mark.parametrize(("copying", "fails"), [(0.59, False), (0.61, True)])
def test_copying_fails_above_its_limit(copying, fails):
    rows = score_rows({"test/parzen": 1, "real/parzen": 1, "test/copying": copying, "real/copying": 0.5})
    assert rows[-1][3].startswith("FAILS") == fails
