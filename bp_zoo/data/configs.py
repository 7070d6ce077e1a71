"""The configs and splits of a data set in the Hub's manner: by its card, or else by the paths of its files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from bp_zoo.data.split_names import WHOLE, canonical_split, split_in_name, split_in_path
from bp_zoo.utils.errors import ZooError, some

SHARD_NUMBER = re.compile(r"(.+?)-\d+-of-(\d+)")  # extra-00000-of-00002
Patterns = dict[str, list[str]]  # by split; under the empty name if the card gives no splits


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _patterns(config: dict[str, Any]) -> Patterns:
    folder = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
    patterns: Patterns = defaultdict(list)
    for entry in _listed(config.get("data_files", "*")):
        by_split = entry if isinstance(entry, dict) else {"": entry}
        if "path" in by_split:
            by_split = {by_split.get("split", ""): by_split["path"]}
        for split, paths in by_split.items():
            patterns[canonical_split(split)] += [folder + path.replace("**/", "*") for path in _listed(paths)]
    return patterns


def _choose(owner: str, names: Sequence[str], wanted: str | None, default: str | None) -> str:
    if wanted and wanted not in names:
        raise ZooError(f"{owner} has no config {wanted!r}; it has {some(filter(None, names), 12) or 'none'}")
    if not wanted and len(names) > 1 and default not in names:
        raise ZooError(f"{owner} has several configs ({some(names, 12)}); choose one with --config")
    return wanted or (default if default in names else None) or names[0]


def card_config(owner: str, card: dict[str, Any], wanted: str | None) -> Patterns:
    """Return the file patterns of the wanted config, or of the default one. Nothing, if the card declares none."""
    configs = {
        str(each.get("config_name", "default")): each for each in _listed(card.get("configs")) if isinstance(each, dict)
    }
    if not configs:
        return {}
    default = next((name for name, config in configs.items() if config.get("default")), "default")
    return _patterns(configs[_choose(owner, list(configs), wanted, default)])


def matching(files: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [file for file in files if any(fnmatchcase(file, pattern) for pattern in patterns)]


def _config_and_split(shard: str, splits_are_folders: bool) -> tuple[str, str]:
    *folders, name = shard.split("/")
    if splits_are_folders and folders and not split_in_name(name):
        return "/".join(folders[:-1]), split_in_name(folders[-1]) or folders[-1]
    numbered = SHARD_NUMBER.match(name)
    return "/".join(folders), split_in_path(shard) or (numbered[1] if numbered else name.rpartition(".")[0])


def shards_by_split(owner: str, shards: Sequence[str], patterns: Patterns, wanted: str | None) -> dict[str, list[str]]:
    """Return the shards of one config."""
    if patterns and "" not in patterns:
        splits = {split: found for split, each in patterns.items() if (found := matching(shards, each))}
    else:
        splits_are_folders = any(split_in_name(shard.split("/")[-2]) for shard in shards if "/" in shard)
        configs: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for shard in shards:
            config, split = _config_and_split(shard, splits_are_folders)
            configs[config][split].append(shard)
        splits = configs[_choose(owner, list(configs), None if patterns else wanted, "default")]
        if splits.keys().isdisjoint(("train", "val", "test")):
            splits = {WHOLE: [shard for found in splits.values() for shard in found]}
    return splits


def refuse_missing_shards(owner: str, shards: Sequence[str]) -> None:
    series = defaultdict(list)
    for shard in shards:
        if numbered := SHARD_NUMBER.match(shard):
            series[numbered[1], int(numbered[2])].append(shard)
    for (_, total), found in series.items():
        if len(found) != total:
            raise ZooError(f"{owner} has {len(found)} of the {total} shards that {found[0]} announces")
