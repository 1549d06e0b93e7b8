from contextlib import suppress
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations.memory import AllocatorOutOfMemory, CachingAllocator, explain_oom
from ai_foundations.utils.errors import InputError

MIB = 1024**2


@pytest.mark.parametrize(
    ("request_bytes", "allocated", "reserved"),
    [
        (1, 512, 2 * MIB),
        (513, 1024, 2 * MIB),
        (MIB, MIB, 2 * MIB),
        (MIB + 1, MIB + 512, 20 * MIB),
        (10 * MIB - 512, 10 * MIB - 512, 20 * MIB),
        (10 * MIB, 10 * MIB, 10 * MIB),
        (10 * MIB + 1, 10 * MIB + 512, 12 * MIB),
        (11 * MIB, 12 * MIB, 12 * MIB),  # a rest of 1 MiB is not worth splitting off
    ],
)
def test_it_rounds_as_pytorch_does(request_bytes, allocated, reserved):
    card = CachingAllocator(100 * MIB)
    card.allocate(request_bytes)
    assert (card.allocated_bytes, card.reserved_bytes) == (allocated, reserved)


def test_the_smallest_cached_block_that_will_do_is_reused():
    card = CachingAllocator(200 * MIB)
    for block in [card.allocate(size * MIB) for size in (60, 30, 12)]:
        card.free(block)
    card.allocate(20 * MIB)
    assert (card.reserved_bytes, card.largest_free_block_bytes) == (102 * MIB, 60 * MIB)


def test_small_and_large_requests_never_share_a_segment():
    card = CachingAllocator(100 * MIB)
    card.allocate(2 * MIB)
    card.allocate(512)
    assert card.reserved_bytes == 22 * MIB


def test_neighbours_merge_but_segments_do_not():
    card = CachingAllocator(100 * MIB)
    first, second, third, apart = (card.allocate(size * MIB) for size in (5, 5, 10, 14))
    for block, largest in ((first, 5), (third, 10), (second, 20), (apart, 20)):
        card.free(block)
        assert card.largest_free_block_bytes == largest * MIB


def test_it_gives_back_empty_segments_before_it_fails():
    card = CachingAllocator(100 * MIB)
    card.free(card.allocate(60 * MIB))
    card.allocate(80 * MIB)
    assert (card.reserved_bytes, card.max_reserved_bytes) == (80 * MIB, 80 * MIB)


def test_one_small_tensor_pins_a_segment_and_the_error_reads_as_fragmentation():
    card = CachingAllocator(100 * MIB)
    card.free(card.allocate(60 * MIB))
    card.allocate(2 * MIB)
    card.empty_cache()
    with pytest.raises(AllocatorOutOfMemory, match="teaching model") as raised:
        card.allocate(70 * MIB)
    error = explain_oom(raised.value)
    assert (error.cause, error.cached_bytes) == ("fragmentation", 58 * MIB)
    assert (card.allocated_bytes, card.max_allocated_bytes) == (2 * MIB, 60 * MIB)


def test_a_block_is_freed_once_and_only_by_its_own_allocator():
    card = CachingAllocator(100 * MIB)
    block = card.allocate(12 * MIB)
    card.free(block)
    card.allocate(12 * MIB)
    for wrong in (block, CachingAllocator(100 * MIB).allocate(12 * MIB), "logits"):
        with pytest.raises(InputError, match="not in use here"):
            card.free(wrong)


@pytest.mark.parametrize("size", [0, -1, "1GB", None, True, float("nan"), 2**61])
def test_a_size_must_be_a_number_of_bytes(size):
    with pytest.raises(InputError, match="number of bytes"):
        CachingAllocator(MIB).allocate(size)


def test_the_picture_says_what_it_is_and_keeps_a_name_as_text():
    card = CachingAllocator(100 * MIB)
    card.allocate(5 * MIB, '<img src="x">')
    assert "teaching model" in str(card)
    assert f"[{'#' * 16}|{'.' * 48}]" in str(card)
    assert "<img" not in card._repr_html_()


SIZES = st.integers(1, 2 * MIB) | st.integers(1, 40 * MIB)


@given(st.lists(SIZES | st.tuples(st.integers(0, 99)), max_size=60))
def test_blocks_always_tile_their_segments_and_the_counters_agree(actions):
    card, live = CachingAllocator(128 * MIB), []
    for action in actions:
        if isinstance(action, int):
            with suppress(AllocatorOutOfMemory):
                live.append(card.allocate(action))
                assert live[-1].size >= action
        elif live:
            card.free(live.pop(action[0] % len(live)))
        assert sum(b.size for b in live) == card.allocated_bytes <= card.reserved_bytes <= 128 * MIB
        for segment in card.segments:
            edges = list(accumulate((block.size for block in segment.blocks), initial=0))
            assert edges == [*(block.offset for block in segment.blocks), segment.size]
            assert all(a.in_use or b.in_use for a, b in pairwise(segment.blocks))
    for block in live:
        card.free(block)
    card.empty_cache()
    assert card.reserved_bytes == 0


def test_an_expandable_segment_takes_and_gives_back_whole_pages():
    card = CachingAllocator(200 * MIB, expandable_segments=True)
    first, _second = card.allocate(110 * MIB), card.allocate(30 * MIB)
    assert (card.reserved_bytes, len(card.segments)) == (140 * MIB, 1)
    card.free(first)
    card.allocate(150 * MIB)  # five pages of the gap are given back, and eight are taken
    assert (card.allocated_bytes, card.reserved_bytes) == (180 * MIB, 200 * MIB)


def test_a_block_over_max_split_size_serves_only_a_request_of_about_its_size():
    card = CachingAllocator(1000 * MIB, max_split_size_mb=128)
    card.free(card.allocate(300 * MIB))
    card.allocate(100 * MIB)
    card.allocate(280 * MIB)
    assert card.reserved_bytes == 680 * MIB
    assert (card.allocate(290 * MIB).size, card.reserved_bytes) == (300 * MIB, 680 * MIB)


@given(st.lists(st.integers(-9, 90 * MIB) | st.integers(-9, 9), max_size=60), st.booleans())
def test_with_any_setting_the_blocks_add_up_and_all_can_be_given_back(moves, expandable):
    card, live = CachingAllocator(300 * MIB, expandable, max_split_size_mb=40), []
    for move in moves:
        if move > 0:
            with suppress(AllocatorOutOfMemory):
                live.append(card.allocate(move))
        elif live:
            card.free(live.pop(move % len(live)))
        assert sum(segment.size for segment in card.segments) == card.reserved_bytes <= 300 * MIB
        assert sum(block.size for block in live) == card.allocated_bytes
    for block in live:
        card.free(block)
    card.empty_cache()
    assert card.reserved_bytes == 0
