"""The trial opening of a generated config, which finds the keys that only the pixels and metadata reveal."""

import re
from dataclasses import replace
from pathlib import Path

from geoload.cache.directory import Cache
from geoload.catalog.diagnostics import Diagnostics
from geoload.config.loading import parse_config
from geoload.config.location import ConfigKey
from geoload.inspection.init.config_template import NO_EXAMPLE, ConfigEntry, ConfigTemplate, replace_nested
from geoload.tileset.open_files import open_config
from geoload.utils.progress import ProgressCallback

_MAX_NOTE_COUNT = 5
# These values let the trial get past an undecided key, to the errors that it would otherwise hide.
_TRIAL_VALUE_BY_KEY: dict[str | int, object] = {
    "allow_overlap": True,
    "background": "ignore",
    "encoding": "latin-1",
    "nodata": "none",
    "offset": 0,
    "pages": "first",
    "quality": "none",
    "scale": 1,
}


def add_trial_results(template: ConfigTemplate, config_path: Path, progress: ProgressCallback) -> None:
    """Open `template`, and add an undecided entry for each key that an error names. Other errors become notes."""
    tried_keys: set[ConfigKey] = set()
    while True:
        diagnostics = _open_with_trial_values(template, config_path, progress)
        # Reversing twice keeps the first error of each key, and orders the keys by their last error.
        error_by_key = {
            error.key: error
            for error in reversed(diagnostics.undecided_errors)
            if error.key and error.key not in tried_keys
        }
        if not error_by_key:
            break
        tried_keys.update(error_by_key)
        for key, error in reversed(error_by_key.items()):
            _add_undecided_entry(template, key, _strip_location(str(error), config_path))
    undecided_messages = {str(error) for error in diagnostics.undecided_errors if error.key}
    messages = [text for text in (*diagnostics.errors, *diagnostics.warnings) if text not in undecided_messages]
    template.notes += [_strip_location(message, config_path) for message in messages[:_MAX_NOTE_COUNT]]


def _open_with_trial_values(template: ConfigTemplate, config_path: Path, progress: ProgressCallback) -> Diagnostics:
    """Open the config and validate a sample of its pixels, collecting all errors."""
    trial_layers = {name: _apply_trial_values(entries) for name, entries in template.layers.items()}
    trial_template = ConfigTemplate(_apply_trial_values(template.top_level_entries), trial_layers)
    diagnostics = Diagnostics(continue_on_error=True)
    with diagnostics.collect_errors():
        config, location = parse_config(trial_template.format_yaml().encode(), config_path)
        cache = Cache.from_environment()
        tileset = open_config(config, location, str(config_path.parent), config_path.stem, cache, progress, diagnostics)
        for backend in tileset.backends.values():
            with diagnostics.collect_errors():
                backend.validate_sample()
    return diagnostics


def _apply_trial_values(entries: list[ConfigEntry]) -> list[ConfigEntry]:
    """Give each undecided entry its example or else its trial value, and drop those that have neither."""
    trial_entries = []
    for entry in entries:
        value = entry.value
        innermost_key = (entry.key, *entry.undecided_subkeys)[-1]
        if entry.is_undecided and not entry.has_example and innermost_key in _TRIAL_VALUE_BY_KEY:
            value = replace_nested(value, entry.undecided_subkeys, _TRIAL_VALUE_BY_KEY[innermost_key])
        if value is not NO_EXAMPLE:
            trial_entries.append(replace(entry, value=value, is_undecided=False))
    return trial_entries


def _add_undecided_entry(template: ConfigTemplate, key: ConfigKey, message: str) -> None:
    """Make `key` undecided. If `template` has an entry for it, that entry's other subkeys are kept."""
    entries = template.top_level_entries
    if key[0] == "layers":
        entries = template.layers[str(key[1])]
        key = key[2:]
    new_entry = ConfigEntry(str(key[0]), NO_EXAMPLE, message.rstrip("."), is_undecided=True, undecided_subkeys=key[1:])
    for index, entry in enumerate(entries):
        if entry.key == new_entry.key:
            entries[index] = _merge_entries(entry, new_entry)
            return
    entries.append(new_entry)


def _merge_entries(old_entry: ConfigEntry, new_entry: ConfigEntry) -> ConfigEntry:
    if not new_entry.undecided_subkeys:
        return new_entry
    if old_entry.is_undecided and not old_entry.undecided_subkeys:  # The whole value is undecided already.
        return replace(old_entry, reason=f"{old_entry.reason}. {new_entry.reason}")
    return replace(new_entry, value=old_entry.value)


def _strip_location(message: str, config_path: Path) -> str:
    """Remove the config's path and line number, which differ in the config that is written."""
    return re.sub(rf"^{re.escape(str(config_path))}(, line [0-9]+)?: ", "", message)
