"""The advice when no server can be started to check a TensorRT plan."""

import pytest
from naming import names

from tritonbuild.builder.publish import load_check
from tritonbuild.errors import RuntimeUnavailable
from tritonbuild.repository.targets import resolve_target

pytestmark = pytest.mark.fast


@pytest.mark.parametrize("release", [None, "25.09"])
def test_a_target_is_advised_only_if_none_was_given(monkeypatch, caplog, release):
    def unavailable(*arguments, **options):
        raise RuntimeUnavailable("There is no container engine.")

    monkeypatch.setattr(load_check, "serve", unavailable)
    monkeypatch.setattr(load_check, "find_installed", lambda backends: None)
    plan = {"release": None, "version": "10.13.3"}
    reason = load_check._start_with_plans(None, plan, release and resolve_target(release))
    assert names(reason, "10.13.3")
    assert names(caplog.text, "target=...") == (release is None)
    assert names(caplog.text, "25.09", "tritonbuild doctor") == (release is not None)
