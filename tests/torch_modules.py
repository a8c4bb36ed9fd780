"""Small PyTorch modules that the builder's tests share."""

import torch
from torch import nn


class Function(nn.Module):
    """Wraps a function of one tensor as a module. If `output` is set, the result is returned under that name."""

    def __init__(self, function, output=None):
        super().__init__()
        self.function, self.output = function, output

    def forward(self, x):
        result = self.function(x)
        return {self.output: result} if self.output else result


class Difference(nn.Module):
    def forward(self, a, b, unused=None):
        return a - 2 * b, a * b


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, ids, mask):
        hidden = self.layer(self.embed(ids), src_key_padding_mask=mask == 0)
        pooled = (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return {"pooled": pooled, "length": mask.sum(1)}


class Packed(nn.Module):
    """An LSTM over sequences with the given lengths. `pool` receives its padded output for every time step."""

    def __init__(self, pool):
        super().__init__()
        self.lstm, self.pool = nn.LSTM(2, 3, batch_first=True), pool

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.pool(nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0])


def exporting():
    """Return whether an ONNX export is running, so that a test module can export incorrectly on purpose."""
    return torch.onnx.is_in_onnx_export()
