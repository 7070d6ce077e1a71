"""A trained weight on its way into the zoo's index or onto the Hub: its files, and its index entry."""

import re
from dataclasses import dataclass
from pathlib import Path

from bp_zoo.models.folder import CONFIG, WEIGHTS
from bp_zoo.models.loading import GRAFT_PREFIX
from bp_zoo.models.names import full_name, load_model, parse_model, weights_file
from bp_zoo.schema.formats import FORMAT
from bp_zoo.schema.index import Entry, read_index, writable_index
from bp_zoo.schema.model import option_text
from bp_zoo.schema.run import RunRecord
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.errors import ZooError
from bp_zoo.utils.files import read_json, sha256, write_json

TAG = re.compile(r"[a-z0-9]+([_-][a-z0-9]+)*")


@dataclass(frozen=True)
class Weight:
    """A weight's name `architecture.tag`, its entry, its tensors, and the name by which it loads today."""

    name: str
    entry: Entry
    file: Path
    source: str


def default_tag(run: RunRecord) -> str:
    """Return the data set's name, the block's options, and the seed unless it is 0."""
    dataset = "in1k" if run["dataset"] == "imagenet" else run["dataset"].rpartition("/")[2]
    words = [dataset, *(f"{key}-{option_text(value)}" for key, value in run["options"].items())]
    if run["seed"]:
        words.append(f"seed{run['seed']}")
    return re.sub(r"[^a-z0-9-]+", "_", "_".join(words).lower()).strip("_-")


def from_run(folder: RunFolder, tag: str | None = None) -> Weight:
    run, file = folder.public_record(), folder.model / WEIGHTS
    tag = default_tag(run) if tag is None else tag
    if not TAG.fullmatch(tag) or tag.startswith(GRAFT_PREFIX):
        raise ZooError(
            f"{tag!r} cannot be a tag; give --tag in small letters, digits, _ and -, not starting with graft_"
        )
    if sha256(file) != run["sha256"]:
        raise ZooError(f"{file} has changed since it was scored, so its accuracy is unknown")
    config = read_json(folder.model / CONFIG)
    config["pretrained_cfg"] |= {"tag": tag, "license": licence(run)}
    entry = Entry(format=FORMAT, config=config, sha256=run["sha256"], run=run)
    return Weight(f"{run['architecture']}.{tag}", entry, file, f"local-dir:{folder.model}")


def licence(run: RunRecord) -> str:
    """Return the licence of the weights that the run started from, or else the project's."""
    return (run["base"].get("license") or "unknown") if run["base"] else "apache-2.0"


def find_weight(name: str | Path, tag: str | None = None) -> Weight:
    """Return the weight of a run folder, or an indexed one by name."""
    path = Path(str(name).removeprefix("local-dir:")).expanduser()
    for folder in (RunFolder(path), RunFolder(path.parent)):
        if path in (folder.path, folder.model) and folder.description_file.exists():
            return from_run(folder, tag)
    name = full_name(parse_model(str(name)))
    if not (entry := read_index().get(name)):
        reason = f"{name} is neither a run folder nor one of the zoo's trained weights"
        raise ZooError(f"a graft's attention is untrained, and {reason}" if f".{GRAFT_PREFIX}" in name else reason)
    if tag is not None:
        raise ZooError(f"--tag names a run's weights, and {name} has its name already")
    file = weights_file(load_model(name))
    if not file or sha256(file) != entry["sha256"]:
        raise ZooError(f"the file of {name} does not have the checksum in the index")
    return Weight(name, entry, file, name)


def record(name: str, entry: Entry) -> Path:
    """Write an entry to the index, and return its file. A new default takes the place of the architecture's old one."""
    folder, architecture = writable_index(), name.partition(".")[0]
    if entry.get("default"):
        for other, old in read_index().items():
            if other != name and other.startswith(f"{architecture}.") and old.pop("default", False):
                write_json(folder / f"{other}.json", old)
    write_json(folder / f"{name}.json", entry)
    return folder / f"{name}.json"
