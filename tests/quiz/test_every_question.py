"""What must hold of every question that the course ships."""

import re
from decimal import Decimal
from itertools import combinations, islice

import pytest

from ai_foundations.course import all_labs
from ai_foundations.course.questions import kinds_of
from ai_foundations.gpu.gpus import GPUS

each_kind = pytest.mark.parametrize(
    "kind", [kind for lab in all_labs() for kind in kinds_of(lab)], ids=lambda kind: kind.id
)


def assert_sound(variant):
    values = [variant.answer, *(wrong.value for wrong in variant.wrong)]
    assert variant.answer > 0 and len(values) >= 3
    assert variant.tolerance <= variant.answer / 100
    assert all(abs(a - b) > 2 * variant.tolerance for a, b in combinations(values, 2))
    worked_out = re.search(r"([\d,.]+) ?(million|billion)?$", variant.working[-1])
    scale = {None: 1, "million": 10**6, "billion": 10**9}[worked_out[2]]
    assert variant.accepts(Decimal(worked_out[1].replace(",", "")) * scale)
    assert any(card in variant.text for card in GPUS)
    words = " ".join([variant.text, *variant.working, *(w.explanation for w in variant.wrong)])
    assert not re.search(r"[a-z]_[a-z]|`|[{}]|\bNone\b|\de[+-]\d|\.\d{10}", words)


@each_kind
def test_its_values_are_apart_and_its_words_hold_no_code(kind):
    for variant in islice(kind.variants("a test"), 3):
        assert_sound(variant)


@each_kind
@pytest.mark.full
def test_it_has_variety_for_a_class_of_hundreds(kind):
    variants = list(islice(kind.variants("a class"), 300))
    for variant in variants:
        assert_sound(variant)
    assert len({variant.text for variant in variants}) == 300
    assert len({variant.answer for variant in variants}) >= 100
