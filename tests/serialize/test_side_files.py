"""What travels of a folder that is a side file."""

import os
import pickle
import sys

import pytest

from daskmr import side_file


@pytest.mark.skipif(sys.platform == "win32", reason="a link needs a privilege there")
def test_links_that_lead_in_a_circle_are_left_out(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "rates").write_text("7")
    for link, target in ("inner/up", "."), ("inner/here", "inner"), ("alias", "inner"):
        (tmp_path / link).symlink_to(tmp_path / target)
    copy = pickle.loads(pickle.dumps(side_file(tmp_path)))
    assert sorted(os.listdir(copy)) == ["alias", "inner"]
    assert os.listdir(f"{copy}/alias") == os.listdir(f"{copy}/inner") == ["rates"]
