"""List labelled pictures from a folder per class, from a CSV, or from the competition's layout."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from facetell.engine.classifier import GENERATED, GENUINE
from facetell.engine.data.inventory import LeftOut, is_picture_file, list_media, notice_in, one_split
from facetell.engine.data.labels import ANY_COLUMNS, Columns, find_label_table, read_labels
from facetell.engine.data.locate import locate, portable
from facetell.engine.data.tables import read_text, require_unique, whole_number
from facetell.errors import FacetellError, unknown

_NAMES_FILE = "sources.txt"
_REAL_FOLDER = re.compile(r"(?i)(\d[ _-])?(real|reals|nature|authentic)")


def training_pictures(
    data: Path, only: Sequence[str], left_out: LeftOut | None = None, columns: Columns = ANY_COLUMNS
) -> tuple[pd.DataFrame, tuple[str, ...], tuple[str, ...]]:
    """The table, the classes' names, and what a submission calls each. `only` picks some of the classes."""
    file, left_out = find_label_table(data, is_picture_file), left_out or LeftOut()
    table = _listed(data.absolute(), file, columns, left_out, test=False)
    commonest_last = table["label"].value_counts().index[::-1]
    spellings = {_key(label): whole_number(label) for label in commonest_last}
    labels = sorted(spellings.values(), key=lambda label: (int(label) if label.isdecimal() else -1, _key(label)))
    names = dict(zip(_names(file.with_name(_NAMES_FILE), labels) if file else labels, labels, strict=True))
    if misspelt := [name for name in only if name not in names]:
        raise unknown("class", misspelt[0], names)
    names = {name: label for name, label in names.items() if name in (only or names)}
    if len(names) < 2:
        raise FacetellError(f"{data}: found {len(names)} class(es). Expected a folder for each, or a CSV")
    targets = table["label"].map(_key).map({_key(label): target for target, label in enumerate(names.values())})
    left_out.add(table.loc[targets.isna(), "id"], "not of the chosen classes")
    table = table.assign(target=targets, notice=notice_in(file.parent if file else data)).dropna(subset="target")
    return table.astype({"target": int}).sort_values("id", ignore_index=True), tuple(names), tuple(names.values())


def other_pictures(
    data: Path,
    classes: Sequence[str],
    labels: Sequence[str],
    left_out: LeftOut | None = None,
    columns: Columns = ANY_COLUMNS,
    *,
    test: bool = True,
) -> pd.DataFrame:
    """Labelled pictures, whose classes must be among those of a run."""
    targets = {_key(name): target for names in (classes, labels) for target, name in enumerate(names)}
    if len(classes) == 2 and (real := targets.keys() & GENUINE) and (fake := targets.keys() & GENERATED):
        targets = dict.fromkeys(GENUINE, targets[min(real)]) | dict.fromkeys(GENERATED, targets[min(fake)]) | targets
    table = _listed(
        data.absolute(),
        find_label_table(data, is_picture_file),
        columns,
        left_out or LeftOut(),
        test=test,
        known=targets,
    )
    if strangers := [label for label in table["label"].unique() if _key(label) not in targets]:
        raise FacetellError(f"{data}: the run does not know the class {strangers[0]!r}, only {', '.join(classes)}")
    return table.assign(target=table["label"].map(_key).map(targets))


def _listed(
    data: Path, file: Path | None, columns: Columns, left_out: LeftOut, *, test: bool, known: Collection[str] = ()
) -> pd.DataFrame:
    pictures = list_media(data, is_picture_file, left_out) if data.is_dir() else []
    if file:
        table = _from_csv(file, columns)
        left_out.add(set(map(str, pictures)) - set(table["path"]), f"not in {file.name}")
        return table
    if not pictures:
        raise FacetellError(f"{data}: found no pictures")
    return _from_folders(data, one_split(data, pictures, left_out, test=test), left_out, known)


def _from_folders(root: Path, files: list[Path], left_out: LeftOut, known: Collection[str]) -> pd.DataFrame:
    """Pictures of one name in several classes are often made from one prompt, so they share a `name_group`."""
    top = Path(os.path.commonpath([path.parent for path in files]))
    if _key(top.name) in known and all(path.parent == top for path in files):  # other data may hold one class alone
        top = top.parent
    names = [path.relative_to(top) for path in files]
    rows = [
        (name.as_posix(), str(top / name), _class_of(name), "", Path(*name.parts[1:]).with_suffix("").as_posix())
        for name in names
        if len(name.parts) > 1
    ]
    if not rows:
        raise FacetellError(f"{root}: its pictures have no labels. Expected a folder for each class, or a CSV")
    left_out.add((top / name for name in names if len(name.parts) == 1), "outside the classes' folders")
    return pd.DataFrame(rows, columns=["id", "path", "label", "group", "name_group"])


def _class_of(name: Path) -> str:
    """Its first folder. Public sets keep real photos beside each generator's pictures, and those are a class."""
    return "real" if any(map(_REAL_FOLDER.fullmatch, name.parts[1:-1])) else name.parts[0]


def _from_csv(file: Path, columns: Columns) -> pd.DataFrame:
    rows = read_labels(file, is_picture_file, columns)
    ids = {line: portable(row.name) for line, row in rows.items()}
    require_unique(file, ids)
    _refuse_non_labels(file, {line: row.label for line, row in rows.items()})
    paths = locate(file, ids, is_picture_file, labelled=True)
    listed = [(ids[line], str(paths[line]), row.label, row.group, row.fold) for line, row in rows.items()]
    return pd.DataFrame(listed, columns=["id", "path", "label", "group", "stated_fold"])


def _refuse_non_labels(file: Path, labels: dict[int, str]) -> None:
    """A gap, a spreadsheet's error or one stray word among numbers would otherwise become a class."""
    counts = Counter(map(_key, labels.values()))
    numbered = 2 * sum(count for key, count in counts.items() if key.isdecimal()) > len(labels)
    for line, label in labels.items():
        key = _key(label)
        if re.fullmatch(r"nan|#?n/a|#.+[!?]", key) or (numbered and counts[key] == 1 and not key.isdecimal()):
            raise FacetellError(f"{file}, line {line}: {label!r} is not a class")


def _names(file: Path, labels: list[str]) -> list[str]:
    """The generators that numbered classes stand for: a line each, in order from 0 or led by the number."""
    if not (file.exists() and all(label.isdecimal() for label in labels)):
        return labels
    lines = [line.strip() for line in read_text(file).splitlines() if line.strip()]
    numbered = [match for line in lines if (match := re.fullmatch(r"(\d+)[\s:,;.=)-]+(\S.*)", line))]
    if len(numbered) >= max(len(lines) - 1, 2):  # all, but perhaps for a header
        names = {int(match[1]): match[2] for match in numbered}
    else:
        names = dict(enumerate(lines, int(labels[-1] == str(len(lines)) and labels[0] != "0")))
    chosen = [names.get(int(label), "") for label in labels]
    if "" in chosen or len(set(chosen)) < len(labels):
        raise FacetellError(f"{file}: expected a different name for each of the classes {', '.join(labels)}")
    return chosen


def _key(label: str) -> str:
    """Labels that differ only in letter case, number format or a final dot are one class."""
    return unicodedata.normalize("NFKC", whole_number(label)).casefold().rstrip(". \0")
