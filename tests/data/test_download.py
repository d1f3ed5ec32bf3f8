import hashlib
import random

import pytest

from imle.data.download import download
from imle.errors import UserError

CONTENT = random.Random(0).randbytes(2**19)


@pytest.fixture
def fetch(server, tmp_path):
    server.files |= {"a/file": CONTENT, "b/file": CONTENT}

    def run(*mirrors):
        addresses = [f"{server.url}{mirror}/" for mirror in mirrors]
        return download(addresses, hashlib.md5(CONTENT).hexdigest(), tmp_path / "file", "Fetch it").read_bytes()

    return run


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_an_interrupted_download_goes_on_where_it_broke_off(server, fetch, tmp_path, serves_ranges):
    server.cut, server.serves_ranges = {"a/file"}, serves_ranges
    with pytest.raises(UserError, match="kept for the next try"):
        fetch("a")
    server.cut.clear()
    assert fetch("a") == CONTENT
    assert server.starts == [0, 2**18 * serves_ranges]
    assert not (tmp_path / "file.part").exists()


def test_the_next_mirror_sends_only_the_rest(server, fetch):
    server.cut.add("a/file")
    assert fetch("a", "b") == CONTENT
    assert server.starts == [0, 2**18]


@pytest.mark.parametrize(("held", "requests"), [(CONTENT, 1), (b"wrong", 2), (CONTENT + b"more", 2)], ids=range(3))
def test_a_part_that_is_whole_is_used_and_a_wrong_one_is_dropped(server, fetch, tmp_path, held, requests):
    (tmp_path / "file.part").write_bytes(held)
    assert fetch("a") == CONTENT
    assert len(server.requests) == requests
