"""Writing is all or nothing, and a bad file is an error that says what is wrong."""

import json
import os
import pickle
import stat
import subprocess
import sys
import zlib

import h5py
import numpy as np
import pytest
import xarray

import bayesreg as br
from tests.oracles.catalogue import simulate
from tests.storage.same import assert_same

MODEL = br.Model(*simulate("gaussian", n=20), br.priors.Gaussian(alpha=1.0))
MODE = MODEL.map()
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.mark.parametrize(
    "step", ["h5netcdf.Group.create_variable", "pathlib.Path.write_bytes", "os.fsync", "os.replace"]
)
def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(path, monkeypatch, step):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    br.save(MODE, path)
    old = path.read_bytes()
    monkeypatch.setattr(step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        br.save(MODEL.sample(), path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (old, [path])


@posix_only
@pytest.mark.slow
def test_running_out_of_room_leaves_the_old_file_and_nothing_else(path):
    br.save(MODEL.sample(), path)
    old = path.read_bytes()
    program = f"""
import resource, bayesreg as br
posterior = br.load("fit.nc")
br.save(posterior, "fit.nc")
for room in (1000, {len(old) // 4}, {len(old) - 10_000}):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        br.save(posterior, "fit.nc")
    except br.InputError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", program], cwd=path.parent, capture_output=True, text=True, timeout=300)
    assert (run.returncode, run.stderr, run.stdout.count("Cannot write 'fit.nc'")) == (0, "", 3)
    assert list(path.parent.iterdir()) == [path]
    assert_same(br.load(path), MODEL.sample())


@posix_only
def test_permissions_are_ordinary_or_kept_and_links_are_followed(path):
    (path.parent / "plain").touch()
    br.save(MODE, path)
    assert path.stat().st_mode == (path.parent / "plain").stat().st_mode
    path.chmod(0o640)
    (path.parent / "link").symlink_to(path)
    br.save(MODEL, path.parent / "link")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert isinstance(br.load(path), br.Model)


def test_bad_arguments(path):
    for call, message in [
        (lambda: br.save(path, MODE), "and then a path"),
        (lambda: br.save(MODE, 3), "name of a file"),
        (lambda: br.save(MODE, path, data="no"), "True or False"),
        (lambda: br.save(MODE, path.parent), "is a folder"),
        (lambda: br.save(MODE, path / "fit.nc"), "no folder"),
        (lambda: br.save(MODEL, path, data=False), "Save a fit"),
        (lambda: br.load(path), "No such file"),
        (lambda: br.load(path.parent), "Cannot read"),
        (lambda: br.load(path, trusted="no"), "True or False"),
    ]:
        with pytest.raises(br.InputError, match=message):
            call()


def test_a_subclass_is_not_saved_as_its_base(path):
    class Mine(br.priors.Gaussian):
        pass

    with pytest.raises(br.InputError, match="cannot hold a Mine"):
        br.save(MODEL.replace(prior=Mine(alpha=1.0)), path)


def test_foreign_files(path):
    for content, message in [(b"", "is empty"), (b"a,b\n1,2\n", "not saved by"), (pickle.dumps(MODE), "not saved by")]:
        path.write_bytes(content)
        with pytest.raises(br.InputError, match=message):
            br.load(path)
    xarray.Dataset({"coef": ("feature", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(br.InputError, match="not saved by bayesreg"):
        br.load(path)


def test_truncated_files(path):
    br.save(MODE, path)
    whole = path.read_bytes()
    for length in [3, 8, *np.linspace(50, len(whole) - 1, 30, dtype=int)]:
        path.write_bytes(whole[:length])
        with pytest.raises(br.InputError, match="truncated"):
            br.load(path)


def test_damage_is_never_loaded_as_another_answer(path):
    br.save(MODE, path)
    whole, refused = path.read_bytes(), 0
    for place in [
        whole.rindex(MODE._answer.theta.tobytes()),
        whole.index(b'"sigma":0') + 11,
        *range(0, len(whole), 101),
    ]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            loaded = br.load(path)
        except br.InputError as error:
            assert "damaged" in str(error) or place < 8
            refused += 1
        else:
            assert_same(loaded, MODE)
    assert refused > 2


def rewrite(path, old, new):
    with h5py.File(path, "r+") as file:
        text = json.dumps(json.loads(file.attrs["bayesreg_metadata"]))
        assert old in text
        text = text.replace(old, new).encode()
        file.attrs.update(bayesreg_metadata=np.bytes_(text), bayesreg_crc32=zlib.crc32(text))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"$": "certificate"', '"$": "collections.OrderedDict"', "kind 'collections.OrderedDict'.*upgrade"),
        ('"objective"', '"novelty"', "part 'novelty'.*upgrade"),
        ('"name": "gaussian"', '"name": "spike"', "'spike'.*upgrade"),
        ('"penalty_factor"', '"novelty"', "setting 'novelty'.*upgrade"),
        ('"dtype": "<f8"', '"dtype": "O"', "array of 'O'"),
        ('"n_rows": 20', '"n_rows": 21', "damaged"),
    ],
)
def test_only_what_is_listed_is_built(path, old, new, message):
    br.save(MODE, path)
    rewrite(path, old, new)
    with pytest.raises(br.InputError, match=message):
        br.load(path)


def test_a_newer_format(path):
    br.save(MODE, path)
    with h5py.File(path, "r+") as file:
        file.attrs["bayesreg_format"] = 3
        del file["bayesreg"], file.attrs["bayesreg_metadata"]
    with pytest.raises(br.InputError, match=r"format version 3.*upgrade"):
        br.load(path)
