"""Writes objects as YAML that kubectl reads in the same way as PyYAML."""

import re
from collections.abc import Iterable

import yaml

from tritonbuild.kubernetes.objects import Object


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# PyYAML quotes only the strings that it would read as another type. kubectl also converts these, such as y and 1e3.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile(r"[yYnN]\Z"), list("yYnN"))
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.][\da-fA-FxXoO_.+-]*\Z"), list("-+.0123456789")
)


def to_yaml(objects: Iterable[Object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=120)
