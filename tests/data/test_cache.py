import errno
import os
from functools import partial

import pytest
from huggingface_hub import cached_assets_path

import bp_zoo
from bp_zoo.data import fingerprints
from tests.support import CLASSES, class_folders, encoded, parquet, picture, write


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "bp_zoo.data.cache.cached_assets_path", partial(cached_assets_path, assets_dir=tmp_path / "cache")
    )
    return tmp_path / "cache"


@pytest.fixture
def decoded(monkeypatch):
    """The names of the images that are checked."""
    names, load = [], fingerprints.load
    monkeypatch.setattr(fingerprints, "load", lambda *arguments: names.append(arguments[1]) or load(*arguments))
    return names


def shard(path):
    return parquet(path, [encoded(picture(n % 3, n)) for n in range(20)], label=([n % 3 for n in range(20)], CLASSES))


@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_cache_that_was_cut_short_is_rebuilt(tmp_path, cache, share):
    for data in (class_folders(tmp_path / "photos", count=7), shard(tmp_path / "x.parquet")):
        whole = bp_zoo.inspect(data)
        damaged = [file for file in cache.rglob("*.*") if file.stat().st_size]
        for file in damaged:
            os.truncate(file, int(share * file.stat().st_size))
            again = bp_zoo.inspect(data)
            assert again.table.equals(whole.table) and again.text == whole.text
        assert damaged


def test_a_full_cache_disk_is_named(tmp_path, cli, cache, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for data in (class_folders(tmp_path / "photos"), shard(tmp_path / "x.parquet")):
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            code, _, error = cli("inspect", data)
        assert code == 1 and f"cannot write to the cache {cache}" in error and "No space left" in error


def test_one_more_image_costs_one_chunk(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(fingerprints, "CHUNK", 4)
    bp_zoo.inspect(class_folders(tmp_path, count=50))
    assert len(decoded) == 150
    write(tmp_path / "b" / "1_20b.png", encoded(picture(1, 99)))
    assert len(bp_zoo.inspect(tmp_path).table) == 151 and len(decoded) < 150 + 75


@pytest.mark.parametrize("kind", ["shard", "folders"])
def test_a_new_commit_on_the_hub_reuses_the_cache(hub, tmp_path, cache, decoded, kind):
    root = tmp_path / "data"
    shard(root / "train.parquet") if kind == "shard" else class_folders(root, count=5)
    hub.add(f"me/{kind}", {file.relative_to(root).as_posix(): file.read_bytes() for file in root.rglob("*.*")})
    first = bp_zoo.inspect(f"me/{kind}").table
    files, count = set(cache.rglob("*")), len(decoded)
    hub.repos[f"me/{kind}"].commit({"README.md": b"Now with a card."})
    assert bp_zoo.inspect(f"me/{kind}").table.equals(first)
    assert (set(cache.rglob("*")), len(decoded)) == (files, count) and count == len(first)
