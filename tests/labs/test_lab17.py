"""Lab 17: what its lesson claims, and the other right answers for test_torch_exercises.py."""

import ast
import json
import re
import subprocess
import sys

import pytest

from ai_foundations.course import find_lab, reference_answers
from ai_foundations.course.export import lab_notebook
from ai_foundations.feedback.own_script import script_of
from tests.labs.solved import solved_names
from tests.labs.test_torch_exercises import verdict_on

pytestmark = pytest.mark.needs("torch")

ROUTES = {
    "take_shard": [
        """
def take_shard(whole):
    length = -(-whole.numel() // dist.get_world_size())
    shard = whole.new_zeros(length)
    own = whole.reshape(-1)[dist.get_rank() * length :][:length]
    shard[: len(own)] = own
    return shard
""",
        """
def take_shard(whole):
    rank = torch.tensor([dist.get_rank()], device=whole.device)
    return padded(whole).view(dist.get_world_size(), -1).index_select(0, rank)[0]
""",
    ],
    "update_weights": [
        """
def update_weights(weights, masters, gradients, optimizer):
    for i in range(len(masters)):
        masters[i].grad = gradients[i].to(torch.float32)
        optimizer.step()
        masters[i].grad = None
        parts = [torch.empty_like(gradients[i]) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, masters[i].bfloat16())
        weights[i].data = torch.cat(parts)[: weights[i].numel()].reshape(weights[i].shape)
""",
        """
def update_weights(weights, masters, gradients, optimizer):
    for master, gradient in zip(masters, gradients):
        master.grad = gradient.float()
    optimizer.step()
    optimizer.zero_grad()
    own = torch.cat(masters).bfloat16()
    table = own.repeat(dist.get_world_size(), 1)
    for owner, row in enumerate(table):
        dist.broadcast(row, owner)
    for weight, columns in zip(weights, table.split([len(m) for m in masters], dim=1)):
        weight.detach().view(-1)[:] = columns.flatten()[: weight.numel()]
""",
    ],
    "sharded_backward": [
        """
def sharded_backward(loss, weights):
    gpus = dist.get_world_size()
    shards, handles = [None] * len(weights), []
    for i, weight in enumerate(weights):
        def hook(weight, i=i):
            parts = list(padded(weight.grad / gpus).chunk(gpus))
            weight.grad = None
            shards[i] = torch.empty_like(parts[0])
            dist.reduce_scatter(shards[i], parts)
        handles.append(weight.register_post_accumulate_grad_hook(hook))
    loss.backward()
    [handle.remove() for handle in handles]
    return shards
""",
        """
def sharded_backward(loss, weights):
    gpus, found = dist.get_world_size(), {}
    def to_owners(weight):
        table, weight.grad = padded(weight.grad).view(gpus, -1), None
        for owner in range(gpus):
            dist.reduce(table[owner], owner)
        found[id(weight)] = table[dist.get_rank()].clone()
    handles = [weight.register_post_accumulate_grad_hook(to_owners) for weight in weights]
    (loss / gpus).backward()
    for handle in handles:
        handle.remove()
    return [found[id(weight)] for weight in weights]
""",
    ],
    "clip_shards": [
        """
def clip_shards(gradients, sizes, max_norm):
    total = 0.0
    for shard, size in zip(gradients, sizes):
        places = torch.arange(len(shard), device=shard.device) + dist.get_rank() * len(shard)
        shard[places >= size] = 0
        square = (shard**2).sum()
        dist.all_reduce(square)
        total += square.item()
    if total**0.5 > max_norm:
        for shard in gradients:
            shard *= max_norm / (total**0.5 + 1e-6)
    return total**0.5
""",
        """
def clip_shards(gradients, sizes, max_norm):
    rank = dist.get_rank()
    real = [g[: min(len(g), max(0, n - rank * len(g)))] for g, n in zip(gradients, sizes)]
    norms = torch.empty(dist.get_world_size(), device=gradients[0].device)
    all_gather_single(norms, torch.cat(real).norm().reshape(1))
    for part in real:
        part /= max(1, norms.norm() / max_norm)
    return norms.norm()
""",
    ],
    "Gather": [
        """
class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx, shard):
        parts = [torch.empty_like(shard) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, shard)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx, gradient):
        parts = list(gradient.chunk(dist.get_world_size()))
        own = torch.empty_like(parts[0])
        dist.reduce_scatter(own, parts, op=dist.ReduceOp.AVG)
        return own
""",
        """
class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx, shard):
        whole = shard.repeat(dist.get_world_size())
        all_gather_single(whole, shard, async_op=True).wait()
        return whole

    @staticmethod
    def backward(ctx, gradient):
        arrived = torch.empty_like(gradient)
        dist.all_to_all_single(arrived, gradient)
        return arrived.view(dist.get_world_size(), -1).mean(0)
""",
    ],
    "sharded_forward": [
        """
def sharded_forward(layers, shards, x, gather):
    for i, layer in enumerate(layers):
        x = checkpoint(lambda s, x, f=layer: f(gather(s), x), shards[i], x, use_reentrant=True)
    return x
""",
        """
def sharded_forward(layers, shards, x, gather):
    def unpack(saved):
        if torch.is_tensor(saved):
            return saved
        shard, place = saved
        return gather(shard).detach().as_strided(*place)

    for layer, shard in zip(layers, shards):
        whole = gather(shard)

        def pack(tensor, shard=shard):
            if tensor._base is not (whole if whole._base is None else whole._base):
                return tensor.detach()
            return shard, (tensor.shape, tensor.stride(), tensor.storage_offset())

        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            x = layer(whole, x)
    whole = None
    return x
""",
    ],
    "shard_model": [
        """
def shard_model(model, policy):
    for layer in model.layers:
        for part in (layer.attention, layer.mlp, layer):
            fully_shard(part, mp_policy=policy)
    return fully_shard(model, mp_policy=policy)
""",
        """
def shard_model(model, policy):
    for unit in [*reversed(model.layers), model.positions, model.norm, model]:
        fully_shard(unit, mp_policy=policy, reshard_after_forward=True)
""",
    ],
}

