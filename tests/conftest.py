import os
import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")

# In a background job SIGINT is ignored, and the processes that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """The tests run the embedded server whatever the machine has installed, and never use the user's key."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONBUILD_TRITON", "embedded")
        patch.setenv("TRITONBUILD_KEY_FILE", str(tmp_path_factory.mktemp("key") / "signing.key"))
        patch.setenv("TRITONBUILD_PULL", "never")
        if "TRITONBUILD_IMAGES" in os.environ:
            patch.delenv("TRITONBUILD_IMAGES")
        yield


@pytest.fixture
def repo(tmp_path):
    """The path of a repository that does not exist yet."""
    return tmp_path / "models"
