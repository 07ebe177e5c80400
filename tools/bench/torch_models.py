"""The papers' models in PyTorch, under the layer names of the authors' checkpoints."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tools.bench.work import SHOT, WAY

PRETRAINED = {  # The name in transformers, the class that reads only the image tower, and the pixels' mean and spread.
    "dinov2": ("facebook/dinov2-small", "Dinov2Model", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "siglip": ("google/siglip-base-patch16-224", "SiglipVisionModel", (0.5,) * 3, (0.5,) * 3),
}


class Backbone(nn.Module):
    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...], **blocks: nn.Module) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(std)[:, None, None], persistent=False)
        for name, block in blocks.items():
            self.add_module(name, block)

    def forward(self, pixels: Tensor) -> Tensor:
        maps = (pixels.permute(0, 3, 1, 2) - self.mean) / self.std  # Channels-last in memory.
        for block in self.children():
            maps = block(maps)
        return maps.float()


def conv4() -> Backbone:
    blocks = [
        nn.Sequential(nn.Conv2d(inputs, 64, 3, padding=1), nn.BatchNorm2d(64), nn.MaxPool2d(2), nn.ReLU(inplace=True))
        for inputs in (3, 64, 64, 64)
    ]
    return Backbone((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), encoder=nn.Sequential(*blocks))


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int, rate: float, drop_blocks: bool) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = (
            nn.Conv2d(n, width, 3, padding=1, bias=False) for n in (inputs, width, width)
        )
        self.bn1, self.bn2, self.bn3 = (nn.BatchNorm2d(width) for _ in range(3))
        self.downsample = nn.Sequential(nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width))
        self.rate, self.drop_blocks = rate, drop_blocks

    def forward(self, maps: Tensor) -> Tensor:
        inner = F.leaky_relu(self.bn1(self.conv1(maps)), 0.1, inplace=True)
        inner = F.leaky_relu(self.bn2(self.conv2(inner)), 0.1, inplace=True)
        maps = F.leaky_relu(F.max_pool2d(self.bn3(self.conv3(inner)) + self.downsample(maps), 2), 0.1)
        if not (self.training and self.drop_blocks):
            return F.dropout(maps, self.rate, self.training)
        side = maps.shape[-1]
        seeds = torch.rand_like(maps[..., 4:, 4:]) < self.rate * side**2 / (25 * (side - 4) ** 2)
        kept = 1 - F.max_pool2d(F.pad(seeds.to(maps.dtype), (4, 4, 4, 4)), 5, stride=1)
        return maps * (kept / kept.mean())


def resnet12(rate: float = 0.1) -> Backbone:
    widths = (3, 64, 160, 320, 640)
    blocks = {f"layer{n}": nn.Sequential(Residual(widths[n - 1], widths[n], rate, n > 2)) for n in range(1, 5)}
    return Backbone((120.39586422, 115.59361427, 104.54012653), (70.68188272, 68.27635443, 72.54505529), **blocks)


def nearest_mean(support: Tensor, query: Tensor) -> Tensor:
    return -(query[:, None] - support.unflatten(0, (WAY, SHOT)).mean(1)).square().sum(-1)


class Prototypical(nn.Module):
    def __init__(self, encoder: Backbone, pooling: str) -> None:
        super().__init__()
        self.encoder, self.pooling = encoder, pooling

    def forward(self, pixels: Tensor, labels: Tensor) -> Tensor:
        vectors = getattr(self.encoder(pixels), self.pooling)((2, 3))
        return F.cross_entropy(nearest_mean(vectors[: WAY * SHOT], vectors[WAY * SHOT :]) / 32, labels)


class Asl(nn.Module):
    def __init__(self, attributes: Tensor) -> None:
        super().__init__()
        self.register_buffer("attributes", attributes, persistent=False)
        width = attributes.shape[1]
        self.encoder, self.VAG = conv4(), nn.Linear(64, width, bias=False)
        mixer = nn.Sequential(nn.Linear(64 + width, 16, bias=False), nn.ReLU(), nn.Linear(16, 64, bias=False))
        self.CAA = nn.ModuleDict({"fc": mixer})
        self.MSAA = nn.ModuleDict({f"conv{n}": nn.Conv2d(2, 1, 2 * n + 1, padding=n, bias=False) for n in range(1, 5)})

    def attend(self, maps: Tensor, guide: Tensor) -> Tensor:
        gates = sum(self.CAA.fc(torch.cat([pooled, guide], 1)) for pooled in (maps.mean((2, 3)), maps.amax((2, 3))))
        maps = maps * gates.sigmoid()[..., None, None]
        both = torch.cat([maps, guide[..., None, None].expand(-1, -1, *maps.shape[2:])], 1)
        summary = torch.stack([both.mean(1), both.amax(1)], 1)
        return (maps * sum(conv(summary).sigmoid() for conv in self.MSAA.values()).sigmoid()).flatten(1)

    def forward(self, pixels: Tensor, labels: Tensor) -> Tensor:
        support, query = self.encoder(pixels[: WAY * SHOT]), self.encoder(pixels[WAY * SHOT :])
        given, guessed = self.attributes.repeat_interleave(SHOT, 0), self.VAG(query.mean((2, 3)))
        errors = F.mse_loss(self.VAG(support.mean((2, 3))), given) + F.mse_loss(guessed, self.attributes[labels])
        return F.cross_entropy(nearest_mean(self.attend(support, given), self.attend(query, guessed)), labels) + errors


class Combined(nn.Module):
    """Takes any number of episodes at once: [episodes, way, shot + query, dim]."""

    def __init__(self, dim: int) -> None:
        super().__init__()

        def two_layers(inputs: int, hidden: int, outputs: int, rate: float) -> nn.Module:
            return nn.Sequential(nn.Linear(inputs, hidden), nn.Dropout(rate), nn.ReLU(), nn.Linear(hidden, outputs))

        self.visual, self.semantic = two_layers(dim, 32, 32, 0.2), two_layers(300, 32, 32, 0.6)
        self.scale = nn.Sequential(nn.Linear(300, 32), nn.Softmax(-1), nn.Linear(32, dim))
        self.prior = two_layers(300, 300, dim, 0.4)

    def forward(self, items: Tensor, semantics: Tensor) -> Tensor:
        return self.classify(items, *self.class_terms(semantics))

    def class_terms(self, semantics: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.scale(semantics), self.semantic(semantics), self.prior(semantics)

    def classify(self, items: Tensor, scale: Tensor, key: Tensor, prior: Tensor) -> Tensor:
        support, query = items[:, :, :SHOT], items[:, :, SHOT:].flatten(1, 2)
        agreement = (self.visual(support) * key[:, :, None]).sum(-1, keepdim=True) / 32**0.5
        prototypes = 0.85 * scale * (agreement.softmax(2) * support).sum(2) + 0.15 * prior
        distances = query.square() @ scale.square().mT - 2 * query @ (scale * prototypes).mT
        return -(distances + prototypes.square().sum(-1)[:, None]) / 32


class Pretrained(nn.Module):
    """A model of transformers, from pixels to its one vector."""

    def __init__(self, name: str) -> None:
        import transformers

        super().__init__()
        place, kind, *colours = PRETRAINED[name]
        self.model = getattr(transformers, kind).from_pretrained(place)
        self.register_buffer("colours", 255 * torch.tensor(colours), persistent=False)
        if (
            name == "dinov2"
        ):  # Only the class token is read, so the last layer's largest part need not run on the others.
            self.model.encoder.layer[-1].mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(((pixels - self.colours[0]) / self.colours[1]).permute(0, 3, 1, 2)).pooler_output.float()
