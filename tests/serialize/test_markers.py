"""The script's markers are kept for as long as anything else holds them."""

import gc
import weakref

from daskmr import Job


def test_a_marker_is_let_go_when_the_script_has_done_with_it():
    class Marker:
        pass

    def run(marker):
        return Job().map(lambda key, _: [(key, marker)]).run([0], workers=2)

    kept, dropped = object(), Marker()
    result = run(kept)
    assert run(dropped).to_dict()[0] is dropped
    gone = weakref.ref(dropped)
    del dropped
    for _ in range(2):
        gc.collect(1)
        run(None)
    assert gone() is None
    assert result.to_dict()[0] is kept
