import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from huggingface_hub import constants, snapshot_download

from askonce.semantic.encoders import conversion, preparation
from askonce.semantic.encoders.interface import EncoderError
from askonce.semantic.encoders.loading import load_cross_encoder, load_encoder
from askonce.semantic.encoders.preparation import NAMED

QUESTIONS = ["How do I reset my password?", "I forgot my password", "Is it going to rain in Oslo tomorrow?"]


@pytest.fixture(scope="module")
def english():
    return load_encoder("english")


def test_the_runtime_keeps_no_telemetry(tmp_path):
    program = "from askonce.semantic.encoders.session import onnxruntime; onnxruntime.SessionOptions()"
    # The runtime also keeps quiet where it finds the variables of a CI service.
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in os.environ}
    subprocess.run([sys.executable, "-c", program], env=kept | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())


def test_rows_are_unit_vectors_that_do_not_depend_on_their_batch(english):
    vectors = english.encode([*QUESTIONS, "", "word " * 5000, "\ud800"])
    assert vectors.dtype == np.float32
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert np.array_equal(vectors[0], english.encode(QUESTIONS[:1])[0])
    assert vectors[0] @ vectors[1] > 0.7 > 0.2 > vectors[0] @ vectors[2]
    assert english.encode([]).shape == (0, english.dimensions)


def test_conversion_agrees_with_a_published_export(english):
    exported = load_encoder("Xenova/all-MiniLM-L6-v2")
    assert ((english.encode(QUESTIONS) * exported.encode(QUESTIONS)).sum(axis=1) > 0.97).all()


@pytest.mark.parametrize(
    "text", ["", " ", "word " * 300, "如何还款", "как дела", "is this fine 👎", "x" * 10**7], ids=len
)
def test_what_english_cannot_read(english, text):
    assert not english.readable(text)


def test_a_special_token_in_a_question_is_text(english):
    assert np.array_equal(*english.encode(["What does [SEP] mean?", "What does [ sep ] mean?"]))


def test_the_style_of_quotes_does_not_matter(english):
    assert np.array_equal(*english.encode(["What’s a “top-up”?", 'What\'s a "top-up"?']))


def test_what_english_can_read(english):
    assert all(map(english.readable, [*QUESTIONS, "A café for €5?", "word " * 250]))


def test_multilingual_joins_languages():
    encoder = load_encoder("multilingual")
    loan, chinese, weather = encoder.encode(["How do I repay my loan?", "如何还贷款？", "今天天气怎么样"])
    assert loan @ chinese > 0.7 > 0.2 > chinese @ weather
    assert all(map(encoder.readable, ["如何还贷款？", "как дела", "カードをなくした"]))
    assert not encoder.readable("如何还贷款？" * 60)


def test_a_cached_model_starts_without_the_hub(english, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_encoder("english").name == english.name
    with pytest.raises(EncoderError, match="englsh"):
        load_encoder("englsh")


def test_files_in_the_hub_cache_are_prepared_offline(english, tmp_path):
    name = "Xenova/all-MiniLM-L6-v2"
    script = f"from askonce.semantic.encoders.loading import load_encoder; print(load_encoder({name!r}).name)"
    online = load_encoder(name)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_ASSETS_CACHE": str(tmp_path)}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=offline, text=True) == f"{online.name}\n"
    )
    assert list(tmp_path.glob("askonce/*/model.onnx"))


def test_workers_that_start_together_convert_a_folder_once(english, tmp_path, monkeypatch):
    folder = snapshot_download(NAMED["english"], allow_patterns=["*.json", "model.safetensors"])
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    conversions, convert = [], conversion.convert
    monkeypatch.setattr(conversion, "convert", lambda *a, **k: conversions.append(convert(*a, **k)))
    with ThreadPoolExecutor(3) as pool:
        encoders = list(pool.map(load_encoder, [folder] * 3))
    assert len(conversions) == 1
    assert all(np.array_equal(encoder.encode(QUESTIONS), english.encode(QUESTIONS)) for encoder in encoders)


def test_a_broken_folder_is_named_and_leaves_nothing_cached(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "model"
    with pytest.raises(EncoderError, match="does not exist"):
        load_encoder(str(folder))
    folder.mkdir()
    with pytest.raises(EncoderError, match=r"no tokenizer\.json"):
        load_encoder(str(folder))
    (folder / "tokenizer.json").write_text("{}")
    for _ in range(2):
        with pytest.raises(EncoderError, match=r"needs model\.onnx"):
            preparation.prepare(str(folder))


def test_cross_encoder():
    model = load_cross_encoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    question = "How many people live in Berlin?"
    fitting, unrelated = model.score(
        [(question, "Berlin has 3.5 million inhabitants."), (question, "Cats purr.")]
    )
    assert fitting > 0.9 > 0.1 > unrelated


class Embeddings(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        sent = self.path, request.get("model"), self.headers["Authorization"]
        rows = [{"index": n, "embedding": [len(text), 4]} for n, text in enumerate(request["input"])]
        self.send_response(200 if sent == ("/v1/embeddings", "small", "Bearer secret") else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"data": rows[::-1]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with HTTPServer(("127.0.0.1", 0), Embeddings) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("path", ["", "/v1", "/v1/embeddings"])
def test_an_embeddings_url(service, path, monkeypatch):
    monkeypatch.setenv("ASKONCE_ENCODER_API_KEY", "secret")
    encoder = load_encoder(f"{service}{path}#small")
    assert np.allclose(encoder.encode(["abc", "abcd"] * 20)[-2:], [[0.6, 0.8], [0.5**0.5, 0.5**0.5]])
    assert encoder.readable("abc")
    assert not encoder.readable("abc " * 500)


def test_a_refusal_is_explained_without_the_key(service):
    with pytest.raises(EncoderError, match="401") as refusal:
        load_encoder(f"{service}/v1?key=hunter2#small")
    assert "hunter2" not in str(refusal.value)
