import pytest

from glassboost.foundation.atomic_writes import AtomicWrites, leftover_temp_files, replacing


def test_no_file_changes_unless_all_are_written(tmp_path):
    (old := tmp_path / "old").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), AtomicWrites() as writes:
        with writes.open(old) as file:
            file.write(b"new")
        with writes.open(tmp_path / "other"):
            raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [old]
    assert old.read_bytes() == b"old"


def test_a_replaced_file_keeps_its_permissions_under_the_longest_name(tmp_path):
    (path := tmp_path / ("[n]" * 85)).touch(0o600)
    mode = path.stat().st_mode
    with replacing(path) as file:
        file.write(b"new")
        assert len(leftover_temp_files(path)) == 1
    assert (path.read_bytes(), path.stat().st_mode) == (b"new", mode)
    assert list(tmp_path.iterdir()) == [path]
