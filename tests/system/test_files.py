import os
import resource

import pytest

from kestrel.system.files import drafted, write_whole


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def contents(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


def test_a_reader_finds_the_old_file_until_the_new_one_is_whole(path):
    write_whole(path, b"old")
    with drafted(path) as draft:
        draft.write_bytes(b"new")
        assert path.read_bytes() == b"old"
        assert draft.name.startswith(".")
    assert contents(path) == {"file": b"new"}


def test_a_full_disk_leaves_the_old_file_and_no_draft(path):
    write_whole(path, b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_whole(path, b"new" * 10)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(path) == {"file": b"old"}


def test_what_a_crash_left_is_cleared_and_does_not_lend_its_mode(path):
    left = path.with_name(".file.partial")
    left.write_bytes(b"torn, and longer")
    left.chmod(0o644)
    write_whole(path, b"key", 0o600)
    assert contents(path) == {"file": b"key"}
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("overwrite", "kept"), [(True, b"slow"), (False, b"quick")])
def test_two_writers_do_not_mix_and_the_first_wins_where_asked(path, overwrite, kept):
    with drafted(path, shared=True, overwrite=overwrite) as draft:
        draft.write_bytes(b"slow")
        write_whole(path, b"quick", shared=True, overwrite=overwrite)
    assert contents(path) == {"file": kept}


def test_the_content_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), path.exists())))
    write_whole(path, b"whole")
    (file, named_then), (folder, named_later) = synced
    assert (file.st_size, named_then) == (5, False)
    assert (folder.st_ino, named_later) == (path.parent.stat().st_ino, True)
