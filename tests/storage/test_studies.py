"""Every result can be saved."""

import importlib
import pickle
import pkgutil

import matplotlib.pyplot as plt
import pytest
import xarray

import bayesreg as br
from bayesreg._core.display import Printable
from bayesreg._storage.schema import RECORDS
from tests.storage.same import assert_same
from tests.storage.studies import examples, table

RESULTS = {name: record.kind for name, record in RECORDS.items() if issubclass(record.kind, Printable)}
RESULTS |= {"mode": br.Mode, "posterior": br.Posterior}


def descendants(base):
    return {found for child in base.__subclasses__() for found in (child, *descendants(child))}


def test_every_result_class_has_a_stored_name():
    for module in pkgutil.walk_packages(br.__path__, "bayesreg."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    ours = {found for found in descendants(Printable) if found.__module__.startswith("bayesreg.")}
    assert ours - {br.Mode.__base__, br.Model} == set(RESULTS.values())


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_comes_back_whole_and_prints_without_its_rows(reloaded, path, name):
    result = examples()[name]
    assert type(result) is RESULTS[name]
    assert_same(reloaded(result), result)
    with xarray.open_datatree(path, engine="h5netcdf") as tree:
        tree.load()
    bare = reloaded(result, data=False)
    assert (repr(bare), bare._repr_html_()) == (repr(result), result._repr_html_())
    assert b'"$":"rows"' not in path.read_bytes()
    if name != "report":
        plt.close(bare.plot().figure)


def test_a_path_predicts_without_its_rows(reloaded):
    path = examples()["path"]
    bare = reloaded(path, data=False)
    for copy in (bare, reloaded(bare), pickle.loads(pickle.dumps(bare))):
        assert_same(copy.predict(table()), path.predict(table()))


def test_a_studys_model_without_rows_says_what_it_lacks(reloaded):
    tuning = reloaded(examples()["tuning"], data=False)
    assert tuning.predictions is None
    assert tuning.model_1se.prior.alpha == tuning.alpha_1se
    assert "24 rows" in repr(tuning.model)
    for model in (tuning.model, tuning.model.replace(likelihood=br.likelihoods.Huber())):
        for request in (br.Model.map, br.Model.sample):
            with pytest.raises(br.InputError, match="data=False"):
                request(model)
