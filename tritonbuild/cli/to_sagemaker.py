"""Runs the `deploy`, `rollback` and `delete` commands for SageMaker. `given` holds a command's parameters."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from json import dumps
from typing import Any

import typer

from tritonbuild.cli.building import split_pairs
from tritonbuild.cli.output import print_json, progress, with_flags
from tritonbuild.errors import DeployError


def deploy(given: Mapping[str, Any]) -> None:
    _check_options(given)
    with progress():
        from tritonbuild import sagemaker
        from tritonbuild.client.reading import parse_json

        image_config, autoscaling = given["image_config"], given["autoscaling"]
        options = {**settings(given), "wait": given["wait"], "dry_run": given["dry_run"]}
        options.update(
            image_config=image_config and parse_json(image_config, "--image-config"),
            autoscaling=autoscaling and sagemaker.Autoscaling(*_parse_autoscaling(autoscaling)),
            multi_model=given["multi_model"] or None,
            replay=None if given["replay"] else False,
        )
        result: Any
        if given["server"] == "djl":
            from tritonbuild.djl import DJLModel

            own = {
                key: _djl_value(key, text)
                for key, text in split_pairs(given["option"], "=", "--option").items()
            }
            model = DJLModel(given["source"], **{"image_uri": options.pop("image", None), **own})
            result = model.deploy(**options)
        else:
            result = sagemaker.deploy(given["source"], **options)
    if given["dry_run"]:
        print(dumps(asdict(result), default=str) if given["json"] else result)
    elif given["json"]:
        print_json(
            {"endpoint": result.name, "status": result.status, "checks": [asdict(c) for c in result.checks]}
        )
    else:
        print(f"{result.name} is {result.status}")
        for check in result.checks:
            print(f"{check.name}: {with_flags(check)}")


def find(given: Mapping[str, Any]) -> Any:
    from tritonbuild import sagemaker

    return sagemaker.Endpoint(given["endpoint_name"], _open_session(given["region"], given["profile"]))


def settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the AWS session, and the command's options that have the same names in the Python API."""
    from tritonbuild.sagemaker.settings import SETTING_NAMES

    return {
        **{name: given[name] for name in SETTING_NAMES if given.get(name) not in (None, ())},
        "session": _open_session(given["region"], given["profile"]),
        "tags": split_pairs(given["tags"], "=", "--tag"),
        "environment": split_pairs(given["setenv"], "=", "--setenv"),
    }


def _check_options(given: Mapping[str, Any]) -> None:
    for flag, value in (("--role", given["role"]), ("--instance-type", given["instance_type"])):
        if value is None:
            raise typer.BadParameter(
                f"SageMaker requires {flag}. Add it, or choose another platform with --to."
            )
    if given["option"] and given["server"] != "djl":
        raise typer.BadParameter("--option sets DJL options. Add --server djl, or remove --option.")
    if not given["wait"] and (given["autoscaling"] or given["multi_model"]):
        raise typer.BadParameter(
            f"{'--autoscaling' if given['autoscaling'] else '--multi-model'} can be applied only after the endpoint "
            "is in service. Remove --no-wait."
        )


def _open_session(region: str | None, profile: str | None) -> Any:
    from tritonbuild.sagemaker.aws import open_session

    session = open_session(region, profile)
    if not session.region_name:
        raise DeployError(
            "No AWS region is set. Add --region, as in --region us-west-2, or set AWS_DEFAULT_REGION."
        )
    return session


def _djl_value(name: str, text: str) -> Any:
    if name == "dependencies":
        return text.split(",")
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if re.fullmatch(r"-?\d+", text) and not name.startswith("option.") else text


def _parse_autoscaling(text: str) -> tuple[int, int, float]:
    try:
        minimum, maximum, target = text.split(",")
        return int(minimum), int(maximum), float(target)
    except ValueError:
        raise typer.BadParameter(
            f"'{text}' is not MIN,MAX,TARGET. For example, use 1,4,600.", param_hint="--autoscaling"
        ) from None
