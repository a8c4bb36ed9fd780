"""The errors that tritonbuild raises. A message says what happened, to which input, and how to fix it."""


class TritonBuildError(Exception):
    """The base class of all tritonbuild errors.

    Catch it to handle any error that tritonbuild reports. It is also raised directly for problems that no subclass
    covers, such as a repository that does not exist.

    Examples:
        >>> try:
        ...     tb.Repository("no-such-folder")
        ... except tb.TritonBuildError as error:
        ...     print(error)
        There is no model repository at ...no-such-folder...
    """


class BuildError(TritonBuildError):
    """A model could not be built. The repository is left unchanged.

    Examples:
        >>> try:
        ...     tb.build(model, "models", examples=[x], precision="fp8")
        ... except tb.BuildError as error:
        ...     print(error)
        The argument `precision` must be one of fp32, fp16, int8, ..., but it is 'fp8'.
    """


class ExampleError(BuildError):
    """The examples do not fit together, or Python code fails on one of them."""


class NotApplicable(BuildError):
    """An argument of `build` has no meaning for this kind of model."""

    def __init__(self, message: str, argument: str = "") -> None:
        super().__init__(message)
        self.argument = argument


class ParityError(BuildError):
    """A model's outputs differ from the source model's by more than the tolerance.

    It is raised when the parity check or the accuracy check of a build fails, and when a deployed model does not
    reproduce its stored examples. The message names the output and how far it is from the expected result. If the
    difference is acceptable, allow it with a `Tolerance`.

    Examples:
        An FP16 model cannot meet a limit of zero error:

        >>> exact = tb.Tolerance(relative_error=0)
        >>> try:
        ...     tb.build(model, "half", examples=[x], precision="fp16", tolerance=exact)
        ... except tb.ParityError as error:
        ...     print("Rejected:", error)
        Rejected: ...output 'output' has a relative error of ...
    """


class SignatureError(TritonBuildError):
    """A signed model has changed since it was signed, or the signing key is missing, unusable or wrong.

    If you made the change yourself, sign the model again with `sign`.

    Examples:
        >>> signed = tb.build(lambda x: x * 2, "signed", examples=[x], load_check=False)
        >>> (signed.path / "model" / "extra.py").touch()
        >>> try:
        ...     tb.verify(signed)
        ... except tb.SignatureError as error:
        ...     print(error)
        Model 'model' in ... failed signature verification: ...extra.py...
    """


class ServeError(TritonBuildError):
    """A server could not be started. No process or container is left running.

    If Triton could not load a model, the message includes the reason from Triton's log.

    Examples:
        >>> (repo.path / "model" / "1" / "model.onnx").unlink()
        >>> try:
        ...     tb.serve(repo)
        ... except tb.ServeError:
        ...     print("The model could not be loaded.")
        The model could not be loaded.
    """


class RuntimeUnavailable(ServeError):
    """This runtime is not available, or cannot run a model that is valid. Another runtime may work."""


class LoadFailure(ServeError):
    """Triton failed to load a model. The attributes record the causes in its log that a caller can act on."""

    unknown_field: str | None = None  # A config field that this Triton release does not recognize.
    needs_nvidia_backend = False  # The config uses a feature that the embedded ONNX backend does not have.
    spec_failed = False  # Unpickling an inference spec, or running its `load` hook, raised an exception.


class DeployError(TritonBuildError):
    """A model could not be packaged or deployed. An existing endpoint keeps serving its previous version.

    Examples:
        >>> from tritonbuild import sagemaker
        >>> try:
        ...     sagemaker.package(repo, repo.path / "model.tar.gz")
        ... except tb.DeployError as error:
        ...     print(error)
        The archive cannot be written to ..., because that is inside the model repository. ...
    """


class RequestError(TritonBuildError, ValueError):
    """A request does not match the model's signature, so it was not sent.

    For example, an input is missing or has the wrong shape or type. This error is also a `ValueError`.

    Examples:
        >>> try:
        ...     server.client().predict(np.ones((3, 5), np.float32))
        ... except tb.RequestError:
        ...     print("The model needs 4 columns.")
        The model needs 4 columns.
    """


class InferenceError(TritonBuildError):
    """The server could not be reached, or it responded with an error.

    Examples:
        >>> try:
        ...     server.client(version=99).predict(x)
        ... except tb.InferenceError:
        ...     print("The server does not have that version.")
        The server does not have that version.
    """


class Unreachable(InferenceError):
    """The connection to the server could not be opened, or it broke."""


class ServerError(InferenceError):
    """The server responded with an error."""

    reason = ""  # The server's own message.
    status = 500  # The HTTP status that describes it.


class Overloaded(ServerError):
    """The server refused a request because it already has too many waiting.

    The request itself is valid, so it is safe to send it again after a pause, or to another replica. This error is
    also an `InferenceError`.

    Attributes:
        reason: The server's own message.
        status: The HTTP status for this error, which is 429.

    Examples:
        >>> try:
        ...     server.client().predict(x).shape
        ... except tb.Overloaded:
        ...     print("Try again later.")
        (3, 2)
    """

    status = 429


class InferenceTimeout(InferenceError, TimeoutError):
    """The server did not respond within the request's timeout.

    This error is both an `InferenceError` and a `TimeoutError`.

    Examples:
        >>> try:
        ...     server.client().predict(x, timeout=1e-9)
        ... except tb.InferenceTimeout:
        ...     print("No response in time.")
        No response in time.
    """
