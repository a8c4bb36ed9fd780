"""Correct specs to inject faults into.

Each function is packaged as source code, so it can use only `np` and the modules that it imports itself.
"""

import ast
import inspect

import numpy as np

from mutation_score import draws
from mutation_score.draws import between, frame, normal, records, sentences
from mutation_score.subject import FEW_ROWS, ONE_ROW, THREE_CALLS, TWO_LENGTHS, Subject

SUBJECTS = []


def spec(inputs, sizes=FEW_ROWS, **options):
    """Register a function as a spec. It receives its input directly, or a dict if it has several inputs."""

    def register(function):
        def make():
            definition = ast.parse(inspect.getsource(function)).body[0]
            definition.decorator_list = []
            return ast.unparse(definition)

        SUBJECTS.append(Subject("spec", function.__name__, make, inputs, sizes, **options))
        return function

    return register


@spec({"x": normal(3)}, ONE_ROW)
def softmax_regression(x):
    weights = np.array([[0.8, -1.2, 0.3], [0.5, 0.9, -1.4], [-0.7, 0.2, 1.1]])
    logits = x @ weights.T / 0.8 + np.array([0.1, -0.3, -9.0])
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@spec({"x": draws.ledger})
def credit_limit(x):
    z = (x - np.array([6e4, 40, 3e-3, 1e6, 5])) / np.array([2e4, 12, 1e-3, 3e5, 2])
    score = z @ np.array([0.6, 0.2, -0.5, 0.3, -0.4])
    limit = np.where(score > -1, 1e6 + 2e5 * score, 5e5)
    default = 1e-3 / (1 + np.exp(score))
    return np.stack([limit, default], axis=1)


@spec({"x": normal(5, dtype=np.float64)}, noise=1e-12)
def centring(x):
    centered = x - x.sum(axis=1, keepdims=True) / x.shape[1]
    spread = np.sqrt((centered**2).mean(axis=1) + 0.01)
    return np.stack([centered[:, 0] / spread, spread, centered.sum(axis=1)], axis=1)


@spec({"x": normal(6)}, scores=lambda x: np.maximum(x * np.array([1.0, 0.8, 1.3, 0.6, 1.1, 0.9]) - 0.2, 0))
def tied_ranking(x):
    scores = np.maximum(x * np.array([1.0, 0.8, 1.3, 0.6, 1.1, 0.9]) - 0.2, 0)
    return np.argsort(-scores, axis=1, kind="stable")[:, :3]


@spec({"x": normal(2)})
def nearest_label(x):
    centres = np.array([[1.0, 0.5], [-0.8, 0.9], [0.1, -1.2]])
    distances = np.abs(x[:, None] - centres).sum(axis=2)
    names = np.array(["north", "west", "south"])[distances.argmin(axis=1)]
    return np.where(distances.min(axis=1) > 2.2, "unknown", names).astype(object)


@spec({"values": normal(None), "mask": draws.mask(np.float32)}, TWO_LENGTHS)
def masked_moments(call):
    values, mask = call["values"], call["mask"]
    mean = (values * mask).sum(axis=1) / mask.sum(axis=1)
    power = (values**2 * mask).sum(axis=1) / mask.sum(axis=1)
    return {"mean": mean, "power": power, "filled": mask.sum(axis=1) / mask.shape[1]}


@spec({"x": draws.with_gaps(normal(8, mean=20.0, scale=4.0), 0.15)})
def gappy_sensors(x):
    mask = np.isfinite(x)
    filled = np.where(mask, x, np.nanmean(x, axis=1, keepdims=True))
    return {"fahrenheit": filled * 1.8 + 32, "peak": np.nanmax(x, axis=1), "seen": mask.sum(axis=1)}


@spec({"prices": draws.series}, THREE_CALLS)
def smoothing(prices):
    level = prices[:, 0]
    for step in range(1, prices.shape[1]):
        level = 0.7 * level + 0.3 * prices[:, step]
    trend = (prices[:, -1] - prices[:, 0]) / prices.shape[1]
    return {"gap": prices[:, -1] - level, "trend": trend if prices.shape[1] > 4 else trend * 0.5}


@spec({"image": draws.pictures(3, 6, channels_last=True, dtype=np.uint8)}, ONE_ROW)
def exposure(image):
    grey = image @ np.array([0.299, 0.587, 0.114]) / 255
    edges = np.abs(np.diff(grey, axis=2)).mean(axis=(1, 2))
    return {"brightness": grey.mean(axis=(1, 2)), "edges": edges, "lit": (grey > 0.5).sum(axis=(1, 2))}


@spec({"digits": draws.integers(8, high=10)})
def check_digit(digits):
    weighted = digits * np.array([2, 1, 2, 1, 2, 1, 2, 1])
    total = np.where(weighted > 9, weighted - 9, weighted).sum(axis=1)
    return (10 - total % 10) % 10


