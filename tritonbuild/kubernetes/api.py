"""The public functions `manifests` and `deploy`."""

import os
from collections.abc import Mapping
from typing import Any

from tritonbuild.errors import DeployError
from tritonbuild.kubernetes.deployment import Deployment
from tritonbuild.kubernetes.objects import Keys, kserve_objects, standard_objects
from tritonbuild.kubernetes.release import release
from tritonbuild.kubernetes.settings import read_settings
from tritonbuild.kubernetes.workload import describe
from tritonbuild.parity.policy import Tolerance
from tritonbuild.repository.reader import Repository


def manifests(
    repo: Repository | str | os.PathLike[str],
    image: str,
    *,
    name: str | None = None,
    namespace: str | None = None,
    replicas: int = 1,
    kserve: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Return the Kubernetes objects that run an image from `tb.containerize`.

    The pods meet the "restricted" Pod Security level. They have startup, readiness and liveness probes, shared
    memory, and annotations for Prometheus. The objects refer to Secrets for the keys, which you must create, and
    never contain a key. This function needs neither a cluster nor the `kubernetes` extra. For every argument under
    "Keyword Args", None selects the default.

    Args:
        repo: The model repository that the image was built from, or its path.
        image: The image's name, as the cluster pulls it.
        name: The name of the objects, with at most 63 lowercase letters, digits and hyphens. The default is
            `tritonbuild-MODEL` or, for several models, `tritonbuild-FOLDER`.
        namespace: The namespace of the objects. By default, they do not name one.
        replicas: The number of pods or, with `max_replicas`, the minimum number.
        kserve: If True, return an `InferenceService` for KServe 0.16 or later, instead of a Deployment and a Service.

    Keyword Args:
        models (Sequence[str]): The models that clients call, if the image was built with only some of the
            repository's models. By default, they are all the models that no other model calls.
        cpu (float | str): The cores that each pod requests, such as 2 or "500m". The default is a quarter of a core
            for each thread of the busiest model. There is no limit.
        memory (str): The memory that each pod requests and is limited to, such as "4Gi". By default, the request is
            estimated from the models' files and instances, and there is no limit.
        gpus (int): The number of GPUs for each pod. By default, it is the number that the models require, which is
            0 for models that were built with the device "auto".
        shm_size (str): The limit for `/dev/shm`, such as "2Gi". The default is 1Gi plus 64Mi for each instance of a
            Python model.
        node_selector (Mapping[str, str]): Labels that a node must have to run the pods.
        environment (Mapping[str, str]): Environment variables for the container. A variable that looks like a
            secret is rejected. Use `env_secrets` for those.
        env_secrets (Sequence[str]): The names of Secrets whose entries become environment variables.
        args (Sequence[str]): Additional arguments for `tritonserver`.
        signing_secret (str): The Secret whose entry `signing.key` is the key of the signed models. The default is
            `NAME-signing-key`.
        api_key_secret (str): The Secret whose entry `api-key` callers must send as a bearer token. Only a gateway
            checks a key, so a pod whose image has none never becomes ready. By default, an image with a gateway
            reads the Secret `NAME-api-key`, and any other image has no key.
        api_key (bool): If False, a gateway accepts callers without a key.
        pull_secrets (Sequence[str]): The names of Secrets with the credentials for a private registry.
        max_replicas (int): The maximum number of pods. This adds an autoscaler, which needs a metrics adapter in
            the cluster. With `kserve`, KServe's own autoscaler is used. By default, the number of pods is fixed.
        queue_ms (int): The mean time in Triton's queue, in milliseconds, above which the autoscaler adds pods.
            The default is 50. It cannot be combined with `kserve`.
        disruption_budget (bool): If True, add a budget that lets node maintenance evict only one pod at a time.
        startup_timeout (int): The time that each pod has to become ready, in seconds. The default is 600.

    Returns:
        The objects as dicts, for `yaml.safe_dump_all` or for your own changes.

    Raises:
        DeployError: A setting is invalid, or Triton would fail to load a model.

    Examples:
        >>> from tritonbuild import kubernetes
        >>> objects = kubernetes.manifests(repo, "registry.example.com/ranker:1", name="ranker", replicas=2)
        >>> [(item["kind"], item["metadata"]["name"]) for item in objects]
        [('Deployment', 'ranker'), ('Service', 'ranker')]
    """
    settings = read_settings(image, {**options, "name": name, "namespace": namespace, "replicas": replicas})
    if settings.api_key not in (None, False):
        raise DeployError(
            "A manifest never contains a key, so the argument `api_key` can only be False. Put the key in a Secret, "
            "and name it with `kubernetes.manifests(api_key_secret=...)`."
        )
    if kserve and options.get("queue_ms") is not None:
        raise DeployError(
            "The arguments `queue_ms` and `kserve` cannot be combined, because KServe has its own autoscaler. "
            "Remove one."
        )
    workload = describe(repo, settings)
    keys = Keys(
        (settings.signing_secret or f"{workload.name}-signing-key") if workload.signed_models else None,
        settings.api_key_secret or f"{workload.name}-api-key",
        needs_gateway=settings.api_key_secret is not None,
        is_open=settings.api_key is False,
    )
    return (kserve_objects if kserve else standard_objects)(workload, keys)


def deploy(
    repo: Repository | str | os.PathLike[str],
    image: str,
    *,
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    replay: bool = True,
    tolerance: Tolerance | Mapping[str, Tolerance] | None = None,
    **options: Any,
) -> Deployment:
    """Deploy an image from `tb.containerize` to Kubernetes, after checking its outputs there.

    This starts one candidate pod that gets no traffic, sends it up to 64 of the examples stored by the build, and
    compares the outputs with the source model's. It then applies the objects that `manifests` describes, with the
    image pinned to the digest that was checked, and waits until only new pods get traffic. If a step fails or is
    interrupted, the previous version keeps serving, and what this call created is removed.

    Settings are not inherited from the previous deployment, except for the number of replicas and the API key, so
    pass all of them each time. Requires the `kubernetes` extra.

    Args:
        repo: The model repository that the image was built from, or its path.
        image: The image's name, as the cluster pulls it.
        kubeconfig: The path of the kubeconfig. The default is `KUBECONFIG`, then `~/.kube/config`, and then the
            service account of the pod that this program runs in.
        context: The context to use. By default, it is the kubeconfig's current context.
        replay: Whether to send the stored examples to the candidate pod and compare the outputs.
        tolerance: The tolerance for the replay, for all outputs or by output name. The default is the same as for
            `sagemaker.deploy`.
        **options: Any argument of `manifests` except `kserve`. Those under "Keyword Args" behave differently here.

    Keyword Args:
        namespace (str): An existing namespace. By default, it is the namespace of the context, or else "default".
        replicas (int): The number of pods or, with `max_replicas`, the minimum number. By default, a new deployment
            has 1, and an existing one keeps its number.
        signing_secret (str): The Secret with the key of the signed models. By default, a Secret is created from
            your signing key.
        api_key (str | bool): The key that callers must send, which is stored in a Secret, or False for no key. The
            default is the environment variable `TRITONBUILD_API_KEY`, and then the previous version's setting.
            Without either, an image with a gateway gets a random key. If a key is set and the image has no gateway
            to check it, the deployment fails.

    Returns:
        The `Deployment`, whose `checks` contain the result of the replay.

    Raises:
        DeployError: A setting is invalid, an object with this name belongs to someone else, a request to Kubernetes
            failed, or the new pods did not start or returned wrong outputs. The message includes the pod's events
            and the end of its log.
        SignatureError: A signed model does not match its signature.

    Examples:
        >>> deployment = kubernetes.deploy(repo, image, name="ranker")
        >>> [check.status for check in deployment.checks]
        ['passed']
        >>> with deployment.client() as client:
        ...     client.predict(x).shape
        (3, 2)
        >>> deployment.delete()
    """
    if options.pop("kserve", False):
        raise DeployError(
            "An InferenceService is rolled out by KServe, so it cannot be deployed here. Write its manifest with "
            "`kubernetes.manifests(kserve=True)`, and apply that with kubectl."
        )
    workload = describe(repo, read_settings(image, options))
    namespace = workload.settings.namespace
    deployment = Deployment(workload.name, namespace=namespace, kubeconfig=kubeconfig, context=context)
    deployment.checks = release(deployment._cluster, workload, replay, tolerance)
    return deployment
