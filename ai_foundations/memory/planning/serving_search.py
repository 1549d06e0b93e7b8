"""Finds the fewest GPUs for a server, and the changes that would let it do with fewer."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from ai_foundations.memory.planning import vllm
from ai_foundations.memory.planning.vllm import ServerSettings
from ai_foundations.memory.planning.vllm_memory import Replica, replica
from ai_foundations.replay.network.quantization import ceil_div

MAX_TENSOR_PARALLEL = 64

_MOST_PLANS = 4
_HIGH_UTILIZATION = 0.95
_SMALL_PASS, _SMALL_PASS_WITH_IMAGES = 2048, 4096  # a whole image or clip must fit in one pass
_LENGTH_STEP, _SHORTEST_OFFERED = 256, 1024
_FORMAT_OPTIONS = ("precision", "quantization", "cache_dtype")

Options = dict[str, Any]


class Deployment(NamedTuple):
    """`copies` of one replica."""

    replica: Replica
    copies: int

    @property
    def gpus(self) -> int:
        return self.replica.server.workload.gpus * self.copies

    @property
    def sequences(self) -> int:
        return self.replica.sequences * self.copies


def fewest_gpus(server: ServerSettings, sequences: int) -> Deployment | None:
    """The way to hold the sequences on the fewest GPUs. Of equals, the one that splits least."""
    best = None
    for gpus in range(1, MAX_TENSOR_PARALLEL + 1):
        if best and best.gpus <= gpus:
            break
        if server.model.num_heads % gpus or not vllm.splits_evenly(
            split := server.changed(gpus=gpus)
        ):
            continue
        if (one := replica(split)).sequences:
            found = Deployment(one, ceil_div(sequences, one.sequences))
            best = found if not best or found.gpus < best.gpus else best
    return best


def cures(server: ServerSettings) -> Options | None:
    """The options with which vLLM accepts the server. None if there are none."""
    options: Options = {}
    while refusal := next(vllm.refusals(server.changed(**options)), None):
        if not refusal.cure or refusal.cure.keys() & options.keys():  # two rules that conflict
            return None
        options |= refusal.cure
    return options


def _harmless_changes(server: ServerSettings) -> list[Options]:
    """Those that leave the answers to a text alone, the cheapest first."""
    changes: list[Options] = []
    if (utilization := min(_HIGH_UTILIZATION, server.highest_utilization)) > server.utilization:
        changes.append({"utilization": utilization})
    tokens = _SMALL_PASS_WITH_IMAGES if server.reads_images else _SMALL_PASS
    if tokens < server.batched_tokens:
        changes.append({"batched_tokens": tokens})
    if server.reads_images:
        changes.append({"text_only": True})
    return changes


def _smaller_formats(server: ServerSettings) -> Iterator[Options]:
    """The mixes of formats that vLLM accepts, from no change to the coarsest."""
    stored = server.weight_format
    bits = (stored and stored.bits) or 16
    half: Options = {"precision": "bf16"} if server.dtype == "fp32" else {}
    weights: list[Options] = [{}, half] if half else [{}]
    weights += [half | {"quantization": name} for name, n in (("fp8", 8), ("int4", 4)) if n < bits]
    caches: list[Options] = [{}]
    if server.workload.cache_dtype not in ("fp8", "int8", "int4"):
        has_fp8 = not any(vllm.refusals(server.changed(cache_dtype="fp8")))
        caches.append({"cache_dtype": "fp8" if has_fp8 else "int8"})
    for weight, cache in product(weights, caches):
        if not any(vllm.refusals(server.changed(**weight, **cache))):
            yield weight | cache


@dataclass(frozen=True)
class PlanSearch:
    """Looks for ways to hold `sequences` on the GPUs of `server`, which vLLM accepts."""

    server: ServerSettings
    sequences: int

    def _holds(self, options: Options) -> bool:
        return replica(self.server.changed(**options)).sequences >= self.sequences

    def _tuned(self, options: Options) -> Options | None:
        """`options` with the harmless changes that they need. None if all of those are too few."""
        needed = {k: v for change in _harmless_changes(self.server) for k, v in change.items()}
        if not self._holds(options | needed):
            return None
        for name in reversed(list(needed)):
            without = {other: value for other, value in needed.items() if other != name}
            if self._holds(options | without):
                needed = without
        return options | needed

    def _shorter(self, options: Options) -> Options | None:
        """`options` with the longest length that fits, if that is long enough to be of use."""
        asked = self.server.workload.seq_len
        lengths = range(min(_SHORTEST_OFFERED, asked // 2) or 1, asked, _LENGTH_STEP)
        fitting = bisect_left(
            lengths, True, key=lambda n: not self._tuned(options | {"seq_len": n})
        )
        return self._tuned(options | {"seq_len": lengths[fitting - 1]}) if fitting else None

    def plans(self) -> list[Options]:
        """From mild to drastic. A plan that only adds to an earlier one is left out."""
        if unchanged := self._tuned({}):
            return [unchanged]
        found: list[Options] = []
        enough: list[Options] = []
        formats = list(_smaller_formats(self.server))
        for options in formats:
            if any(earlier.items() <= options.items() for earlier in enough):
                continue
            if (plan := self._tuned(options)) is not None:
                found.append(plan)
                enough.append(options)
        rest = (options for options in formats if options not in enough)
        shorter = next(filter(None, map(self._shorter, rest)), None)
        if shorter and shorter.keys().isdisjoint(_FORMAT_OPTIONS):
            # It changes no answer, so it leads, unless it gives up most of the length.
            is_mild = 2 * shorter["seq_len"] >= self.server.workload.seq_len
            found.insert(0 if is_mild else _MOST_PLANS - 1, shorter)
        elif shorter and not found:
            found.append(shorter)
        return found[:_MOST_PLANS]


def plans(server: ServerSettings, sequences: int, most_gpus: int) -> list[Options]:
    """Changes that hold the sequences on the GPUs of `server`, or else on the fewest more.

    Each has the cures for what vLLM refuses. `most_gpus` is as far as it looks.
    """
    if (cured := cures(server)) is None:
        return []
    for gpus in range(server.workload.gpus, most_gpus + 1):
        if server.model.num_heads % gpus:
            continue
        more = {"gpus": gpus} if gpus > server.workload.gpus else {}
        split = server.changed(**cured, **more)
        if not vllm.splits_evenly(split):
            continue
        if replica(split).sequences >= sequences:
            return [cured | more]
        if found := PlanSearch(split, sequences).plans():
            return [cured | options | more for options in found]
    return []
