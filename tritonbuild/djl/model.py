"""`DJLModel`."""

import contextlib
import logging
import os
import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, overload

from packaging.version import Version

from tritonbuild.checks.images import is_gpu_instance
from tritonbuild.deploy.bundle import Bundle
from tritonbuild.djl import contents, engines, images, properties
from tritonbuild.djl.endpoint import Endpoint
from tritonbuild.djl.engines import ENTRY_POINT, OUR_ENGINES
from tritonbuild.djl.options import read_options
from tritonbuild.djl.source import locate, read_config
from tritonbuild.errors import DeployError
from tritonbuild.repository import archive
from tritonbuild.repository.reader import Repository
from tritonbuild.sagemaker import api
from tritonbuild.sagemaker.aws import translated
from tritonbuild.sagemaker.content import Content
from tritonbuild.sagemaker.endpoint import carry_out
from tritonbuild.sagemaker.plan import Plan, make_plan, name_endpoint
from tritonbuild.sagemaker.rollout import Rollout
from tritonbuild.sagemaker.settings import read_settings

logger = logging.getLogger(__name__)

_LAST_WITH_S3URL = Version("0.26.0")
_FOR_TRITON = ("name", "also", "image", "multi_model", "replay", "tolerance")


class DJLModel:
    """A model for DJL Serving. Making one checks the options, and asks the network nothing."""

    def __init__(self, model_id: str | os.PathLike[str], *, session: Any = None, **options: Any) -> None:
        """
        Args:
            model_id: A Hub id, with "@revision" if you like; the s3:// prefix of a model's files; or a folder.
            session: A `boto3.Session`, for reading from S3 and for `deploy`.
            options: Those in docs/djl.md, and any key of DJL's own, as in `**{"option.max_model_len": 4096}`.
        """
        self._location, self._session = locate(model_id), session
        self._options = read_options(options)
        self._version = images.choose_version(self._options.djl_version, self._options.image_uri)

    def __repr__(self) -> str:
        return f"DJLModel({self._location.address!r})"

    def serving_properties(self) -> dict[str, str]:
        """What goes into serving.properties. The first call reads the model's config."""
        return self._resolve(self._files())[1]

    def package(self, path: str | os.PathLike[str]) -> Path:
        """Write the archive to a .tar.gz, or as model.tar.gz into a folder, and return its path."""
        files = self._files()
        return self._write(Path(path), files, *self._resolve(files))

    @overload
    def deploy(
        self, *, role: str, instance_type: str, dry_run: Literal[False] = False, **options: Any
    ) -> Endpoint: ...
    @overload
    def deploy(self, *, role: str, instance_type: str, dry_run: Literal[True], **options: Any) -> Plan: ...
    def deploy(
        self,
        *,
        role: str,
        instance_type: str,
        session: Any = None,
        wait: bool = True,
        dry_run: bool = False,
        **options: Any,
    ) -> Endpoint | Plan:
        """Put it on a SageMaker endpoint. The arguments are those of `tritonbuild.sagemaker.deploy`."""
        for name in (name for name in _FOR_TRITON if options.get(name) is not None):
            raise DeployError(
                f"`{name}` is a setting for Triton, so leave it out. DJL's image is its image_uri."
            )
        settings = read_settings({**options, "role": role, "instance_type": instance_type})
        self._session = session or self._session
        files, on_gpu = self._files(), is_gpu_instance(instance_type)
        engine, found = self._resolve(files)
        if not on_gpu and (need := engines.gpu_need(engine, found)):
            raise DeployError(
                f"{need} needs a GPU, and {instance_type} has none. Choose an instance such as ml.g5.xlarge. "
                "The engines ctranslate2, transformers and accelerate run on a CPU."
            )
        if settings.network_isolation and (self._location.kind != "folder" or engine in OUR_ENGINES):
            raise DeployError(
                "DJL downloads the model or its packages as it starts, which network_isolation forbids."
            )
        aws = api.signed_in(self._session, needed=not dry_run)
        pinned = self._version if self._options.djl_version else None
        image = images.choose_image(self._options.image_uri, pinned, engine, on_gpu, aws.region)
        level = self._options.log_level
        environment = {"SERVING_OPTS": f"-Dai.djl.logging.level={level}"} if level else {}
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            with translated("prepare the deployment"):
                name = name_endpoint(self._short_name(), settings)
                earlier = api.present_endpoint(aws, name, settings)
                packed = {name: self._write(scratch / "packed", files, engine, found)}
                content = Content(Bundle(Repository(scratch)), packed, environment=environment)
                plan = make_plan(content, settings, aws, name, image, earlier)
            if dry_run:
                return plan
            rollout = Rollout(aws, plan, content.bundle, settings, earlier)
            return carry_out(Endpoint(name, aws), rollout, stack, wait)

    @cached_property
    def _config(self) -> dict[str, Any]:
        return read_config(self._location, self._session)

    def _files(self) -> dict[str, Path]:
        is_local = self._location.kind == "folder"
        return contents.users_files(self._options, Path(self._location.address) if is_local else None)

    def _resolve(self, files: dict[str, Path]) -> tuple[str, dict[str, str]]:
        """The engine and the properties: the arguments over the user's file, and that over our defaults."""
        options, version = self._options, self._version
        stored = contents.users_properties(files)
        engine, reason = engines.choose_engine(
            options.engine, self._config, {**stored, **options.properties}, version
        )
        engines.check_engine(engine, version)
        selecting = engines.selecting(engine, version)
        own = stored.get(ENTRY_POINT, "")
        handler = contents.users_handler(options, files)
        if own and not own.startswith("djl_python.") and options.entry_point is None:
            handler = own
        if handler and engine in OUR_ENGINES:
            raise DeployError(f"The engine {engine} brings its own handler, so leave {handler} out.")
        if handler:
            selecting[ENTRY_POINT] = handler
        if handler and "option.async_mode" in selecting and handler.endswith(".py"):
            selecting["option.async_mode"] = str(contents.is_asynchronous(handler, files)).lower()
        explicit = (
            selecting if options.engine else {ENTRY_POINT: handler} if handler and options.entry_point else {}
        )
        kept = {key: value for key, value in stored.items() if key not in ("option.model_id", "option.s3url")}
        found = {**selecting, **kept, **explicit, **self._model_properties(), **options.properties}
        engines.check_properties(engine, self._config, found, version)
        logger.info("The engine is %s, %s", engine, reason)
        return engine, found

    def _model_properties(self) -> dict[str, str]:
        """A folder's files are in the archive, where DJL looks unless it is told of another place."""
        for key in self._options.properties.keys() & {"option.model_id", "option.s3url"}:
            raise DeployError(f"{key} follows from model_id, so leave it out.")
        location = self._location
        has_own_key = location.kind == "s3" and self._version <= _LAST_WITH_S3URL
        key = "option.s3url" if has_own_key else "option.model_id"
        revision = {"option.revision": location.revision} if location.revision else {}
        return {} if location.kind == "folder" else {key: location.address, **revision}

    def _write(self, path: Path, files: dict[str, Path], engine: str, found: dict[str, str]) -> Path:
        path = path if path.name.endswith(".tar.gz") else path / "model.tar.gz"
        with tempfile.TemporaryDirectory() as scratch:
            ours = Path(scratch)
            (ours / contents.PROPERTIES_FILE).write_bytes(properties.render(found).encode())
            if engine in OUR_ENGINES:
                contents.write_handler(ours, engine, "converted_for" in self._config, files)
            archive.write_files({**files, **{file.name: file for file in ours.iterdir()}}, path)
        return path

    def _short_name(self) -> str:
        return re.split(r"[/\\]", self._location.address.rstrip("/"))[-1]
