"""Correct ONNX models to inject faults into, written in ONNX's text syntax."""

import numpy as np
import onnx

from mutation_score import draws
from mutation_score.draws import amounts, integers, mask, normal, pictures, tokens, uniform
from mutation_score.subject import FEW_ROWS, ONE_ROW, THREE_CALLS, TWO_LENGTHS, Subject, generator

SUBJECTS = []


def model(label, inputs, text, sizes=FEW_ROWS, shown=None, noise=0.0, **weights):
    """Register a model.

    Each weight is an array, a shape to fill with random values, or a Python number or list (stored as float32 or
    int64).
    """

    def make():
        parsed = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {label} {text}')
        rng = generator(label)
        for name, value in weights.items():
            array = rng.normal(0, 0.6, value) if isinstance(value, tuple) else np.array(value)
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
            parsed.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return parsed

    SUBJECTS.append(Subject("onnx", label, make, inputs, sizes, shown, noise))


model(
    "logistic",
    {"x": normal(6)},
    """(float[N, 6] x) => (float[N, 1] p, bool[N, 1] positive) {
        z = Gemm(x, w, b)  p = Sigmoid(z)  positive = Greater(p, cut) }""",
    ONE_ROW,
    w=(6, 1),
    b=(1,),
    cut=0.65,
)
model(
    "mlp",
    {"x": normal(5)},
    """(float[N, 5] x) => (float[N, 5] p) {
        h = Gemm(x, w, b)  a = LeakyRelu<alpha = 0.2>(h)  z = Gemm<transB = 1>(a, v)
        p = Softmax<axis = 1>(z) }""",
    shown={"x": uniform(5)},
    w=(5, 5),
    b=(5,),
    v=(5, 5),
)
model(
    "deep_stack",
    {"h0": normal(4)},
    "(float[N, 4] h0) => (float[N, 4] h36) {"
    + " ".join(
        f"m{i} = MatMul(h{i}, w{i})  a{i} = Softsign(m{i})  h{i + 1} = Add(h{i}, a{i})" for i in range(36)
    )
    + "}",
    **{f"w{i}": (4, 4) for i in range(36)},
)
model(
    "badly_scaled",
    {"x": draws.ledger},
    """(float[N, 5] x) => (float[N, 3] y) {
        c = Sub(x, mean)  s = Div(c, scale)  z = MatMul(s, w)  t = Tanh(z)  y = Mul(t, units) }""",
    mean=draws.LEDGER_MEANS,
    scale=draws.LEDGER_SCALES,
    w=(5, 3),
    units=[1e6, 1e-3, 10.0],
)
model(
    "cancelling_balance",
    {"gross": amounts(1), "rate": uniform(1, low=0.05, high=0.25)},
    """(float[N, 1] gross, float[N, 1] rate) => (float[N, 3] y) {
        factor = Add(rate, one)  net = Div(gross, factor)  tax = Mul(net, rate)
        total = Add(net, tax)  rest = Sub(gross, total)  y = Concat<axis = 1>(net, tax, rest) }""",
    noise=1e-3,
    one=1.0,
)
model(
    "rare_classes",
    {"x": normal(4)},
    "(float[N, 4] x) => (float[N, 5] p) { z = Gemm(x, w, prior)  p = Softmax<axis = -1>(z) }",
    w=(4, 5),
    prior=[0.0, -1.0, -6.0, -12.0, -20.0],
)
model(
    "tied_top",
    {"x": normal(5)},
    """(float[N, 5] x) => (float[N, 4] scores, int64[N, 4] ids) {
        z = MatMul(x, w)  r = Relu(z)  scores, ids = TopK<axis = 1>(r, k) }""",
    w=(5, 7),
    k=[4],
)
model(
    "tied_votes",
    {"votes": draws.counts(5, mean=2.0)},
    """(int64[N, 5] votes) => (int64[N] winner) {
        weighted = Mul(votes, seats)  f = Cast<to = 1>(weighted)
        winner = ArgMax<axis = 1, keepdims = 0>(f) }""",
    seats=[1, 2, 2, 1, 2],
)
model(
    "nearest_centre",
    {"x": normal(1, 3)},
    """(float[N, 1, 3] x) => (int64[N] cluster) {
        d = Sub(x, centres)  s = ReduceSumSquare<keepdims = 0>(d, last)
        cluster = ArgMin<axis = 1, keepdims = 0>(s) }""",
    centres=(6, 3),
    last=[2],
)
model(
    "buckets",
    {"age": uniform(1, low=5, high=90)},
    """(float[N, 1] age) => (int64[N, 1] bucket, int64[N, 1] decade) {
        over = GreaterOrEqual(age, edges)  n = Cast<to = 7>(over)  bucket = ReduceSum(n, last)
        tens = Div(age, ten)  whole = Floor(tens)  decade = Cast<to = 7>(whole) }""",
    edges=[18.0, 25.0, 40.0, 65.0],
    ten=10.0,
    last=[1],
)
model(
    "hashed_feature",
    {"key": integers(2, high=1_000_000)},
    """(int64[N, 2] key) => (float[N, 3] y) {
        m = Mul(key, prime)  slot = Mod(m, slots)  e = Gather(table, slot)
        y = ReduceSum<keepdims = 0>(e, fields) }""",
    prime=31,
    slots=17,
    table=(17, 3),
    fields=[1],
)
model(
    "cnn",
    {"image": pictures(1, 8)},
    """(float[N, 1, 8, 8] image) => (float[N, 3] y) {
        c = Conv<pads = [1, 1, 1, 1]>(image, kernel, bias)  r = Relu(c)
        p = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(r)  f = Flatten(p)  y = MatMul(f, w) }""",
    ONE_ROW,
    kernel=(3, 1, 3, 3),
    bias=(3,),
    w=(48, 3),
)
model(
    "image_normalizer",
    {"image": pictures(3, 4, channels_last=True, dtype=np.uint8)},
    """(uint8[N, 4, 4, 3] image) => (float[N, 3, 4, 4] y) {
        f = Cast<to = 1>(image)  u = Div(f, top)  c = Sub(u, mean)  s = Div(c, std)
        y = Transpose<perm = [0, 3, 1, 2]>(s) }""",
    ONE_ROW,
    top=255.0,
    mean=[0.485, 0.456, 0.406],
    std=[0.229, 0.224, 0.225],
)
model(
    "masked_attention",
    {"x": normal(None, 4), "mask": mask(np.float32)},
    """(float[N, T, 4] x, float[N, T] mask) => (float[N, T, 4] y) {
        q = MatMul(x, wq)  k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(q, k)  scaled = Mul(s, half)
        off = Sub(one, mask)  low = Mul(off, floor)  bias = Unsqueeze(low, second)  t = Add(scaled, bias)
        p = Softmax<axis = 2>(t)  a = MatMul(p, x)  column = Unsqueeze(mask, third)  y = Mul(a, column) }""",
    TWO_LENGTHS,
    shown={"mask": draws.no_padding(np.float32)},
    wq=(4, 4),
    half=0.5,
    one=1.0,
    floor=-1e4,
    second=[1],
    third=[2],
)
model(
    "bag_of_words",
    {"ids": tokens(40)},
    """(int64[N, T] ids) => (float[N, 1] score, float[N, 1] words) {
        real = Greater(ids, pad)  keep = Cast<to = 1>(real)  e = Gather(table, ids)  m = Mul(e, keep)
        total = ReduceSum(m, time)  words = ReduceSum(keep, time)  score = Div(total, words) }""",
    THREE_CALLS,
    pad=0,
    table=(40,),
    time=[1],
)
model(
    "masked_extremes",
    {"x": normal(None), "mask": mask(bool)},
    """(float[N, T] x, bool[N, T] mask) => (float[N, 1] high, float[N, 1] low) {
        a = Where(mask, x, bottom)  high = ReduceMax(a, time)
        b = Where(mask, x, top)  low = ReduceMin(b, time) }""",
    TWO_LENGTHS,
    bottom=-1e9,
    top=1e9,
    time=[1],
)
model(
    "positions",
    {"ids": integers(None, high=30)},
    """(int64[N, T] ids) => (float[N, 4] y) {
        shape = Shape(ids)  n = Gather(shape, one)  steps = Range(zero, n, one)  t = Cast<to = 1>(steps)
        column = Unsqueeze(t, time)  angle = Mul(column, rates)  wave = Sin(angle)  e = Gather(table, ids)
        h = Add(e, wave)  normed = LayerNormalization<axis = -1, epsilon = 0.001>(h, gain)
        y = ReduceMean<keepdims = 0>(normed, time) }""",
    TWO_LENGTHS,
    zero=0,
    one=1,
    time=[1],
    rates=[1.0, 0.3, 0.1, 0.01],
    table=(30, 4),
    gain=(4,),
)
model(
    "gru",
    {"x": normal(None, 3)},
    """(float[N, T, 3] x) => (float[N, 4] y) {
        t = Transpose<perm = [1, 0, 2]>(x)  all, last = GRU<hidden_size = 4>(t, w, r, b)
        y = Squeeze(last, first) }""",
    TWO_LENGTHS,
    w=(1, 12, 3),
    r=(1, 12, 4),
    b=(1, 24),
    first=[0],
)
model(
    "running_average",
    {"prices": draws.series},
    """(float[N, T] prices) => (float[N, T] deviation, float[N, T] total) {
        total = CumSum(prices, axis)  shape = Shape<start = 1>(prices)  n = Cast<to = 1>(shape)
        sum = ReduceSum(prices, time)  mean = Div(sum, n)  deviation = Sub(prices, mean) }""",
    THREE_CALLS,
    axis=1,
    time=[1],
)
model(
    "branch_on_length",
    {"x": normal(None)},
    """(float[N, T] x) => (float[N, 1] y) {
        shape = Shape(x)  n = Gather(shape, one)  long = Greater(n, limit)
        y = If(long) <
            then_branch = many () => (float[N, 1] a) { a = ReduceMean(x, time) },
            else_branch = few () => (float[N, 1] b) { b = ReduceMax(x, time) }> }""",
    TWO_LENGTHS,
    one=1,
    limit=12,
    time=[1],
)
model(
    "branch_on_values",
    {"x": normal(3, scale=0.8)},
    """(float[N, 3] x) => (float[N, 2] y) {
        size = Abs(x)  peak = ReduceMax<keepdims = 0>(size)  loud = Greater(peak, limit)
        u = If(loud) <
            then_branch = shrink () => (float[N, 3] a) { a = Div(x, peak) },
            else_branch = keep () => (float[N, 3] b) { b = Identity(x) }>
        y = MatMul(u, w) }""",
    limit=2.0,
    w=(3, 2),
)
model(
    "decision_tree",
    {"x": normal(3)},
    """(float[N, 3] x) => (float[N, 1] y) {
        a, b, c = Split<axis = 1, num_outputs = 3>(x)
        root = Less(a, cut_a)  left = Less(b, cut_b)  right = Less(c, cut_c)  corner = Greater(b, cut_d)
        low = Where(left, leaf_a, leaf_b)  far = Where(corner, leaf_c, leaf_d)
        high = Where(right, leaf_e, far)  y = Where(root, low, high) }""",
    cut_a=0.2,
    cut_b=-0.7,
    cut_c=0.9,
    cut_d=1.1,
    leaf_a=12.0,
    leaf_b=17.5,
    leaf_c=40.0,
    leaf_d=31.0,
    leaf_e=22.0,
)
model(
    "gated_unit",
    {"x": normal(4), "state": normal(4)},
    """(float[N, 4] x, float[N, 4] state) => (float[N, 4] next, float[N, 4] gate) {
        both = Concat<axis = 1>(x, state)  z = Gemm(both, w, b)
        g, c = Split<axis = 1, num_outputs = 2>(z)  gate = HardSigmoid<alpha = 0.25>(g)  fresh = Tanh(c)
        step = Sub(fresh, state)  part = Mul(gate, step)  next = Add(state, part) }""",
    shown={"state": normal(4, scale=0.0)},
    w=(8, 8),
    b=(8,),
)
model(
    "sensor_alarm",
    {"reading": draws.with_gaps(normal(4, mean=70.0, scale=8.0))},
    """(float[N, 4] reading) => (float[N, 4] clean, int64[N, 4] level) {
        gap = IsNaN(reading)  filled = Where(gap, usual, reading)  clean = Clip(filled, lowest, highest)
        warm = Greater(clean, warning)  hot = Greater(clean, danger)
        mild = Where(warm, one, zero)  level = Where(hot, two, mild) }""",
    usual=70.0,
    lowest=55.0,
    highest=95.0,
    warning=78.0,
    danger=86.0,
    zero=0,
    one=1,
    two=2,
)
model(
    "compound_interest",
    {
        "principal": amounts(1, median=1e5),
        "rate": uniform(1, high=0.08),
        "years": integers(1, low=1, high=30),
    },
    """(float[N, 1] principal, float[N, 1] rate, int64[N, 1] years) => (float[N, 2] y) {
        n = Cast<to = 1>(years)  large = Greater(principal, tier)  better = Add(rate, bonus)
        paid = Where(large, better, rate)  base = Add(paid, one)  growth = Pow(base, n)
        value = Mul(principal, growth)  daily = Div(paid, days)  y = Concat<axis = 1>(value, daily) }""",
    tier=2.5e5,
    bonus=0.005,
    one=1.0,
    days=365.0,
)
