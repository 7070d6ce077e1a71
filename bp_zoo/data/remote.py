"""Data sets on the Hugging Face Hub: list the files, then download one split's and no more."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, cached_assets_path, hf_hub_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from bp_zoo.console import progress
from bp_zoo.errors import Unreachable, first_line
from bp_zoo.files import read_json, write_json
from bp_zoo.machine import threaded

TIMEOUT = 8


class HubDataset:
    """One revision of a data set repository. `fallback` tells users what to do without it."""

    def __init__(self, repo: str, fallback: str) -> None:
        self.repo, self.fallback = repo, fallback
        # The listing is kept, so that a split that was downloaded once also opens without a network.
        listing = cached_assets_path("bp-zoo", "listings") / f"{repo.replace('/', '--')}.json"
        try:
            with self._explained():
                info = HfApi().dataset_info(repo, timeout=TIMEOUT)
            write_json(listing, [info.sha, [file.rfilename for file in info.siblings or []]])
        except Unreachable:
            if not listing.exists():
                raise
        self.revision, self.files = read_json(listing)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except GatedRepoError as error:
            terms = f"accept its terms at https://huggingface.co/datasets/{self.repo} and run `hf auth login`"
            raise Unreachable(f"{self.repo} is gated: {terms}, or {self.fallback}") from error
        except RepositoryNotFoundError as error:
            raise Unreachable(f"{self.repo} is not on the Hub, or is private: log in, or {self.fallback}") from error
        except Exception as error:  # the HTTP client's own types included
            cause = first_line(error)
            raise Unreachable(f"cannot get {self.repo} from the Hub ({cause}): retry, or {self.fallback}") from error

    def download(self, files: Sequence[str]) -> list[Path]:
        def one(file: str) -> Path:
            return Path(hf_hub_download(self.repo, file, repo_type="dataset", revision=self.revision))

        paths = []
        with self._explained(), progress(f"downloading {self.repo}", len(files)) as advance:
            for path in threaded(one, files, 4):
                paths.append(path)
                advance(1)
        return paths
