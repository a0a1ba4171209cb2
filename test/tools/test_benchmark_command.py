import json

import onnx
import pytest
from tiny import put

QUICK = "--only", "inference", "--frames", 2, "--size", "64x48"


@pytest.mark.parametrize("shape", ["1,3,32,32", "n,3,h,w"])
def test_a_peer_is_timed_beside_the_model(lqdm, tmp_path, tiny_model, shape):
    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[{shape}] x) => (float[{shape}] y)'
    onnx.save(onnx.parser.parse_model(text + "{ y = Sigmoid(x) }"), tmp_path / "peer.onnx")
    options = "--model", tiny_model, "--peer", "peer.onnx", "--json", "b.json"
    status, printed = lqdm("benchmark", *QUICK, *options)
    assert status == 0 and "peer.onnx" in printed
    rows = json.loads((tmp_path / "b.json").read_text())["inference"]
    assert list(rows) == ["dry floor", "spill in view", "peer.onnx"]
    assert all(row["total"]["p99_ms"] > 0 for row in rows.values())


@pytest.mark.parametrize(("name", "words"), [("gone.onnx", "no peer"), ("bad.onnx", "cannot run")])
def test_a_peer_that_is_no_network_is_named(lqdm, tmp_path, name, words):
    put(tmp_path / "bad.onnx", "not a model")
    status, text = lqdm("benchmark", *QUICK, "--peer", name)
    assert status == 1 and words in text and name in text
