"""The base class for Python inference code."""

from typing import Any


class InferenceSpec:
    """Python code to serve. Any object with these methods will do; subclassing only documents them.

    Hooks are called by position. One that has a parameter called `parameters` also gets the request's
    parameters as a dict, and one that has a parameter called `device` gets "cpu" or "cuda:N". Besides the
    two below there may be `preprocess(self, input)`, whose result goes to `invoke`, and
    `postprocess(self, output)`, which gets `invoke`'s result or each piece that it yields.
    """

    __module__ = "tritonbuild"  # Pickles refer to it by this name, which a server provides.

    def load(self, model_dir: str) -> Any:
        """Return the model for `invoke`. Called once in each instance; `model_dir` holds the build's `files`."""

    def invoke(self, input: Any, model: Any) -> Any:
        """Answer one call, whose input is like the examples, with rows along axis 0. May yield pieces."""
        raise NotImplementedError(f"{type(self).__name__} must define invoke(self, input, model)")
