"""`publish`: trained weights to the Hugging Face Hub, one repository and one commit for each."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NotRequired, TypedDict

import torch
from huggingface_hub import CommitOperationAdd, HfApi, get_token, hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.utils import HFValidationError, validate_repo_id
from huggingface_hub.utils.sha import git_hash

from bp_zoo.analysis.records import Records
from bp_zoo.data.cache import writing
from bp_zoo.data.known import KNOWN
from bp_zoo.data.labels import imagenet_classes
from bp_zoo.evaluation.classifier import Classifier
from bp_zoo.evaluation.history import HASHES, kept_hashes
from bp_zoo.hub.cards import recipe_file, trained_card
from bp_zoo.hub.weights import Weight, find_weight, record
from bp_zoo.models.custom import source_of
from bp_zoo.models.folder import CONFIG, WEIGHTS
from bp_zoo.models.resnet import ARCHITECTURES
from bp_zoo.schema.index import SHIPPED, Entry, checkout, read_index
from bp_zoo.training.run_folder import refuse_foreign
from bp_zoo.utils.console import note
from bp_zoo.utils.errors import ZooError, first_line, some
from bp_zoo.utils.files import replacing, sha256, write_json, write_text

FILES = (WEIGHTS, CONFIG, "README.md", "recipe.toml")
TIMEOUT = 15


class Publication(TypedDict):
    name: str
    repo: str
    status: str  # published, updated or unchanged; or written, in a dry run
    commit: NotRequired[str]
    folder: NotRequired[str]  # in a dry run


def publish(
    models: str | Path | Sequence[str | Path] = (),
    *,
    namespace: str,
    tag: str | None = None,
    private: bool = False,
    default: bool = False,
    replace: bool = False,
    dry_run: bool = False,
    out: str | Path = "hub-export",
) -> list[Publication]:
    """Publish run folders or indexed weights, by default every shipped one, and pin them in the index.

    Returns `name`, `repo`, `status` and `commit` for each; with `dry_run`, `folder` under `out` instead of a commit.
    """
    names = [models] if isinstance(models, str | Path) else list(models)
    weights = [find_weight(name, tag) for name in names or sorted(file.stem for file in SHIPPED.glob("*.safetensors"))]
    if not weights:
        raise ZooError("this package ships no trained weights; name a run folder")
    if twice := [name for name, count in Counter(weight.name for weight in weights).items() if count > 1]:
        raise ZooError(f"two of these would both be {some(twice)}; publish them one at a time, each with its own --tag")
    for weight in weights:
        _admit(weight, namespace, default, replace)
    if not dry_run and not get_token():
        raise ZooError("no Hub token: run `hf auth login` with a write token, or set HF_TOKEN")
    results: list[Publication] = []
    for weight in weights:
        _keep_hashes(weight)
        repo = f"{namespace}/{weight.name}"
        if dry_run:
            folder = Path(out, weight.name)
            _export(weight, repo, folder)
            results.append({"name": weight.name, "repo": repo, "status": "written", "folder": str(folder)})
            continue
        with tempfile.TemporaryDirectory() as scratch:
            _export(weight, repo, Path(scratch))
            status, commit = _upload(repo, Path(scratch), private, replace)
        with _explained(repo):
            for file in (CONFIG, WEIGHTS):
                hf_hub_download(repo, file, revision=commit)
        _compare(weight, f"hf-hub:{repo}@{commit}")
        _pin(weight, repo, commit, default)
        results.append({"name": weight.name, "repo": repo, "status": status, "commit": commit})
    return results


def _admit(weight: Weight, namespace: str, default: bool, replace: bool) -> None:
    """Refuse, before anything is sent, what could not be published in full."""
    try:
        validate_repo_id(f"{namespace}/{weight.name}")
    except HFValidationError as error:
        raise ZooError(f"{namespace}/{weight.name} cannot be a Hub repository's name") from error
    known, run = read_index().get(weight.name), weight.entry["run"]
    if known and known["sha256"] != weight.entry["sha256"]:
        if (SHIPPED / f"{weight.name}.safetensors").exists():
            raise ZooError(f"{weight.name} names weights that ship in the package; publish that name, or give --tag")
        if not replace:
            raise ZooError(f"{weight.name} already names other weights; give another --tag, or --replace")
    if source_of(run["block"]):
        note(f"the card of {weight.name} holds the whole module that defines {run['block']}, which its users need")
    whole = run["images"] == KNOWN["imagenet"].sizes["val"]
    if default and not (whole and weight.entry["config"]["label_names"] == list(imagenet_classes())):
        raise ZooError(f"--default needs ImageNet weights scored on all 50,000 images, not on {run['data']['test']}")
    if default and (run["options"] or run["architecture"] not in ARCHITECTURES):
        raise ZooError("--default needs one of the zoo's architectures with its block's default options")


def _keep_hashes(weight: Weight) -> None:
    """Copy the hashes of the training images to the cache, where the published model finds them on this machine."""
    stored, hashes = weight.entry["config"].get("training_data"), weight.file.with_name(HASHES)
    if stored and hashes.exists():
        with writing(kept_hashes(stored)) as scratch:
            shutil.copyfile(hashes, scratch)


def _export(weight: Weight, repo: str, folder: Path) -> None:
    refuse_foreign(folder, "recipe.toml")
    card = trained_card(weight.name, weight.entry, Records((checkout() or Path()) / "leaderboard"), repo)
    write_text(folder / "recipe.toml", recipe_file(weight.entry["run"]["recipe"]))
    write_text(folder / "README.md", card)
    write_json(folder / CONFIG, weight.entry["config"])
    with replacing(folder / WEIGHTS) as scratch:
        shutil.copyfile(weight.file, scratch)
    _compare(weight, f"local-dir:{folder}")


def _compare(weight: Weight, copy: str) -> None:
    """Check that a copy has the weight's bytes, classes and logits."""
    original, other = Classifier(weight.source), Classifier(copy)
    channels, height, width = original.preprocessing.transform.input_size
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (2, height, width, channels), generator=generator, dtype=torch.uint8).to(other.device)
    same = other.facts["sha256"] == weight.entry["sha256"] and other.classes == original.classes
    if not (same and torch.allclose(original(pixels), other(pixels), rtol=1e-4, atol=1e-4)):
        raise ZooError(f"{copy} does not reproduce {weight.name}, and was not recorded in the index")


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:  # the HTTP client's own types included
        refusal = error if isinstance(error, HfHubHTTPError) else error.__cause__
        status = refusal.response.status_code if isinstance(refusal, HfHubHTTPError) else 0
        causes = {
            401: "the Hub does not accept the token; run `hf auth login` again",
            403: "the token may not write there; use a write token of that namespace",
            429: "the Hub's rate limit was reached; wait, then run the same command again",
        }
        detail = first_line(error).replace(get_token() or "\0", "the token")
        cause = causes.get(status, f"the Hub could not be reached or failed ({detail}); run the same command again")
        raise ZooError(f"cannot publish {repo}: {cause}") from None  # the cause's text could hold the token


