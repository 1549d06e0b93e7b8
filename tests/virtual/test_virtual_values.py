"""`virtual_gpu(values=True)`: the results of plain PyTorch, and the memory of CUDA."""

import copy

import pytest

from ai_foundations.measure import virtual_gpu

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.needs("torch")
both_modes = pytest.mark.parametrize("values", [True, False])
CUBLAS = 8_519_680  # its workspace, on a T4 and an L4
MB = 2**20


def layers(dropout=0.0):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout, batch_first=True)
    return nn.Sequential(layer, nn.RMSNorm(32), nn.Linear(32, 8))


def train(model, x, steps=2):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(steps):
        model(x).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return [weight.detach().cpu() for weight in model.parameters()]


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.cell = kind(32, 16, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.cell(x)[0]


@pytest.mark.parametrize(
    "build",
    [
        layers,
        lambda: Recurrent(nn.LSTM),
        lambda: Recurrent(nn.GRU),
        lambda: nn.Sequential(nn.Conv1d(6, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True)),
    ],
)
def test_training_gives_the_weights_that_the_cpu_gives(build):
    model, x = build(), torch.randn(2, 6, 32)
    expected = train(copy.deepcopy(model), x)
    with virtual_gpu("T4", values=True) as gpu:
        found = train(model.cuda(), x.cuda())
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    assert (gpu.steps, gpu.cpu_flops) == (2, 0)


def test_the_same_code_gives_the_same_timeline_with_and_without_values():
    def timeline(values):
        with virtual_gpu("L4", values) as gpu, torch.autocast("cuda", torch.bfloat16):
            train(layers(0.1).cuda(), torch.randn(64, 64, 32, device="cuda"))
        return gpu.timeline

    assert timeline(True) == timeline(True) == timeline(False)


@both_modes
def test_figures_count_from_a_reset_which_the_code_cannot_make(values):
    with virtual_gpu("T4", values) as gpu:
        torch.empty(8 * MB, device="cuda")
        a = torch.ones(512, 512, device="cuda")
        gpu.reset()
        (a @ a).cpu() @ torch.ones(512, 2)
        torch.cuda.reset_peak_memory_stats()
        assert torch.cuda.max_memory_allocated() == MB + CUBLAS
    assert gpu.tensor_timeline == (MB, 2 * MB, MB)
    assert (gpu.peak_bytes, gpu.offloaded_bytes) == (2 * MB + CUBLAS, MB)
    assert (gpu.flops, gpu.cpu_flops) == (2 * 512**3, 2 * 512 * 512 * 2)
    assert [holder.code for holder in gpu.holders if holder.tensors] == [
        'a = torch.ones(512, 512, device="cuda")',
        "(a @ a).cpu() @ torch.ones(512, 2)",
    ]
    assert {holder.file for holder in gpu.holders} == {__file__}


def test_flops_are_those_of_pytorchs_counter():
    from torch.utils.flop_counter import FlopCounterMode

    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ConvTranspose2d(4, 2, 2), nn.Linear(7, 5))
    x = torch.randn(2, 3, 8, 8)
    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    with virtual_gpu("T4", values=True) as gpu:
        model.cuda()(x.cuda()).sum().backward()
    assert gpu.flops == counter.get_total_flops()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_dropout_and_keeps_less(reentrant):
    from torch.utils.checkpoint import checkpoint

    def run(call):
        with virtual_gpu("L4", values=True) as gpu:
            model = layers(0.3).cuda()
            x = torch.randn(8, 16, 32, device="cuda", requires_grad=True)
            with torch.autocast("cuda", torch.bfloat16):
                loss = call(model, x).float().sum()
            held = gpu.tensor_timeline[-1]
            loss.backward()
            return x.grad.cpu(), held, gpu.flops

    plain = run(lambda model, x: model(x))
    again = run(lambda model, x: checkpoint(model, x, use_reentrant=reentrant))
    torch.testing.assert_close(again[0], plain[0])
    assert again[1] < plain[1] / 2 and again[2] > plain[2]


