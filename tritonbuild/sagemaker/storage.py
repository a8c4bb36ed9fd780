"""Stores archives in S3, each under the hash of its content."""

import contextlib
import json
import logging
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tritonbuild.errors import DeployError
from tritonbuild.host.files import human_size
from tritonbuild.repository import archive
from tritonbuild.repository.reader import Repository
from tritonbuild.sagemaker.aws import Aws, code_of, or_none

logger = logging.getLogger(__name__)

# This file is stored next to a multi-model endpoint's archives. For each model, it lists the current "archive"
# and the "digests" of the signed manifests in that archive.
INDEX_FILE = "tritonbuild-index.json"
Index = dict[str, dict[str, Any]]
EARLIER_FILE = "tritonbuild-earlier.json"

_DIGEST_KEY = "tritonbuild-sha256"


@dataclass(frozen=True)
class Upload:
    """An archive that a deployment uploads to S3, as listed in `Plan.uploads`.

    Attributes:
        file: The local path of the archive. Unless you passed an archive to `deploy`, this is a temporary file
            that no longer exists after a dry run.
        url: The `s3://` URL that the archive is uploaded to.
        sha256: The SHA-256 hash of the archive, in hexadecimal.
        size: The size of the archive in bytes.

    Examples:
        >>> plan = sagemaker.deploy(repo, role="SageMakerRole", instance_type="ml.g4dn.xlarge", dry_run=True)
        >>> plan.uploads[0].url
        's3://sagemaker-.../tritonbuild/archives/.../model.tar.gz'
    """

    file: Path
    url: str
    sha256: str
    size: int


@dataclass(frozen=True)
class Earlier:
    """The config and the index that a multi-model endpoint had before its last change, and the key of its files."""

    config: str
    index: Index
    kms_key: str | None


def locate(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def default_bucket(aws: Aws) -> str:
    return f"sagemaker-{aws.region}-{aws.account}"


def ensure_default_bucket(aws: Aws) -> None:
    """Create the default bucket if it does not exist, and verify that it belongs to this account.

    Its name is predictable, so an attacker could have created it first in order to receive the models.
    """
    bucket = default_bucket(aws)
    try:
        if or_none(aws.s3.head_bucket, Bucket=bucket, ExpectedBucketOwner=aws.account) is None:
            logger.info("Creating the bucket %s", bucket)
            where = {"CreateBucketConfiguration": {"LocationConstraint": aws.region}}
            aws.s3.create_bucket(Bucket=bucket, **({} if aws.region == "us-east-1" else where))
    except Exception as error:
        if code_of(error) in ("403", "AccessDenied", "BucketAlreadyExists"):
            raise DeployError(
                f"The default bucket '{bucket}' cannot be used. Either it does not belong to the account "
                f"{aws.account}, or you do not have permission to list or create it. Nothing was uploaded. "
                "Set the argument `bucket` to a bucket that you own."
            ) from error
        if code_of(error) != "BucketAlreadyOwnedByYou":
            raise


def upload(aws: Aws, item: Upload, kms_key: str | None) -> bool:
    """Upload an archive unless it is already in S3. Returns whether this created a new object."""
    from boto3.s3.transfer import TransferConfig

    place = locate(item.url)
    present = or_none(aws.s3.head_object, **place)
    is_same = present and present["Metadata"].get(_DIGEST_KEY) == item.sha256
    if is_same and (not kms_key or present.get("SSEKMSKeyId")):
        logger.info("Skipping the upload, because %s already exists", item.url)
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
    """Read the configs and manifests in an archive. If tritonbuild wrote it, the weights are not downloaded."""
    found = or_none(aws.s3.get_object, **locate(url))
    if found is None:
        raise DeployError(f"There is no archive at {url}. Check the URL, or upload the archive there.")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(found["Body"]) as body:
        return archive.read_head(body, folder)


def read_index(aws: Aws, prefix: str) -> Index:
    found = or_none(aws.s3.get_object, **locate(prefix + INDEX_FILE))
    return json.load(found["Body"]) if found else {}


def read_earlier(aws: Aws, prefix: str) -> Earlier | None:
    found = or_none(aws.s3.get_object, **locate(prefix + EARLIER_FILE))
    return Earlier(**json.load(found["Body"])) if found else None


def kept_archives(aws: Aws, prefix: str) -> set[str]:
    """Return the names of the archives that a multi-model endpoint serves, or would serve after a rollback."""
    earlier = read_earlier(aws, prefix)
    entries = [*read_index(aws, prefix).values(), *(earlier.index.values() if earlier else ())]
    # The first release named a second archive in an entry, as "earlier".
    return {entry[key] for entry in entries for key in ("archive", "earlier") if key in entry}


def write_index(aws: Aws, prefix: str, index: Index, kms_key: str | None) -> None:
    _write_json(aws, prefix + INDEX_FILE, index, kms_key)


def write_earlier(aws: Aws, prefix: str, earlier: Earlier) -> None:
    _write_json(aws, prefix + EARLIER_FILE, asdict(earlier), earlier.kms_key)


def _write_json(aws: Aws, url: str, value: dict[str, Any], kms_key: str | None) -> None:
    body = json.dumps(value, indent=2, sort_keys=True).encode()
    aws.s3.put_object(**locate(url), Body=body, **_write_options(aws, url, kms_key))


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
