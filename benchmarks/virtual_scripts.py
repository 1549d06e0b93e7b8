"""The virtual GPU on scripts that are no language models, beside real runs of the same code.

The real run is on the CPU, where PyTorch's MemTracker counts the live tensors. So the scripts
leave out what CUDA keeps in another form: dropout, autocast and recurrent layers.
"""

import statistics
from unittest.mock import MagicMock

import torch
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.nn import functional
from torch.utils.checkpoint import checkpoint_sequential
from torch.utils.data import DataLoader, Dataset

from ai_foundations.measure import virtual_gpu


class Images(Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return torch.randn(3, 48, 48), index % 10


class Residual(nn.Sequential):
    def forward(self, x):
        return functional.relu(x + super().forward(x))


def convolution(inputs, outputs, stride=1):
    conv = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def train(model, loss_of, device, optimizer=torch.optim.AdamW, **options):
    model.to(device)
    optimizer = optimizer(model.parameters(), lr=1e-3, foreach=True, **options)
    for images, labels in DataLoader(Images(), batch_size=32, shuffle=True):
        images, labels = images.to(device), labels.to(device)
        optimizer.zero_grad()
        loss_of(images, labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()


def resnet(device):
    model = nn.Sequential(
        *(convolution(3, 32), nn.MaxPool2d(2), Residual(convolution(32, 32), convolution(32, 32))),
        *(convolution(32, 64, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )
    loss = nn.CrossEntropyLoss(label_smoothing=0.1)
    train(model, lambda x, y: loss(model(x), y), device, torch.optim.SGD, momentum=0.9)


def unet(device):
    down, middle = convolution(3, 16), convolution(16, 32, 2)
    up = nn.Sequential(nn.Conv2d(48, 16, 1), nn.GroupNorm(4, 16), nn.SiLU(), nn.Conv2d(16, 3, 1))

    def loss(x, _):
        skip = down(x + torch.randn_like(x))
        wide = functional.interpolate(middle(skip), scale_factor=2, mode="bilinear")
        return functional.mse_loss(up(torch.cat([wide, skip], 1)), x)

    train(nn.ModuleList([down, middle, up]), loss, device)


def vision_transformer(device):
    layer = nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True, norm_first=True)
    patches, head = nn.Conv2d(3, 128, 6, 6), nn.Linear(128, 10)
    encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)

    def loss(x, y):
        return functional.cross_entropy(head(encoder(patches(x).flatten(2).mT).mean(1)), y)

    train(nn.ModuleList([patches, encoder, head]), loss, device)


def variational_autoencoder(device):
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(6912, 256), nn.Tanh(), nn.Linear(256, 64))
    decoder = nn.Sequential(nn.Linear(32, 256), nn.ELU(), nn.Linear(256, 6912))

    def loss(x, _):
        mean, spread = encoder(x).chunk(2, 1)
        made = decoder(mean + spread.exp() * torch.randn_like(mean))
        return functional.binary_cross_entropy_with_logits(made, x.flatten(1).sigmoid())

    train(nn.ModuleList([encoder, decoder]), loss, device, torch.optim.RMSprop)


def gradient_penalty(device):
    critic = nn.Sequential(nn.Conv2d(3, 32, 4, 2), nn.LeakyReLU(0.2), nn.Conv2d(32, 1, 4, 2))

    def loss(x, _):
        scores = critic(x.requires_grad_())
        (slope,) = torch.autograd.grad(scores.sum(), x, create_graph=True)
        return scores.mean() + (slope.flatten(1).norm(dim=1) - 1).square().mean()

    train(critic, loss, device, torch.optim.Adam)


def graph_network(device):
    layers = nn.ModuleList([nn.Embedding(5000, 64), nn.Linear(64, 64), nn.Linear(64, 64)])
    source, target = torch.randint(5000, (2, 40_000), device=device)

    def loss(*_):
        nodes = layers[0](torch.arange(5000, device=device))
        for layer in layers[1:]:
            nodes = nodes.index_add(0, target, layer(nodes[source]).relu())
        return functional.normalize(nodes).square().mean()

    train(layers, loss, device, torch.optim.Adagrad)


def checkpointed_convolutions(device):
    blocks = [nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.GELU()) for _ in range(6)]
    model = nn.Sequential(nn.Conv2d(3, 16, 1), *blocks)
    train(model, lambda x, _: checkpoint_sequential(model, 3, x, False).mean(), device)


SCRIPTS = (
    *(resnet, unet, vision_transformer, variational_autoencoder),
    *(gradient_penalty, graph_network, checkpointed_convolutions),
)


def error_of(script):
    tracker = MemTracker()
    tracker._mod_tracker = MagicMock(is_bw=False)  # its hooks allow only one pass through a model
    with tracker:
        script("cpu")
    real = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]
    with virtual_gpu("A100") as gpu:
        script("cuda")
    tensors = max(gpu.tensor_timeline)  # the CPU has none of CUDA's workspaces
    print(f"{tensors / real - 1:+.2%} of {real / 2**20:.1f} MB: {script.__name__}")
    return abs(tensors / real - 1)


if __name__ == "__main__":
    errors = [error_of(script) for script in SCRIPTS]
    print(f"{len(errors)} scripts, median {statistics.median(errors):.2%}, worst {max(errors):.2%}")