@both_modes
def test_hooks_and_custom_functions_see_the_gpu(values):
    seen = []

    class Unpack(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, packed):
            ctx.save_for_backward(packed)
            return x * (packed >> 4).float() * (packed & 15).to(torch.int8)

        @staticmethod
        def backward(ctx, grad):
            seen.append((grad.device.type, torch.zeros(1, device=grad.device).is_cuda))
            return grad * (ctx.saved_tensors[0] >> 4), None

    def step_in_backward(weight):
        seen.append((weight.grad.device.type, weight.is_cuda))
        weight.grad = None

    with virtual_gpu("T4", values) as gpu:
        x = torch.ones(MB // 4, device="cuda", requires_grad=True)
        x.register_post_accumulate_grad_hook(step_in_backward)
        packed = torch.full((MB // 4,), 0x21, dtype=torch.uint8, device="cuda")
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            loss = Unpack.apply(x, packed).exp().sum()
        assert gpu.offloaded_bytes == MB + MB // 4
        assert gpu.allocated_bytes == MB + MB // 4 + 512
        loss.backward()
        assert gpu.allocated_bytes == MB + MB // 4 + 512
    assert seen == [("cuda", True)] * 2


def test_a_gradient_follows_a_copy_back_to_its_device():
    with virtual_gpu("T4", values=True):
        x = torch.ones(3, requires_grad=True)
        y = torch.ones(3, device="cuda", requires_grad=True)
        (x.cuda() * 2 * y).cpu().sum().backward()
        assert (x.grad.device.type, y.grad.device.type) == ("cpu", "cuda")
        assert x.grad.tolist() == y.grad.tolist() == [2, 2, 2]


@both_modes
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_kv_cache_grows_by_a_token_and_a_window_that_is_a_view_keeps_it_all(values, context):
    with virtual_gpu("L4", values) as gpu, context():
        cache = torch.randn(1, 4, 1024, 64, device="cuda")
        new = torch.randn(1, 4, 1, 64, device="cuda")
        cache = torch.cat([cache, new], dim=2)[:, :, -8:]
        F.linear(F.scaled_dot_product_attention(new, cache, cache), new[0, 0])
        assert gpu.allocated_bytes == 1026 * 1024 + CUBLAS
    assert gpu.flops == 2 * 2 * 4 * 8 * 64 + 2 * 4 * 64


def test_the_gpu_has_random_numbers_of_its_own():
    with virtual_gpu("T4", values=True):
        torch.manual_seed(1)
        state = torch.get_rng_state()
        first = torch.rand(4, device="cuda").tolist()
        assert torch.equal(torch.get_rng_state(), state)
        assert torch.rand(4, device="cuda").tolist() != first
        torch.cuda.manual_seed(1)
        assert torch.rand(4, device="cuda").tolist() == first
        generator = torch.Generator("cuda").manual_seed(1)
        assert torch.rand(4, device=generator.device, generator=generator).tolist() == first


@both_modes
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("name", ["mm", "bmm", "addmm", "baddbmm"])
def test_a_product_in_16_bits_may_give_fp32(name, in_place, values):
    shape, adds = (2, 16, 16) if "b" in name else (16, 16), "add" in name
    with virtual_gpu("L4", values=values):
        x = torch.full(shape, 17, dtype=torch.bfloat16, device="cuda")
        total, before = torch.ones(shape, device="cuda"), torch.cuda.memory_allocated()
        options = {"out_dtype": torch.float32} | ({"out": total} if in_place else {})
        result = getattr(torch, name)(*[total] * adds, x, x, **options)
        assert (result is total) == in_place
        assert result.unique().tolist() == [16 * 17 * 17 + adds]  # too many digits for bfloat16
        made = 0 if in_place else total.nbytes
        assert torch.cuda.memory_allocated() - before == made + CUBLAS
