"""Correct PyTorch models to inject faults into.

Each model is a `forward` function, and its decorator declares its inputs and its layers.
"""

import itertools

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from mutation_score import draws
from mutation_score.draws import amounts, integers, mask, normal, pictures, tokens, uniform
from mutation_score.subject import FEW_ROWS, ONE_ROW, THREE_CALLS, TWO_LENGTHS, Subject

SUBJECTS = []


def model(inputs, sizes=FEW_ROWS, shown=None, noise=0.0, **layers):
    def register(forward):
        def make():
            module = type(forward.__name__, (nn.Module,), {"forward": forward})()
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                for name, layer in layers.items():
                    setattr(module, name, layer())
            return module.eval()

        SUBJECTS.append(Subject("torch", forward.__name__, make, inputs, sizes, shown, noise))
        return forward

    return register


def linear(inputs, outputs):
    """Return a linear layer whose weights preserve the magnitude of its input.

    With PyTorch's default initialization, the output of a deep stack barely depends on its input.
    """
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=1.2 / inputs**0.5)
    return layer


def mlp(*widths, activation=nn.ReLU):
    def make():
        layers = [part for pair in itertools.pairwise(widths) for part in (linear(*pair), activation())]
        return nn.Sequential(*layers[:-1])

    return make


def table(rows, width):
    return lambda: nn.Embedding(rows, width)


def trained_norm(norm):
    norm.running_mean.normal_(0, 0.2)
    norm.running_var.uniform_(0.2, 1.5)
    return norm


@model({"x": normal(8)}, ONE_ROW, net=mlp(8, 16, 1))
def regressor(self, x):
    return self.net(x)


@model({"x": normal(6)}, shown={"x": uniform(6)}, net=mlp(6, 12, 12, 4, activation=nn.GELU))
def classifier(self, x):
    logits = self.net(x)
    return {"probabilities": logits.softmax(-1), "label": logits.argmax(-1)}


@model({"x": normal(8)}, net=mlp(*[8] * 33, activation=nn.Tanh))
def deep_tanh(self, x):
    return self.net(x)


@model({"x": normal(6)}, ONE_ROW, blocks=lambda: nn.ModuleList(linear(6, 6) for _ in range(30)))
def deep_residual(self, x):
    for block in self.blocks:
        x = x + 0.3 * block(functional.layer_norm(x, (6,))).relu()
    return x


@model({"x": draws.ledger}, net=mlp(5, 8, 2))
def badly_scaled_inputs(self, x):
    return self.net((x - torch.tensor(draws.LEDGER_MEANS)) / torch.tensor(draws.LEDGER_SCALES))


@model({"x": normal(4)}, net=mlp(4, 8, 3))
def badly_scaled_columns(self, x):
    y = self.net(x)
    return torch.stack([1e6 + 1e5 * y[:, 0], 1e-3 * y[:, 1].sigmoid(), y[:, 2]], 1)


@model({"x": normal(4)}, ONE_ROW, price=mlp(4, 6, 1), risk=mlp(4, 6, 1, activation=nn.SiLU))
def badly_scaled_outputs(self, x):
    return {"price": 3e5 * (0.3 * self.price(x)).exp(), "risk": 1e-4 * self.risk(x).sigmoid()}


@model({"x": normal(6)}, noise=1e-5, net=mlp(6, 6))
def cancelling_column(self, x):
    y = self.net(x)
    centered = y - y.mean(1, keepdim=True)
    return torch.cat([centered[:, :3], centered.sum(1, keepdim=True)], 1)


@model({"x": normal(5)}, net=mlp(5, 8, 10))
def peaked_softmax(self, x):
    return (12 * self.net(x) - 3 * torch.arange(10)).softmax(-1)


@model({"x": normal(5)}, ONE_ROW, net=mlp(5, 8, 6, activation=nn.ELU))
def log_probabilities(self, x):
    log = (self.net(x) / 0.7).log_softmax(-1)
    return log, -(log.exp() * log).sum(-1)


@model({"x": normal(6)}, net=mlp(6, 8))
def tied_top_with_scores(self, x):
    scores, ids = (self.net(x) - 0.5).relu().topk(4)
    return {"scores": scores, "ids": ids}


@model({"x": normal(6)}, net=mlp(6, 8))
def tied_top_alone(self, x):
    return self.net(x).relu().topk(5).indices