def _hub_checksum(path: Path, large: bool) -> str:
    """Return the checksum by which the Hub knows a file: SHA-256 for a large one, and git's for any other."""
    return sha256(path) if large else git_hash(path.read_bytes())


def _upload(repo: str, folder: Path, private: bool, replace: bool) -> tuple[str, str]:
    """Return the status and the commit."""
    api = HfApi()
    with _explained(repo):
        try:
            info = api.model_info(repo, files_metadata=True, timeout=TIMEOUT)
        except RepositoryNotFoundError:
            api.create_repo(repo, private=private or None, exist_ok=True)  # None keeps an organisation's default
            info = api.model_info(repo, files_metadata=True, timeout=TIMEOUT)
        if private and not info.private:
            raise ZooError(f"{repo} is public already; make it private on the Hub first, or drop --private")
        there = {file.rfilename: file for file in info.siblings or []}
        same = {
            name
            for name, file in there.items()
            if name in FILES
            and _hub_checksum(folder / name, bool(file.lfs)) == (file.lfs.sha256 if file.lfs else file.blob_id)
        }
        if WEIGHTS not in same and set(there) - {".gitattributes"} and not replace:
            raise ZooError(f"{repo} holds other weights or files; give another --tag, or --replace")
        if not (changed := [name for name in FILES if name not in same]):
            return "unchanged", str(info.sha)
        operations = [CommitOperationAdd(name, folder / name) for name in changed]
        message = f"Publish {', '.join(changed)}"
        commit = api.create_commit(repo, operations, commit_message=message, parent_commit=info.sha)
    return "updated" if WEIGHTS in there else "published", commit.oid


def _pin(weight: Weight, repo: str, commit: str, default: bool) -> None:
    if weight.entry["run"]["architecture"] not in ARCHITECTURES:
        return note(f"{weight.name} is not one of the zoo's own architectures, so it loads as hf-hub:{repo} only")
    old = read_index().get(weight.name)
    entry: Entry = {**weight.entry, "hub": {"repo": repo, "commit": commit}}
    if default or (old and old.get("default") and old["sha256"] == entry["sha256"]):
        entry["default"] = True
    if entry != old:
        file = record(weight.name, entry)
        if file.parent == SHIPPED:
            note(f"pinned in {file}; run `bp-zoo leaderboard` and commit both, so that everyone gets the name")
        else:
            note(f"pinned in {file}, outside any checkout: the name works for you alone, and others use hf-hub:{repo}")
