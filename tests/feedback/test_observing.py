import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations import load_lab
from ai_foundations.course import find_lab
from ai_foundations.feedback import Observation, Status, judge, observe

EXERCISE = find_lab(1).exercises["calculate_param_memory"]
CASES = EXERCISE.cases()
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
DATA = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner)
)


def endless(param_count, bytes_per_param):
    while True:
        with suppress(Exception):
            print(param_count)


def test_an_endless_loop_is_stopped(capsys):
    verdict = judge(EXERCISE, CASES, observe(endless, CASES, seconds=0.05))
    assert (verdict.status, verdict.cause) == (Status.ERROR, "did not finish")
    assert capsys.readouterr().out == ""


def test_an_endless_loop_is_stopped_where_there_are_no_signals():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(observe, endless, CASES, 0.05).result().crash.kind == "OutOfTime"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no alarm")
def test_an_alarm_that_was_already_set_survives():
    signal.setitimer(signal.ITIMER_REAL, 1000)
    observe(EXERCISE.reference, CASES)
    assert signal.setitimer(signal.ITIMER_REAL, 0)[0] > 900


def test_an_interrupt_reaches_the_kernel():
    def interrupted(param_count, bytes_per_param):
        raise KeyboardInterrupt

    stdout = sys.stdout
    with pytest.raises(KeyboardInterrupt):
        observe(interrupted, CASES)
    assert sys.stdout is stdout


def test_a_result_that_equals_everything_does_not_pass():
    class Agreeable(float):
        __hash__ = None

        def __eq__(self, other):
            return True

        def __sub__(self, other):
            return 0

    assert not judge(EXERCISE, CASES, observe(lambda a, b: Agreeable(a), CASES)).passed


def test_a_record_with_too_few_results_does_not_pass():
    record = observe(EXERCISE.reference, CASES).to_json()
    assert not judge(EXERCISE, CASES, Observation.from_json({**record, "results": []})).passed


def test_another_seed_gives_other_calls_and_the_same_seed_the_same():
    assert EXERCISE.cases("a") == EXERCISE.cases("a") != EXERCISE.cases("b")


@given(st.lists(DATA, min_size=1, max_size=4) | st.lists(st.floats(), min_size=1, max_size=9))
def test_any_results_get_the_same_verdict_before_and_after_json(results):
    observation = observe(lambda a, b: results[int(a + b) % len(results)], CASES)
    carried = Observation.from_json(json.loads(json.dumps(observation.to_json())))
    verdict = judge(EXERCISE, CASES, observation)
    assert not verdict.passed
    assert judge(EXERCISE, CASES, carried).message == verdict.message


@given(st.sampled_from(["results", "printed", "crash", "code"]), DATA)
def test_a_forged_record_is_refused_or_judged_wrong(key, junk):
    record = {**observe(lambda a, b: a, CASES).to_json(), key: junk}
    try:
        observation = Observation.from_json(record)
    except ValueError:
        return
    assert not judge(EXERCISE, CASES, observation).passed


def test_a_list_multiplied_by_the_sizes_is_stopped_before_it_fills_the_memory():
    lengths = []

    def norm_saved_bytes(batch_size, seq_len, num_layers, norm_widths):
        lengths.append(batch_size * seq_len * num_layers * len(norm_widths) * 8)
        return norm_widths * min(lengths[-1], 1000)

    verdict = load_lab(4).check(norm_saved_bytes)
    assert verdict.cause == "gave a list"
    assert max(lengths) < 10**6