@model({"x": normal(4)}, ONE_ROW, net=mlp(4, 6))
def tied_sort(self, x):
    return self.net(x).relu().argsort(-1, descending=True)


@model({"x": normal(4)}, net=mlp(4, 8, 4))
def tied_argmax(self, x):
    return self.net(x).clamp(0, 1).argmax(-1)


@model({"x": normal(7)}, net=mlp(7, 8, 3))
def thresholds(self, x):
    flags = self.net(x).sigmoid() > 0.6
    return {"flags": flags, "count": flags.sum(-1)}


@model({"x": normal(5)}, net=mlp(5, 8, 1))
def star_rating(self, x):
    return (3 + 1.5 * self.net(x)).round().clamp(1, 5).long()


@model({"seconds": integers(1, low=1_600_000_000, high=1_800_000_000)})
def clock(self, seconds):
    hour = seconds % 86400 // 3600
    weekday = (seconds // 86400 + 3) % 7
    return {"hour": hour, "weekday": weekday, "shift": torch.where(weekday > 4, 3, hour // 8)}


@model({"clicks": draws.counts(6)}, net=mlp(6, 8, 2))
def click_counts(self, clicks):
    return self.net((clicks.float() + 1).log()), (clicks > 0).sum(1)


@model(
    {"image": pictures(3, 8)},
    ONE_ROW,
    shown={"image": uniform(3, 8, 8)},
    conv=lambda: nn.Conv2d(3, 4, 3, padding=1),
    norm=lambda: trained_norm(nn.BatchNorm2d(4)),
    head=mlp(64, 5),
)
def cnn(self, image):
    features = functional.max_pool2d(self.norm(self.conv((image - 0.45) / 0.22)).relu(), 2)
    return self.head(features.flatten(1)).softmax(1)


@model(
    {"image": pictures(3, 8, channels_last=True, dtype=np.uint8)},
    conv=lambda: nn.Conv2d(3, 6, 3, stride=2),
    gate=mlp(6, 3, 6),
)
def squeeze_excite(self, image):
    features = functional.hardswish(self.conv(image.permute(0, 3, 1, 2).float() / 64 - 1))
    return features.amax((2, 3)) * self.gate(features.mean((2, 3))).sigmoid()


@model(
    {"image": pictures(1, 8)},
    down=lambda: nn.Conv2d(1, 3, 2, stride=2),
    up=lambda: nn.ConvTranspose2d(3, 1, 2, stride=2),
)
def segmenter(self, image):
    logits = self.up(functional.leaky_relu(self.down(image), 0.1)) + 4 * image - 1.5
    return {"logits": logits, "area": (logits > 0).sum((1, 2, 3))}


@model({"wave": normal(2, None)}, TWO_LENGTHS, conv=lambda: nn.Conv1d(2, 4, 3, padding=2, dilation=2))
def audio_pooling(self, wave):
    features = self.conv(wave).tanh()
    return features.mean(2), features.amax(2)


@model({"ids": tokens(50), "mask": mask()}, TWO_LENGTHS, embed=table(50, 6))
def mean_pooling(self, ids, mask):
    weights = mask.unsqueeze(-1).float()
    return functional.normalize((self.embed(ids) * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


@model(
    {"ids": tokens(40), "mask": mask()},
    THREE_CALLS,
    shown={"ids": integers(None, low=1, high=40), "mask": draws.no_padding()},
    embed=table(40, 8),
    project=mlp(8, 24),
)
def masked_attention(self, ids, mask):
    query, key, value = self.project(self.embed(ids)).chunk(3, -1)
    scores = (query @ key.transpose(1, 2) / 8**0.5).masked_fill(mask[:, None] == 0, -1e9)
    return (scores.softmax(-1) @ value)[:, 0]


@model({"x": normal(None, 4)}, TWO_LENGTHS, project=mlp(4, 12))
def causal_attention(self, x):
    query, key, value = self.project(x).chunk(3, -1)
    steps = torch.arange(x.shape[1])
    scores = (query @ key.transpose(1, 2) * 0.5).masked_fill(steps[None] > steps[:, None], -torch.inf)
    return scores.softmax(-1) @ value


@model(
    {"ids": tokens(30)},
    THREE_CALLS,
    embed=table(30, 8),
    encoder=lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    head=mlp(8, 3),
)
def transformer(self, ids):
    return self.head(self.encoder(self.embed(ids), src_key_padding_mask=ids == 0)[:, 0])


@model({"ids": tokens(60)}, TWO_LENGTHS, embed=table(60, 5))
def tagger(self, ids):
    return torch.where(ids == 0, -1, self.embed(ids).argmax(-1))


@model({"x": normal(None, 3), "lengths": draws.lengths}, THREE_CALLS, score=mlp(3, 1))
def attention_pooling(self, x, lengths):
    real = torch.arange(x.shape[1])[None] < lengths[:, None]
    weights = torch.where(real, self.score(x)[..., 0], -1e4).softmax(1)
    return (weights[..., None] * x).sum(1), torch.where(real[..., None], x, -1e4).amax(1)


@model({"x": normal(None, 3)}, TWO_LENGTHS, rnn=lambda: nn.LSTM(3, 5, batch_first=True), head=mlp(5, 2))
def lstm(self, x):
    return self.head(self.rnn(x)[0][:, -1])


@model(
    {"ids": tokens(30), "mask": mask(np.float32)},
    TWO_LENGTHS,
    embed=table(30, 4),
    rnn=lambda: nn.GRU(4, 3, batch_first=True, bidirectional=True),
)
def bidirectional_gru(self, ids, mask):
    return (self.rnn(self.embed(ids))[0] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


@model({"user": integers(high=40), "item": integers(high=40)}, users=table(40, 4), items=table(40, 4))
def recommender(self, user, item):
    return 3 + (self.users(user) * self.items(item)).sum(-1).tanh() * 2


@model({"query": normal(6), "document": normal(6)}, left=mlp(6, 4), right=mlp(6, 4))
def two_towers(self, query, document):
    left, right = self.left(query), self.right(document)
    return {"cosine": functional.cosine_similarity(left, right), "distance": (left - right).norm(dim=1)}


@model({"dense": normal(3), "category": integers(3, high=12)}, embed=table(12, 2), net=mlp(9, 8, 1))
def wide_and_deep(self, dense, category):
    return self.net(torch.cat([dense, self.embed(category).flatten(1)], 1)).sigmoid()


@model({"income": amounts(1, median=5e4, spread=0.8)})
def tax_brackets(self, income):
    upper = torch.where(income < 160e3, 9e3 + 0.35 * (income - 60e3), 44e3 + 0.45 * (income - 160e3))
    tax = torch.where(income < 15e3, 0.0, torch.where(income < 60e3, 0.2 * (income - 15e3), upper))
    return {"tax": tax, "rate": tax / income}


@model({"x": normal(5)}, gate=mlp(5, 2), first=mlp(5, 3), second=mlp(5, 3), third=mlp(5, 3))
def routed_experts(self, x):
    gate = self.gate(x)
    rest = torch.where(gate[:, 1:] > 0, self.second(x), self.third(x))
    return torch.where(gate[:, :1] > 1, self.first(x), rest)


@model({"predicted": normal(4), "actual": normal(4)}, shown={"predicted": uniform(4), "actual": uniform(4)})
def huber_loss(self, predicted, actual):
    error = predicted - actual
    loss = torch.where(error.abs() < 1.5, 0.5 * error**2, 1.5 * (error.abs() - 0.75))
    return torch.where(error < 0, 2 * loss, loss).mean(1)


@model({"x": draws.with_gaps(normal(5))}, net=mlp(5, 6, 2))
def imputer(self, x):
    return self.net(torch.where(x.isnan(), 0.25, x))


@model({"prices": draws.series}, TWO_LENGTHS)
def returns(self, prices):
    change = prices[:, 1:] / prices[:, :-1] - 1
    return {"total": change.cumsum(1), "risk": (change.square().sum(1) / prices.shape[1]).sqrt()}


@model({"offsets": normal(3, 4, scale=0.5), "anchors": uniform(3, 4, low=20, high=200)}, ONE_ROW)
def box_decoder(self, offsets, anchors):
    centre = anchors[..., :2] + 0.1 * offsets[..., :2] * anchors[..., 2:]
    half = anchors[..., 2:] * (0.2 * offsets[..., 2:]).exp() / 2
    return torch.cat([centre - half, centre + half], -1).clamp(0, 224)


@model({"x": normal(4, dtype=np.float64)}, net=lambda: mlp(4, 6, 4, activation=nn.Softplus)().double())
def double_precision(self, x):
    error = (self.net(x) - x).square().mean(1)
    return {"error": error, "anomaly": error > 3}