@spec({"orders": records(items=between(1, 30), price=between(2.0, 400.0), member=[True, False])})
def invoices(orders):
    answers = []
    for order in orders:
        net = order["items"] * order["price"]
        discount = 0.12 if order["items"] >= 20 else 0.05 if order["member"] else 0.0
        shipping = 0.0 if net > 500 else 7.5
        answers.append({"cents": net * (1 - discount) * 100, "discount": discount, "shipping": shipping})
    return answers


@spec(
    {"people": records(age=between(18, 85), claims=between(0, 4), region=["city", "town", "farm", "coast"])},
    THREE_CALLS,
)
def premiums(people):
    factors = {"city": 1.3, "town": 1.0, "farm": 0.85, "coast": 1.15}
    answers = []
    for person in people:
        premium = 420 * factors[person["region"]] + 90 * person["claims"]
        if person["age"] < 25 or person["age"] > 75:
            premium = premium * 1.4
        answers.append({"premium": premium, "review": person["claims"] > 2 and premium > 800})
    return answers


@spec({"baskets": records(prices=lambda rng: rng.uniform(-5, 40, rng.integers(1, 7)).round(2).tolist())})
def baskets(baskets):
    answers = []
    for basket in baskets:
        bought = [price for price in basket["prices"] if price > 0]
        refunds = [price for price in basket["prices"] if price < 0]
        average = sum(bought) / len(bought) if bought else 0.0
        answers.append({"average": average, "refunded": 0.0 - sum(refunds), "lines": len(basket["prices"])})
    return answers


@spec({"trips": records(start=between(0.0, 50.0), end=between(0.0, 50.0), hour=between(0, 23))})
def fares(trips):
    distances = [abs(trip["end"] - trip["start"] * 0.9) for trip in trips]
    surges = [1.5 if 7 <= trip["hour"] <= 9 else 1.2 if trip["hour"] > 21 else 1.0 for trip in trips]
    return [
        {"fare": max(5.0, 2.5 + 1.1 * distance * surge), "minutes": round(distance / 0.6)}
        for distance, surge in zip(distances, surges, strict=True)
    ]


@spec({"table": frame(height=between(1.5, 2.0), weight=between(45.0, 130.0))})
def body_mass(table):
    index = table["weight"] / table["height"] ** 2
    band = np.where(index < 18.5, "under", np.where(index < 30, "usual", "over"))
    return table.assign(index=index, band=band)[["index", "band"]]


@spec(
    {"table": frame(plan=["free", "team", "firm"], visits=[0.0, 1.0, 4.0, 9.0, np.nan], days=between(1, 900))}
)
def churn(table):
    base = table["plan"].map({"free": 0.9, "team": -0.4, "firm": -1.5})
    logit = base - 0.2 * table["visits"].fillna(2.0) - table["days"].clip(upper=730) / 365
    return (1 / (1 + np.exp(-logit))).to_numpy()


@spec({"table": frame(q1=between(1e5, 9e6), q2=between(1e5, 9e6), q3=between(1e5, 9e6))}, ONE_ROW)
def revenue(table):
    import pandas as pd

    total = table.sum(axis=1)
    growth = (table["q3"] - table["q1"]) / table["q1"]
    return pd.DataFrame({"total": total, "growth": growth, "share": table.max(axis=1) / total})


@spec({"texts": sentences}, THREE_CALLS)
def sentiment(texts):
    lexicon = {"good": 1.0, "great": 1.8, "fine": 0.4, "bad": -1.1, "awful": -2.0, "slow": -0.6}
    scores = []
    for text in texts:
        words = [word for word in text.lower().split() if word not in ("the", "a", "is", "was")]
        total = sum(lexicon.get(word, 0.0) for word in words)
        scores.append((-total if "not" in words else total) / (len(words) + 1))
    return np.array(scores)


@spec({"texts": sentences})
def redaction(texts):
    cleaned = []
    for text in texts:
        words = ["#" if word.isdigit() else word.lower() for word in text.split() if len(word) > 1]
        cleaned.append(" ".join(words[:8]) + ("..." if len(words) > 8 else ""))
    return np.array(cleaned, dtype=object)


@spec({"query": sentences, "passage": sentences})
def word_overlap(call):
    recalls, extras = [], []
    for query, passage in zip(call["query"], call["passage"], strict=True):
        asked = {word for word in query.lower().split() if word.isalpha()}
        found = {word for word in passage.lower().split() if word.isalpha()}
        recalls.append(len(asked & found) / max(len(asked), 1))
        extras.append(len(found - asked))
    return {"recall": np.array(recalls), "extra": np.array(extras)}
