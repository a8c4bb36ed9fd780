"""Archives in S3, each under the hash of its content."""

import contextlib
import json
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.errors import DeployError
from tritonbuild.host.files import human_size
from tritonbuild.repository import archive
from tritonbuild.repository.reader import Repository
from tritonbuild.sagemaker.aws import Aws, code_of, or_none

logger = logging.getLogger(__name__)

# Beside a multi-model endpoint's archives: for each model, its "archive" and the "digests" that it needs.
INDEX_FILE = "tritonbuild-index.json"
Index = dict[str, dict[str, Any]]

_DIGEST_KEY = "tritonbuild-sha256"


@dataclass(frozen=True)
class Upload:
    file: Path
    url: str
    sha256: str
    size: int


def locate(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def default_bucket(aws: Aws) -> str:
    return f"sagemaker-{aws.region}-{aws.account}"


def ensure_default_bucket(aws: Aws) -> None:
    """Its name can be guessed, so someone else may have made it first, to be sent our models."""
    bucket = default_bucket(aws)
    try:
        if or_none(aws.s3.head_bucket, Bucket=bucket, ExpectedBucketOwner=aws.account) is None:
            logger.info("Creating the bucket %s", bucket)
            where = {"CreateBucketConfiguration": {"LocationConstraint": aws.region}}
            aws.s3.create_bucket(Bucket=bucket, **({} if aws.region == "us-east-1" else where))
    except Exception as error:
        if code_of(error) in ("403", "AccessDenied", "BucketAlreadyExists"):
            raise DeployError(
                f"The bucket {bucket} does not belong to account {aws.account}, or you may not list or create it. "
                "Nothing was uploaded. Name a `bucket` of your own."
            ) from error
        if code_of(error) != "BucketAlreadyOwnedByYou":
            raise


def upload(aws: Aws, item: Upload, kms_key: str | None) -> bool:
    """Upload in parts, unless the object is there already. Returns whether it was new."""
    from boto3.s3.transfer import TransferConfig

    place = locate(item.url)
    present = or_none(aws.s3.head_object, **place)
    is_same = present and present["Metadata"].get(_DIGEST_KEY) == item.sha256
    if is_same and (not kms_key or present.get("SSEKMSKeyId")):
        logger.info("%s is there already", item.url)
        return False
    extra = {"Metadata": {_DIGEST_KEY: item.sha256}, **_write_options(aws, item.url, kms_key)}
    parts = TransferConfig(multipart_chunksize=16 << 20, max_concurrency=6)
    aws.s3.upload_file(str(item.file), **place, ExtraArgs=extra, Callback=_progress(item), Config=parts)
    return present is None


def encryption(kms_key: str | None) -> dict[str, str]:
    return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}


def _write_options(aws: Aws, url: str, kms_key: str | None) -> dict[str, str]:
    options = encryption(kms_key)
    if locate(url)["Bucket"] == default_bucket(aws):
        options["ExpectedBucketOwner"] = aws.account
    return options


def read_head(aws: Aws, url: str, folder: Path) -> Repository:
    """The configs and manifests in an archive, without downloading its weights where we wrote it."""
    found = or_none(aws.s3.get_object, **locate(url))
    if found is None:
        raise DeployError(f"There is no archive at {url}.")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(found["Body"]) as body:
        return archive.read_head(body, folder)


def read_index(aws: Aws, prefix: str) -> Index:
    found = or_none(aws.s3.get_object, **locate(prefix + INDEX_FILE)) if aws.has_credentials else None
    return json.load(found["Body"]) if found else {}


def archives_in(index: dict[str, Any]) -> set[str]:
    """Each model's archive, and the "earlier" one that an unchecked deployment kept."""
    return {entry[key] for entry in index.values() for key in ("archive", "earlier") if key in entry}


def write_index(aws: Aws, prefix: str, index: Index, kms_key: str | None) -> None:
    body = json.dumps(index, indent=2, sort_keys=True).encode()
    aws.s3.put_object(**locate(prefix + INDEX_FILE), Body=body, **_write_options(aws, prefix, kms_key))


def _progress(item: Upload) -> Callable[[int], None]:
    lock = threading.Lock()
    sent = 0
    logger.info("Uploading %s to %s", human_size(item.size), item.url)

    def advance(count: int) -> None:
        nonlocal sent
        with lock:
            before, sent = sent, sent + count
            if 10 * sent // item.size > 10 * before // item.size:
                logger.info("Uploaded %d%% of %s", 100 * sent // item.size, human_size(item.size))

    return advance
