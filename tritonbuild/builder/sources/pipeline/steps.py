"""`Pipeline` and `Step`, the public classes that describe a pipeline."""

from collections.abc import Mapping, Sequence
from typing import Any

from tritonbuild.builder.job import STEP_ARGUMENTS
from tritonbuild.errors import BuildError


class Step:
    """A step of a `Pipeline` with its own name, inputs or build settings.

    A step that needs none of these can be passed to `Pipeline` directly, without this class.

    Args:
        source: Any source model that `build` accepts, or the name of a model that is already in the repository.
            To use a Hugging Face model or another pipeline, build it first and pass its name. A function or spec
            must return its output rather than yield it.
        name: The name that other steps use to refer to this step. By default, the name of its function, class or
            file in snake case, followed by its position if several steps would have that name.
        inputs: The tensors that the step receives: one name, a list of names, or a dict that maps the step's
            input names to tensor names. A tensor is a pipeline input or an output of an earlier step, written as
            `"logits"` or as `"step.logits"`. By default, the inputs are connected as `Pipeline` describes.
        **options: Arguments of `build` that apply to this step only, and override the pipeline's. They are not
            allowed for a model that is already in the repository.

    Keyword Args:
        format (str): How a network is served: `"onnx"`, `"tensorrt"` or `"python"`.
        precision (str): The precision of a network, such as `"fp16"` or `"int8"`.
        accelerator (str): `"tensorrt"` to have ONNX Runtime compile the network with TensorRT.
        bounds (Mapping): For TensorRT, the minimum and maximum size of each dynamic axis.
        dynamic (Mapping): Additional dynamic axes of the step's inputs.
        ranges (Mapping): The minimum and maximum valid value of each of the step's inputs.
        tolerance (Tolerance | Mapping): How far the step's outputs may differ from its source model's.
        device (str | Sequence[int]): `"auto"`, `"cpu"`, `"gpu"` or a list of GPU ids.
        instances (int | Sequence[InstanceGroup]): How many copies of the step to run.
        max_batch_size (int): The maximum number of rows in one batch. 0 turns batching off.
        warmup (bool): Whether Triton runs an example before it reports the step as ready.
        config (Mapping | str): Additional fields for the step's config.pbtxt.
        env (Any): For Python code, the environment to pack.
        files (Any): For Python code, the files and folders to copy into the model.

    Attributes:
        source: The source model, or the name of an existing model.
        name: The name that was given, or None.
        inputs: The tensors that were given, or None. A single name is stored as a list.
        options: The build arguments for this step, as a dict.

    Raises:
        BuildError: An option is unknown, or `source` is a `Pipeline`.

    Examples:
        Send one input to two steps, and run two instances of the first:

        >>> pipeline = tb.Pipeline(
        ...     tb.Step(model, name="small", instances=2),
        ...     tb.Step(torch.nn.Linear(4, 8), name="large", inputs="input"),
        ...     outputs={"scores": "small.output", "features": "large.output"},
        ... )
        >>> built = tb.build(pipeline, "branches", examples=[x])
        >>> [tensor.name for tensor in built.signature().outputs]
        ['scores', 'features']
    """

    def __init__(
        self,
        source: Any,
        *,
        name: str | None = None,
        inputs: Mapping[str, str] | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        for option in options.keys() - set(STEP_ARGUMENTS):
            raise BuildError(
                f"`tb.Step` has no option '{option}'. Use one of these: {', '.join(STEP_ARGUMENTS)}."
            )
        if isinstance(source, Pipeline):
            raise BuildError(
                "A pipeline cannot be a step of another pipeline directly. Build it into the same repository "
                "first, and then use its model name as the step."
            )
        self.source = source
        self.name = name
        self.inputs = [inputs] if isinstance(inputs, str) else inputs
        self.options = options


class Pipeline:
    """Several steps that Triton runs as one model, called an ensemble.

    Pass a pipeline to `build`. Each step becomes a model named `NAME_STEP`, where `NAME` is the name of the
    ensemble. Unless a `Step` lists its `inputs`, the steps are connected as follows:

    - The first step receives the pipeline's inputs.
    - A function or spec receives the outputs of the previous step: one output directly, or several as a dict.
    - A network's inputs receive the earlier tensors that have the same names. If exactly one input and one
      output of the previous step remain, those two are connected.

    Args:
        *steps: The steps, in order. Each is a `Step`, or anything that `Step` accepts as its `source`.
        outputs: The tensors to return: one name, a list of names, or a dict that maps output names to tensor
            names. A tensor is written as `"logits"` or as `"step.logits"`. By default, the pipeline returns every
            output that no step uses.

    Attributes:
        steps: The steps, as a tuple of `Step`.
        outputs: The tensors to return, or None for the default. A single name is stored as a list.

    Raises:
        BuildError: There are no steps, or a step is itself a `Pipeline`.

    Examples:
        >>> def label(scores):
        ...     return np.array(["cat", "dog"])[scores.argmax(1)]
        >>> built = tb.build(tb.Pipeline(model, label), "pets", name="classify", examples=[x])
        >>> built.models
        ['classify', 'classify_label', 'classify_linear']
    """

    def __init__(self, *steps: Any, outputs: Mapping[str, str] | Sequence[str] | None = None) -> None:
        if not steps:
            raise BuildError(
                "The pipeline has no steps. Pass at least one function, spec or model to `tb.Pipeline`."
            )
        self.steps = tuple(step if isinstance(step, Step) else Step(step) for step in steps)
        self.outputs = [outputs] if isinstance(outputs, str) else outputs
