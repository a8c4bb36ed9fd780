"""The base class for Python inference code."""

from typing import Any


class InferenceSpec:
    """The base class for Python code that Triton's Python backend serves.

    Subclass it, implement `invoke`, and pass an instance to `build`. Subclassing is optional: any object with the
    same methods works. Only `invoke` is required, and the hooks run in this order:

    | Hook | When it runs | What it returns |
    |---|---|---|
    | `load(self, model_dir)` | Once in each model instance | The `model` argument of `invoke` |
    | `preprocess(self, input)` | Before `invoke` | The `input` argument of `invoke` |
    | `invoke(self, input, model)` | For each request or batch | The output, or it yields chunks of a stream |
    | `postprocess(self, output)` | On the result of `invoke`, or on each chunk | The output for the client |

    These arguments are passed by position, so you can rename them. A hook can also declare any of these optional
    parameters, which are passed by name:

    - `parameters` receives the request's parameters as a dict. In `load`, the dict is empty.
    - `device` receives the device of the model instance: `"cpu"` or `"cuda:N"`, where N is the GPU's index.
    - `sequence` receives the request's sequence, if you build with `config={"sequence_batching": {}}`. It has the
      attributes `id`, `start` and `end`, and `state`, a dict that is kept from one request of the sequence to the
      next. `load` cannot declare it.

    If the keys of an example name several arguments of the first hook, as `{"x": ..., "mask": ...}` does for
    `invoke(self, x, model, mask=None)`, each input is passed to the argument with its name. A request can leave out an
    input whose argument has a default.

    The object is pickled before `load` runs. Load large files such as weights in `load`, and include them in the
    model with the `files` argument of `build`.

    Examples:
        >>> class Scaler(tb.InferenceSpec):
        ...     def load(self, model_dir, device):
        ...         return np.load(f"{model_dir}/means.npy")
        ...
        ...     def preprocess(self, input):
        ...         return np.clip(input, 0, 100)
        ...
        ...     def invoke(self, input, model, parameters):
        ...         return (input - model) * parameters.get("gain", 1)
        ...
        ...     def postprocess(self, output):
        ...         return output.round(2)
        >>> np.save("means.npy", np.float32([1, 2]))
        >>> scaler = tb.build(Scaler(), "scaler", examples=[np.float32([[3, 4]])], files=["means.npy"])
        >>> with tb.load(scaler) as client:
        ...     client.predict([[2, 2]], parameters={"gain": 10}).tolist()
        [[10.0, 0.0]]
    """

    __module__ = "tritonbuild"  # Pickles refer to the class by this module name, which the backend provides.

    def load(self, model_dir: str) -> Any:
        """Load the model. This hook is optional, and runs once in each model instance.

        Args:
            model_dir: The path of the folder that contains the `files` that were passed to `build`. Do not write to
                it, because the files of a signed model must not change.

        Returns:
            Any object, which is passed to `invoke` as `model`. The default implementation returns None.
        """

    def invoke(self, input: Any, model: Any) -> Any:
        """Compute the output for one request. Every spec must implement this method.

        If you build with `max_batch_size`, the input can contain the rows of several requests. To stream the output,
        yield chunks instead of returning.

        Args:
            input: The request's input, in the same form as the examples and with its rows along axis 0. If the spec
                has a `preprocess` hook, this is that hook's result.
            model: The object that `load` returned.

        Returns:
            The output, such as an array, text, bytes, JSON values, images or a DataFrame.

        Raises:
            NotImplementedError: The subclass does not implement this method.

        Examples:
            >>> class Double(tb.InferenceSpec):
            ...     def invoke(self, input, model):
            ...         return input * 2
            >>> Double().invoke(np.float32([[1, 2]]), None).tolist()
            [[2.0, 4.0]]
        """
        raise NotImplementedError(
            f"The inference spec {type(self).__name__} must define the method `invoke(self, input, model)`."
        )
