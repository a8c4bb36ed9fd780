"""Which of the user's packages the embedded runtime replaces, because it runs NumPy 1."""

import pytest

from tritonbuild.server import interpreter

pytestmark = pytest.mark.fast


@pytest.mark.parametrize(
    ("package", "replaced"),
    [("scipy", True), ("scikit-learn", True), ("transformers", True), ("torch", False)],
)
def test_a_scipy_for_numpy_2_is_replaced_when_a_model_imports_it(tmp_path, monkeypatch, package, replaced):
    (tmp_path / "scipy-1.18.1.dist-info").mkdir()
    (tmp_path / "scipy-1.18.1.dist-info" / "METADATA").write_text(
        "Name: scipy\nVersion: 1.18.1\nRequires-Dist: numpy<2.8,>=2.0.0\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(interpreter, "cached", lambda key, fill: tmp_path / key)
    folders = [folder.name for folder in interpreter.server_interpreter([package]).sites]
    assert any("scipy-before-1.18.1" in name for name in folders) == replaced
