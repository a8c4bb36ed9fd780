"""Image embedding, object detection and zero-shot classification in Triton, compared with transformers' pipelines."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import tiny_hub
import transformers
from naming import any_names, naming
from PIL import Image
from support import build, cli_in_process, descendants, statistics, statuses
from tiny_hub import TEXTS, opened, photographs, saved

import tritonbuild as tb

pytestmark = pytest.mark.usefixtures("quick_exports")

TASKS = {"embed": None, "detect": None, "sort": "zero-shot-classification"}
SOME_TEXTS = [text for text in TEXTS if text]  # The pipeline rejects an empty text.
LABELS = ["film", "a key", "東京", "No!", "{0}", "Lisbon and Maria"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    path = tmp_path_factory.mktemp("hub")
    classes = ["contradiction", "entailment", "neutral"]
    return {
        "embed": tiny_hub.image_encoder(path / "embed"),
        "detect": tiny_hub.detector(path / "detect"),
        "sort": tiny_hub.text_model(path / "sort", transformers.BertForSequenceClassification, classes),
    }


@pytest.fixture(scope="module")
def built(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("tasks")
    for name, folder in folders.items():
        repository = build(folder, path, name=name, task=TASKS[name], instances=1, load_check=name != "embed")
    return repository


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built, gateway=True) as running:
        yield running


@pytest.fixture(scope="module")
def detect(folders):
    return transformers.pipeline("object-detection", folders["detect"])


@pytest.fixture(scope="module")
def classify(folders):
    pipeline = transformers.pipeline("zero-shot-classification", folders["sort"])
    pipeline.tokenizer.model_max_length = 96
    return pipeline


def images_of_many_sizes():
    temple, flower = opened(photographs())
    turned = Image.Exif()
    turned[0x0112] = 6
    sizes = [(427, 427), (48, 61), (5, 3), (2000, 90), (77, 1000), (81, 48)]
    resized = [saved(flower.resize(size)) for size in sizes]
    return [*photographs(), *resized, saved(temple, "JPEG", exif=turned), saved(temple.convert("P"))]


def assert_same_objects(actual, expected):
    """The pipeline drops the fractions of the coordinates."""
    assert [found["label"] for found in actual] == [found["label"] for found in expected]
    for got, wanted in zip(actual, expected, strict=True):
        assert got["score"] == pytest.approx(wanted["score"], abs=1e-4)
        assert got["box"] == pytest.approx(wanted["box"], abs=1.01)


def assert_same_ranking(actual, expected):
    assert np.asarray(actual["labels"]).tolist() == [row["labels"] for row in expected]
    np.testing.assert_allclose(actual["scores"], [row["scores"] for row in expected], atol=1e-5)


def test_image_embeddings(folders, built, server):
    pipeline = transformers.pipeline("image-feature-extraction", folders["embed"])
    files = images_of_many_sizes()
    expected = np.concatenate([pipeline(image, pool=True) for image in opened(files)])
    np.testing.assert_allclose(server.client("embed").predict(files), expected, atol=1e-4)
    np.testing.assert_allclose(server.client("embed").predict(opened(files)[1]), expected[1], atol=1e-4)
    assert np.ptp(expected, axis=0).min() > 1e-2
    assert any_names(built.report("embed").notes, "pooler_output")


def test_objects_in_images_of_different_sizes_in_one_request(server, detect):
    files, before = images_of_many_sizes(), statistics(server, "detect")
    actual = server.client("detect").predict(files, parameters={"threshold": 0})
    assert np.subtract(statistics(server, "detect"), before).tolist() == [len(files), 1]
    for found, image in zip(actual, opened(files), strict=True):
        assert_same_objects(found, detect(image, threshold=0))
    assert len({round(found["score"], 3) for row in actual for found in row}) > 30


def test_the_threshold(server, detect):
    file, client = photographs()[0], server.client("detect")
    [image] = opened([file])
    assert_same_objects(client.predict(file), detect(image))
    middle = float(np.median([found["score"] for found in detect(image, threshold=0)]))
    likely = client.predict(file, parameters={"threshold": middle})
    assert_same_objects(likely, detect(image, threshold=middle))
    assert len(likely) == 6
    assert client.predict(file, parameters={"threshold": 1}) == []


def test_an_image_that_is_too_thin_for_transformers(server):
    found = server.client("detect").predict(Image.new("RGB", (4000, 2)), parameters={"threshold": 0})
    assert [0 <= (own["box"]["ymin"] + own["box"]["ymax"]) / 2 <= 2 for own in found] == [True] * 12


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (LABELS, {}),
        (LABELS, {"multi_label": True}),
        (LABELS, {"hypothesis_template": "Maria liked {}!"}),
        (["film"], {}),
        ("film, a key,,Lisbon", {}),
    ],
)
def test_zero_shot_classification(server, classify, labels, options):
    actual = server.client("sort").predict(SOME_TEXTS, parameters={"labels": labels, **options})
    assert_same_ranking(actual, classify(SOME_TEXTS, labels, **options))
    assert np.ptp(actual["scores"]) > 1e-2


def test_more_texts_than_fit_in_a_request(server, classify):
    texts = [f"key {number}" for number in range(70)]
    actual = server.client("sort").predict(texts, parameters={"labels": LABELS[:3]})
    assert_same_ranking(actual, classify(texts, LABELS[:3]))


def test_callers_with_different_labels_get_their_own_answers(server, classify):
    """Every fourth caller sends a bad request, which must fail alone."""
    client = server.client("sort")
    labels = [[f"{word} {n}" for word in LABELS[: 2 + n % 3]] if n % 4 else [] for n in range(32)]
    with ThreadPoolExecutor(16) as pool:
        calls = [pool.submit(client.predict, TEXTS[:1], parameters={"labels": own}) for own in labels]
    for call, own in zip(calls, labels, strict=True):
        if own:
            assert_same_ranking(call.result(), [classify(TEXTS[0], own)])
        else:
            assert isinstance(call.exception(), tb.InferenceError)


def test_a_template_is_only_text(server, classify):
    template = "{0.__class__} {:>9} {}"
    actual = server.client("sort").predict(
        TEXTS[:1], parameters={"labels": "a,b", "hypothesis_template": template}
    )
    escaped = "{{0.__class__}} {{:>9}} {}"
    assert_same_ranking(actual, [classify(TEXTS[0], "a,b", hypothesis_template=escaped)])


@pytest.mark.parametrize(
    ("name", "parameters", "named"),
    [
        ("sort", {}, ["labels", "missing"]),
        ("sort", {"labels": " , "}, ["labels"]),
        ("sort", {"labels": ["a", 7]}, ["labels", 7]),
        ("sort", {"labels": list(map(str, range(257)))}, ["labels", 257, 256]),
        ("sort", {"labels": ["key " * 100]}, ["key", 92]),
        ("sort", {"candidate_labels": ["a"]}, ["candidate_labels", "labels"]),
        ("sort", {"labels": ["a"], "multi_label": "yes"}, ["multi_label", "yes"]),
        ("sort", {"labels": ["a"], "hypothesis_template": "It is"}, ["hypothesis_template", "{}"]),
        ("detect", {"threshold": 50}, ["threshold", 50, 0, 1]),
        ("detect", {"threshold": "high"}, ["threshold", "high"]),
        ("detect", {"treshold": 0.5}, ["treshold", "threshold"]),
        ("embed", {"pool": True}, ["pool"]),
    ],
)
def test_a_bad_parameter_is_named(server, name, parameters, named):
    with pytest.raises(tb.InferenceError, match=naming(*named)):
        server.client(name).predict("a" if name == "sort" else photographs()[0], parameters=parameters)


def test_a_bad_image_is_found_before_the_network_runs(server):
    before = statistics(server, "detect_network")
    with pytest.raises(tb.InferenceError, match=naming(2, "JPEG")):
        server.client("detect").predict([*photographs(), photographs()[0][:2000]])
    assert statistics(server, "detect_network") == before


def test_the_gateway(server, detect, classify):
    def post(name, **request):
        return httpx.post(f"{server.gateway_url}/predict/{name}", timeout=60, **request)

    files = photographs()
    uploads = [("image", ("photo", file)) for file in files]
    outputs = post("detect", files=uploads, data={"parameters": '{"threshold": 0}'}).json()["outputs"]
    for found, image in zip(outputs["objects"], opened(files), strict=True):
        assert_same_objects(found, detect(image, threshold=0))
    outputs = post("embed", json={"inputs": {"base64": base64.b64encode(files[0]).decode()}}).json()[
        "outputs"
    ]
    np.testing.assert_allclose(outputs["embedding"], server.client("embed").predict(files[0]), atol=1e-6)
    outputs = post("sort", json={"inputs": SOME_TEXTS, "parameters": {"labels": LABELS}}).json()["outputs"]
    assert_same_ranking(outputs, classify(SOME_TEXTS, LABELS))
    assert post("sort", json={"inputs": "a"}).status_code == 400


def test_the_command_line(server, detect, classify, tmp_path):
    def predict(name, given, **parameters):
        result = cli_in_process(
            "predict", server.url, given, "-m", name, "--parameters", json.dumps(parameters)
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    (photo := tmp_path / "photo.jpg").write_bytes(photographs()[0])
    assert_same_objects(predict("detect", photo, threshold=0)["objects"], detect(str(photo), threshold=0))
    np.testing.assert_allclose(
        predict("embed", photo)["embedding"], server.client("embed").predict(photographs()[0]), atol=1e-6
    )
    assert_same_ranking(predict("sort", '["the film"]', labels=LABELS), [classify("the film", LABELS)])


def test_the_gateway_shows_an_example_that_works(server, classify):
    example = httpx.get(f"{server.gateway_url}/docs/sort.json").json()
    outputs = httpx.post(f"{server.gateway_url}/predict/sort", json=example, timeout=60).json()["outputs"]
    assert_same_ranking(outputs, classify(example["inputs"], example["parameters"]["labels"]))


def test_the_server_loads_no_torch(server):
    server.client("sort").predict("a", parameters={"labels": LABELS})
    for name in ("embed", "detect"):
        server.client(name).predict(photographs())
    loaded = [
        " ".join(region.path for region in process.memory_maps())
        for process in descendants()
        if process.name().startswith("triton")
    ]
    assert all(any(name in own for own in loaded) for name in ("/PIL/", "/tokenizers/", "/onnxruntime/"))
    assert not any("libtorch" in own for own in loaded)


def test_the_reports(built):
    for name in ("detect", "sort"):
        assert statuses(built.report(name)) == {"parity": "passed", "triton": "passed"}
    for name, checked in (("embed", "photographs"), ("detect", "threshold"), ("sort", "multi_label")):
        assert any_names([check.detail for check in built.report(name).checks], checked)
    assert any_names(built.report("sort").notes, "entailment", "contradiction")
