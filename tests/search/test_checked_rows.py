"""A user's row records the conditions that its kernel was checked under."""

from dataclasses import replace

from tests.search.test_own_ranges import DOUBLED
from tests.support.op_files import op_in
from tuner.runtime.lookup import CHECKED_THREADS
from tuner.store.releases import Releases
from tuner.store.rows import Serves
from tuner.variants.spec.shape import Shape


def test_a_search_records_the_threads_in_a_new_row_and_in_an_earlier_one(search, store, tmp_path):
    op = op_in(tmp_path / "op", DOUBLED, ("(1, 2)}", "(1,)}"))
    for _ in range(2):
        search(op=op, shapes=(Shape.parse(op.axes, "8x3"),), trials=2)
        (row,) = Releases(store).current().rows
        serves = dict(row.serves)
        assert (row.variant, serves.pop(CHECKED_THREADS)) == ("doubled/steps/step=1", (1, 2))
        Releases(store).publish([replace(row, serves=Serves(serves))])
