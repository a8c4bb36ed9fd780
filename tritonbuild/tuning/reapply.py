"""Marks tuned settings as part of a project's build, and applies them again when a model is rebuilt."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonbuild.builder.publish.staging import staging_area
from tritonbuild.errors import BuildError
from tritonbuild.parity.comparator import Outcome
from tritonbuild.parity.policy import Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.manifest import Manifest, read_manifest
from tritonbuild.repository.reader import Repository, with_dependencies
from tritonbuild.repository.signing import is_signed, rewrite_manifest
from tritonbuild.server.api import serve
from tritonbuild.tuning.outputs import compare_outputs
from tritonbuild.tuning.saved import NUMBERS, TUNED_FILE
from tritonbuild.tuning.settings import Knobs, Settings, threads_key
from tritonbuild.tuning.variants import Variants
from tritonbuild.tuning.workload import make_workload

logger = logging.getLogger(__name__)

# Settings that were measured together, with the generated values that they depend on.
_LAYOUT = ("instances", "threads")
_BATCHING = ("delay_us", "batch", "max_batch_size")


def adopt(folder: Path, settings: Settings, saved: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Record tuned settings as generated ones, so that a rebuild does not take them for manual edits.

    Returns the entry for the saved file. `saved` is the entry that the settings came from, unless they are new.
    """
    manifest = _manifest(folder)
    knobs = _knobs(folder, configs.parse(manifest.generated_config))
    built = manifest.tuned.get("built") or _values(knobs)
    settings = _where_possible(settings, knobs.present)
    precision = settings.precision.value if settings.precision else manifest.tuned.get("precision")
    entry = dict(saved or {"built": built, "tuned": {**settings.to_json(), "precision": precision}})
    generated = configs.render(knobs.config(settings))
    tuned = {"saved": entry, "built": built, "precision": precision}
    rewrite_manifest(folder, replace(manifest, generated_config=generated, tuned=tuned))
    return entry


def reapply(
    repository: Repository,
    name: str,
    saved: Mapping[str, Any],
    tolerance: Tolerances,
    may_set_instances: bool,
) -> None:
    """Apply the saved settings to a model that was just built, and to its parts.

    A setting that the user has changed since the tuning is left as it is. Unless the model's keys or code
    `may_set_instances`, different instances can only come from building on another machine.
    """
    names = with_dependencies(repository, [name])
    own = [n for n in names if n in saved and (n == name or _owner(repository.path / n) == name)]
    if not own:
        return
    with staging_area(repository.path) as stage:
        variants = Variants(repository, names, stage)
        knobs = {n: _knobs(repository.path / n, repository.config(n)) for n in own}
        settings = {n: _still_valid(repository.path / n, saved[n], may_set_instances) for n in own}

        def make() -> Repository:
            return variants.make({n: (knobs[n].config(s), s.precision) for n, s in settings.items()})

        try:
            reduced = {n: s.precision for n, s in settings.items() if s.precision}
            for part, precision in reduced.items():
                variants.reduce(part, precision, tolerance)
            trial = make()
            if reduced and name not in settings:
                outcome = _compare(repository, trial, name, max(reduced.values()), tolerance)
                variants.record_accuracy(trial, name, outcome)
        except BuildError as error:
            logger.warning("Model '%s' was built without the precision in %s. %s", name, TUNED_FILE, error)
            settings = {n: replace(s, precision=None) for n, s in settings.items()}
            trial = make()
        for part, applied in settings.items():
            logger.info("Applying the tuned settings of '%s': %s", part, applied)
            adopt(trial.path / part, applied, saved[part])
        variants.publish(trial)


def _compare(
    built: Repository, trial: Repository, name: str, precision: Precision, tolerance: Tolerances
) -> Outcome:
    """Check the outputs of an ensemble whose steps have a reduced precision."""
    with (
        serve(built, models=[name]) as old,
        serve(trial, models=[name]) as new,
        old.client(name) as before,
        new.client(name) as after,
    ):
        return compare_outputs(
            before, after, make_workload(before, built, None, None, "tune"), precision, tolerance
        )


def _still_valid(folder: Path, entry: Mapping[str, Any], may_set_instances: bool) -> Settings:
    now = _values(_knobs(folder, configs.parse(_manifest(folder).generated_config)))
    built, tuned = entry["built"], {**entry["built"], **entry["tuned"]}
    present = _knobs(folder, configs.read(folder / configs.CONFIG_FILE)).present
    chosen = {}
    for what, keys in (("instances and threads", _LAYOUT), ("batching", _BATCHING)):
        if all(tuned.get(key) == built.get(key) for key in keys):
            continue
        if all(now[key] == built.get(key) for key in keys) or (keys is _LAYOUT and not may_set_instances):
            chosen.update({key: tuned[key] for key in keys if key in NUMBERS})
        else:
            logger.warning(
                "Model '%s' now has other settings for its %s than when it was tuned, so those in %s were not "
                "applied. Tune it again, or remove it from that file.",
                folder.name,
                what,
                TUNED_FILE,
            )
    precision = Precision(tuned["precision"]) if tuned["precision"] else None
    return _where_possible(replace(present, **chosen, precision=precision), present)


def _where_possible(settings: Settings, present: Settings) -> Settings:
    """Keep the present instances and threads where either side cannot set them, as on a GPU."""
    kept = {key: getattr(present, key) for key in _LAYOUT}
    return replace(settings, **{k: v for k, v in kept.items() if v is None or getattr(settings, k) is None})


def _knobs(folder: Path, config: ModelConfig) -> Knobs:
    return Knobs(folder.name, config, config, threads_key(config, is_signed(folder)))


def _values(knobs: Knobs) -> dict[str, Any]:
    return {key: getattr(knobs.present, key) for key in NUMBERS} | {
        "max_batch_size": knobs.stored.max_batch_size
    }


def _manifest(folder: Path) -> Manifest:
    manifest = read_manifest(folder)
    assert manifest is not None
    return manifest


def _owner(folder: Path) -> str | None:
    manifest = read_manifest(folder)
    return manifest.owner if manifest else None
