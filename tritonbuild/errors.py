"""Every error that a user can cause. Messages say what was expected, what arrived and what to do."""


class TritonBuildError(Exception):
    """The root of every error that a user can cause."""


class BuildError(TritonBuildError):
    """A build failed. The repository is as it was before."""


class ParityError(BuildError):
    """The built model does not give the source model's answers."""


class SignatureError(TritonBuildError):
    """A signed model is not what was signed, or there is no key to tell."""


class ServeError(TritonBuildError):
    """A server could not be started. Nothing of it is left running."""


class RuntimeUnavailable(ServeError):
    """This runtime cannot be had here, or cannot run a model that is sound. Another runtime may."""


class LoadFailure(ServeError):
    """Triton refused a model. The attributes are the causes, from its log, that a caller can act on."""

    unknown_field: str | None = None  # A field of the config that this Triton does not have.
    needs_nvidia_backend = False  # The config uses a feature that the embedded ONNX backend lacks.
    spec_failed = False  # Unpickling a spec, or its `load`, raised an exception.


class DeployError(TritonBuildError):
    """Packaging or deploying failed. An endpoint that was serving still serves its earlier version."""


class RequestError(TritonBuildError, ValueError):
    """A request does not fit the model's signature. Nothing was sent."""


class InferenceError(TritonBuildError):
    """The server could not be reached, or it answered with an error."""


class InferenceTimeout(InferenceError, TimeoutError):
    """No answer came within the call's time limit."""
