"""Parsing of the label of each scene or point: a class, several classes or a number."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from geoload.catalog.diagnostics import Diagnostics
from geoload.catalog.tables.class_table import ClassTable
from geoload.catalog.tables.decimals import has_decimal_comma, is_integer_text, parse_number, replace_decimal_commas
from geoload.catalog.tables.label_lists import split_labels
from geoload.catalog.tables.scene_table import SceneTable
from geoload.config.location import ConfigLocation
from geoload.config.model import Config
from geoload.errors import AmbiguousSourceError, ConfigError
from geoload.model.scenes import IGNORE_INDEX, SceneLabels
from geoload.model.types import LabelKind
from geoload.utils.formatting import format_list
from geoload.utils.types import Array

MAX_LABEL_CLASSES = 100_000
_FORMATTED_NUMBER = re.compile(r"[-+\u2212(]?[$€£]? ?[0-9][0-9.,' \u00a0\u202f]* ?[%€)]?")
_MISSING_VALUE_TEXTS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "NULL", "null", "#REF!", "#VALUE!")
_INTEGER_PAIR = re.compile(r"(0|[1-9][0-9]*),(0|[1-9][0-9]*)")


@dataclass(frozen=True)
class _LabelColumn:
    """Unparsed labels, with the context that error messages need."""

    texts: Sequence[str]
    path: str
    describe_label: Callable[[int], str]  # It names a label by its index, for errors.
    has_config: bool

    def create_error(self, index: int, explanation: str) -> ConfigError:
        return ConfigError(f"{self.describe_label(index)} is {self.texts[index]!r}{explanation}", path=self.path)

    def create_kind_error(self, index: int, explanation: str, config_hint: str) -> ConfigError:
        """Return the error for labels whose kind is ambiguous. `config_hint` says how `label_kind` resolves it."""
        if not self.has_config:
            return self.create_error(index, f"{explanation} To ignore the labels, rename their column.")
        error = self.create_error(index, f"{explanation} {config_hint}")
        return AmbiguousSourceError(str(error), ("label_kind",), path=self.path)


def parse_scene_labels(
    texts: dict[str, str], table: SceneTable | None, config: Config, location: ConfigLocation, diagnostics: Diagnostics
) -> SceneLabels:
    """Return the labels of the scenes. `texts` has the unparsed label of each scene id, in scene order."""
    scene_ids = list(texts)
    label_table = table if table and "label" in table.columns else None

    def describe_label(index: int) -> str:
        if label_table:
            return f"{label_table.format_row_location(scene_ids[index])}: label"
        return f"Scene {scene_ids[index]!r}: label"

    path = label_table.path if label_table else location.path
    column = _LabelColumn(list(texts.values()), path, describe_label, has_config=True)
    classes = ClassTable.from_config(config.classes, (), location.join_key("classes")) if config.classes else None
    labels = _parse_column(column, config.label_kind, classes, diagnostics)
    unlabeled_scene_ids = [scene_id for scene_id, text in texts.items() if not text.strip("; ")]
    if unlabeled_scene_ids and labels.kind != "multi":
        diagnostics.report_warning(
            f"These scenes have no label, and get {IGNORE_INDEX} (NaN in regression): "
            f"{format_list(unlabeled_scene_ids, 5)}."
        )
    return labels


def parse_labels(texts: Sequence[str], path: str, class_names: list[str] | None = None) -> SceneLabels:
    """Return the labels that `texts` represent, in their order, by the rules for scene labels.

    `path` is the file that contains them. `class_names` fixes the classes and their order; other labels are errors.
    """
    column = _LabelColumn(texts, path, lambda index: f"{path}: the label of point {index + 1:,}", has_config=False)
    classes = ClassTable.from_config(class_names, (), ConfigLocation(path)) if class_names else None
    return _parse_column(column, None, classes, Diagnostics())


def _parse_column(
    column: _LabelColumn, kind: LabelKind | None, classes: ClassTable | None, diagnostics: Diagnostics
) -> SceneLabels:
    """Parse the labels. A `kind` or `classes` that is None is inferred from the texts."""
    class_values = classes.index_by_value if classes else {}
    label_lists, has_lists = split_labels(column.texts, class_values, column.describe_label, column.path)
    if kind is None and has_lists:
        kind = "multi"
    if kind is None:
        kind = "single" if classes else _infer_kind(column)
    multiple_index = next((index for index, labels in enumerate(label_lists) if len(labels) > 1), None)
    if kind != "multi" and multiple_index is not None:
        raise column.create_error(multiple_index, ". Keep one, or set `label_kind: multi`.")
    if kind == "regression":
        return SceneLabels(kind=kind, classes=None, values=_parse_numbers(column))

    if classes is None:
        distinct_labels = {label for labels in label_lists for label in labels}
        classes = ClassTable.from_values(distinct_labels, (), ConfigLocation(column.path))
    class_lists = []
    for index, labels in enumerate(label_lists):
        class_indices = []
        with diagnostics.collect_errors():
            class_indices = [classes.get_index(label, column.describe_label(index), column.path) for label in labels]
        class_lists.append([class_index for class_index in class_indices if class_index is not None])
    if kind == "single":
        values = np.array([indices[0] if indices else IGNORE_INDEX for indices in class_lists])
        return SceneLabels(kind=kind, classes=classes.names, values=values)
    return SceneLabels(kind=kind, classes=classes.names, values=_encode_multi_hot(class_lists, classes, column.path))


def _parse_numbers(column: _LabelColumn) -> Array:
    texts = replace_decimal_commas(column.texts, column.describe_label, column.path)
    invalid_index = next((index for index, text in enumerate(texts) if text and parse_number(text) is None), None)
    if invalid_index is not None:
        raise column.create_error(invalid_index, ". Write a number such as 0.5, or leave it empty.")
    return np.array([text or "nan" for text in texts], np.float32)


def _encode_multi_hot(class_lists: list[list[int]], classes: ClassTable, path: str) -> Array:
    """Return a boolean (label, class) array that is True for each class in `class_lists`."""
    class_indices = [class_index for indices in class_lists for class_index in indices]
    min_index = min(class_indices, default=0)
    max_index = max(class_indices, default=0)
    if min_index < 0 or max_index >= MAX_LABEL_CLASSES:
        raise ConfigError(
            f"{path}: numbered labels run from {min_index} to {max_index}. List them in `classes`.", path=path
        )
    class_count = len(classes.names) if classes.names else max_index + 1
    values = np.zeros((len(class_lists), class_count), np.bool_)
    row_indices = np.repeat(np.arange(len(class_lists)), [len(indices) for indices in class_lists])
    values[row_indices, class_indices] = True
    return values


def _infer_kind(column: _LabelColumn) -> LabelKind:
    """Return `single` or `regression` for labels of which none is a list."""
    texts = {index: text for index, text in enumerate(column.texts) if text}
    comma_indices = [index for index, text in texts.items() if has_decimal_comma(text)]
    word_indices = [
        index for index, text in texts.items() if parse_number(text) is None and not has_decimal_comma(text)
    ]
    # A unit, a thousands separator or an "NA" must not turn a column of numbers into classes.
    suspect_indices = [index for index in word_indices if _FORMATTED_NUMBER.fullmatch(texts[index])]
    if word_indices and not suspect_indices:
        suspect_indices = word_indices if 2 * len(word_indices) <= len(texts) else comma_indices
    if suspect_indices:
        raise column.create_kind_error(
            suspect_indices[0],
            ", among what look like numbers. Write plain numbers such as 0.5 and leave unknown ones empty.",
            "If these are classes, set `label_kind: single`.",
        )
    placeholder_index = next((index for index in word_indices if texts[index] in _MISSING_VALUE_TEXTS), None)
    if placeholder_index is not None:
        raise column.create_kind_error(
            placeholder_index,
            ", which may be a class or a missing label. Leave missing labels empty.",
            "If it is a class, set `label_kind: single`.",
        )
    if word_indices:
        return "single"
    if comma_indices and _could_be_class_pairs(list(texts.values())):
        raise column.create_kind_error(
            comma_indices[0],
            ", which may be a number or two classes. Write a decimal point, or join classes with `;`.",
            "If these are numbers, set `label_kind: regression`.",
        )
    non_integer_indices = [index for index, text in texts.items() if not text.lstrip("+-").isdigit()]
    if not non_integer_indices:
        return "single"
    if all(
        is_integer_text(text.replace(",", ".")) for text in texts.values()
    ):  # pandas writes 1.0 if a label is missing.
        raise column.create_kind_error(
            non_integer_indices[0],
            ", and all have integer values, so they may be classes or numbers. Write classes as integers.",
            "Or set `label_kind: single` or `regression`.",
        )
    return "regression"


def _could_be_class_pairs(texts: list[str]) -> bool:
    """Return whether `texts` also read as class numbers joined by commas, in which some class occurs on both sides."""
    first_classes = set()
    second_classes = set()
    for text in texts:
        pair = _INTEGER_PAIR.fullmatch(text)
        if pair and pair[1] != pair[2]:
            first_classes.add(pair[1])
            second_classes.add(pair[2])
        elif text.isdigit():
            first_classes.add(text)
        else:
            return False
    return not first_classes.isdisjoint(second_classes)