# Right results from ranks that keep, send or work on everything.
UNSHARED = {
    "take_shard": """
def take_shard(whole):
    return padded(whole).view(dist.get_world_size(), -1)[dist.get_rank()].contiguous()
""",
    "update_weights": """
def update_weights(weights, masters, gradients, optimizer):
    def whole(shard):
        parts = [torch.empty_like(shard) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, shard)
        return torch.cat(parts)

    for weight, master, gradient in zip(weights, masters, gradients):
        new = whole(master) - optimizer.param_groups[0]["lr"] * whole(gradient).float()
        master.copy_(new.chunk(dist.get_world_size())[dist.get_rank()])
        weight.data.copy_(new[: weight.numel()].view_as(weight))
""",
    "sharded_backward": """
def sharded_backward(loss, weights):
    gradients = [padded(each) for each in torch.autograd.grad(loss, weights)]
    for whole in gradients:
        dist.all_reduce(whole, dist.ReduceOp.AVG)
    return [whole.chunk(dist.get_world_size())[dist.get_rank()].clone() for whole in gradients]
""",
    "sharded_forward": """
def sharded_forward(layers, shards, x, gather):
    wholes = [gather(shard) for shard in shards]
    for layer, whole in zip(layers, wholes):
        x = checkpoint(layer, whole, x, use_reentrant=False)
    return x
""",
}


@pytest.fixture(scope="module")
def lesson():
    return solved_names(17)


def lesson_text():
    return "\n".join(cell.source for cell in lab_notebook(find_lab(17)).cells)


@pytest.mark.slow
def test_an_update_that_leaves_the_optimizer_out_does_not_pass():
    exercise = find_lab(17).exercises["update_weights"]
    by_hand = "for master in masters: master -= optimizer.param_groups[0]['lr'] * master.grad"
    verdict, _ = verdict_on(
        exercise, exercise.reference.solved.replace("optimizer.step()", by_hand)
    )
    assert not verdict.passed and "only for plain SGD" in verdict.explanation


@pytest.mark.full
@pytest.mark.parametrize("name", UNSHARED)
def test_doing_everything_on_every_rank_has_the_result_and_does_not_pass(name):
    verdict, _ = verdict_on(find_lab(17).exercises[name], UNSHARED[name])
    assert not verdict.passed and verdict.explanation.startswith("The result")
    assert "The result is wrong" not in verdict.explanation


