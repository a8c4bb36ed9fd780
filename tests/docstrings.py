"""Runs the examples in the public docstrings as doctests."""

import doctest
import functools

from reference import public


@functools.cache
def public_objects():
    """Every public function, class, method and property, by its full name, such as "tritonbuild.Client.predict"."""
    found = {}
    for module in public.MODULES:
        for name, value in (public.exported(module) | public.result_types(module)).items():
            found[name] = value
            for key, member in public.members(value).items():
                if member.is_function or "property" in member.labels:
                    found[f"{name}.{key}"] = member
    return found


def has_examples(name):
    docstring = public_objects()[name].docstring
    return docstring is not None and ">>>" in docstring.value


def run_examples(name, namespace):
    """Run the examples of one docstring with these names defined, and fail with doctest's report."""
    test = doctest.DocTestParser().get_doctest(
        public_objects()[name].docstring.value, dict(namespace), name, name, 0
    )
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert not runner.run(test, out=report.append).failed, "".join(report)
