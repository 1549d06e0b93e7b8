"""A learner's script has all that their functions need, and follows them until it is edited."""

import runpy

from ai_foundations.feedback.own_script import save_script, script_of

CELLS = [
    "import math, functools\nimport json\nRATE = 1\nSETTINGS = {'a': 1}",
    "def helper(x):\n    return -1",
    "RATE = RATE + 1  # twice\nSETTINGS['b'] = 10; model = 1 / 0",
    "@functools.cache\ndef answer(model):\n    # why\n    return helper(model) + SETTINGS['b']",
    "def helper(x):\n    return math.floor(x * RATE)",
    "def broken(:",
    "get_ipython().system('ls')\nprint(answer(3))",
]


def test_it_has_the_latest_helpers_and_values_and_nothing_else():
    script, names = script_of(CELLS, "result = answer(1.5)"), {}
    exec(script, names)
    assert names["result"] == 13
    assert "# why" in script and "json" not in names and "return -1" not in script


def test_it_follows_the_answers_until_the_learner_edits_it(tmp_path):
    def save(number):
        path = save_script(str(tmp_path / "a.py"), [f"def f(): return {number}"], "result = f()")
        assert runpy.run_path(str(path))["result"] == number
        return path

    first = save(1)
    first.write_bytes(first.read_bytes().replace(b"\n", b"\r\n"))  # as git may check it out
    assert save(2) == first
    first.write_text(edited := first.read_text() + "# mine\n")
    assert save(3) == save(4) == tmp_path / "a_2.py"
    assert first.read_text() == edited


def test_a_file_that_the_lab_did_not_sign_is_left_alone(tmp_path):
    (path := tmp_path / "a.py").write_bytes(b"\xff mine")
    assert save_script(str(path), [], "pass") != path
    assert path.read_bytes() == b"\xff mine"