@pytest.mark.full
@pytest.mark.parametrize("loop", ["stage_one", "stage_two", "stage_three", "with_fsdp"])
def test_each_loop_trains_as_one_gpu_does(lesson, loop, monkeypatch):
    """With SGD, since Adam would hide a gradient that is too large."""
    import torch

    from ai_foundations.measure.transformer import Config, Transformer, random_batch, token_loss

    def start(device):
        torch.manual_seed(0)
        config = Config(31, 10, 22, 2, 1, 1, 8, 7)  # few of its sizes divide by 3
        return Transformer(config), 3 * [random_batch(config, 3, 7, device)]

    def sgd(weights):
        return torch.optim.SGD(weights, lr=0.3)

    model, batches = start("cpu")
    optimizer, expected, norms = sgd(model.parameters()), [], []
    for tokens, targets in batches:
        loss = token_loss(model(tokens), targets)
        loss.backward()
        if loop in ("stage_three", "with_fsdp"):
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0))
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())

    def work(rank):
        model, batches = start("cuda")
        own = [(tokens[rank, None], targets[rank, None]) for tokens, targets in batches]
        losses = []
        train(model, own, lambda loss: losses.append(loss.item()))
        return losses

    train = getattr(lesson, loop)
    monkeypatch.setitem(train.__globals__, "adam", sgd)
    run = lesson.virtual_cluster("T4", gpus=3, values=True).run(work)
    assert expected[-1] < expected[0] - 0.5
    assert not norms or max(norms) > 1.2
    assert torch.tensor(run.results).mean(0).tolist() == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_clipping_gives_what_pytorch_gives_on_one_gpu(lesson):
    import torch

    wholes = [torch.arange(1.0, size + 1) for size in (7, 1, 6)]
    weights = [torch.zeros_like(whole, requires_grad=True) for whole in wholes]
    for weight, whole in zip(weights, wholes, strict=True):
        weight.grad = whole.clone()
    norm = torch.nn.utils.clip_grad_norm_(weights, 2.0).item()

    def work(rank):
        shards = [lesson.take_shard(whole.cuda()) for whole in wholes]
        for shard in shards:
            shard[shard == 0] = 50  # the padding
        found = lesson.clip_shards(shards, [7, 1, 6], 2.0)
        return found.item(), [shard.tolist() for shard in shards]

    norms, shards = zip(*lesson.virtual_cluster("T4", gpus=3).run(work).results, strict=True)
    assert norms == pytest.approx(3 * [norm])
    for at, weight in enumerate(weights):
        joined = [value for rank in shards for value in rank[at]]
        assert joined[: len(weight)] == pytest.approx(weight.grad.tolist(), rel=1e-5)


@pytest.mark.parametrize(
    ("stage", "loop", "trips"), [(1, "stage_one", 3), (2, "stage_two", 2), (3, "stage_three", 3)]
)
@pytest.mark.full
def test_a_stage_at_gemmas_size_holds_what_lab_8s_formula_gives(lesson, stage, loop, trips):
    gemma = lesson.memory.load_model("gemma-3-4b")
    state = reference_answers(find_lab(8).stem).zero_state_bytes(gemma.text_parameters, 16, stage)
    run = lesson.at_gemmas_size(getattr(lesson, loop))
    assert run.results == pytest.approx(16 * [sum(state.values())], rel=0.02)
    assert lesson.by_formula(stage) == pytest.approx(sum(state.values()))
    values = gemma.text_parameters + (gemma.vocab_size * gemma.hidden_size if stage == 3 else 0)
    assert run.gpus[0].sent_bytes / 2 == pytest.approx(trips * 2 * values * 15 / 16, rel=0.01)


@pytest.mark.full
def test_the_fewest_t4s_fit_by_the_verdict(lesson):
    fewest = lesson.fewest_t4s()
    assert 2 * 4 <= fewest <= 3 * 4  # the prediction, of a state that needs 4
    assert set(re.findall(r"(?:--gpus|--nproc-per-node) (\d+)", lesson_text())) == {str(fewest)}
    run = lesson.at_gemmas_size(lesson.with_fsdp, "T4", fewest)
    assert run.verdict.status == "fits"
    assert run.verdict.need_bytes == pytest.approx(
        lesson.fsdp_estimate(fewest).verdict.need_bytes, rel=0.02
    )
    assert max(run.results) < run.verdict.capacity_bytes / 2


@pytest.mark.full
@pytest.mark.parametrize(
    ("card", "gpus", "choice", "verdict"),
    [
        ("T4", "10", [], "fits"),
        ("T4", "9", [], "tight"),
        ("A100", "8", ["1"], "fits"),
        ("A100", "8", ["2"], "fits"),
        ("T4", "8", ["3"], "fits"),
    ],
)
def test_a_dry_run_confirms_the_script(card, gpus, choice, verdict, tmp_path):
    cells = lab_notebook(find_lab(17), solved=True).cells
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    ending = re.search(r"ending = (\[.*?\n    \])", "\n".join(code), re.DOTALL)[1]
    script = tmp_path / "train_sharded.py"
    script.write_text(script_of(code, "\n".join(ast.literal_eval(ending))), encoding="utf-8")
    program = [sys.executable, "-c", "from ai_foundations.cli import main; main()", "dry-run"]
    options = ["--gpu", card, "--gpus", gpus, "--json", str(script), *choice]
    done = subprocess.run([*program, *options], capture_output=True, text=True, check=True)
    report = json.loads(done.stdout)
    assert (report["verdict"], report["steps"]) == (verdict, 3)
