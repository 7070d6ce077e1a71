"""Data sets on the Hugging Face Hub: list the files, then download one split's and no more."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from huggingface_hub import HfApi, RepoFile, constants, hf_hub_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from bp_zoo.data.cache import cache_file, store, stored
from bp_zoo.data.images import Blob
from bp_zoo.utils.console import progress
from bp_zoo.utils.errors import Unreachable, ZooError, first_line
from bp_zoo.utils.feeding import threaded

TIMEOUT = 8


class HubDataset:
    """One revision of a data set repository. `fallback` tells users what to do without it."""

    def __init__(self, repo: str, fallback: str) -> None:
        self.repo, self.fallback = repo, fallback
        # The listing is kept, so that a split that was downloaded once also opens without a network.
        cache = cache_file("listings", repo)
        known = stored(cache)
        listing = [] if known is None else known.tobytes().decode().split("\0")  # the revision, then the files
        try:
            with self._explained():
                revision = str(HfApi().dataset_info(repo, timeout=TIMEOUT, expand=["sha"]).sha)
                if listing[:1] != [revision]:
                    # The tree comes in pages, whereas the list of files in `dataset_info` may be cut short.
                    tree = HfApi().list_repo_tree(repo, recursive=True, revision=revision, repo_type="dataset")
                    listing = [revision, *sorted(entry.path for entry in tree if isinstance(entry, RepoFile))]
                    store(cache, np.frombuffer("\0".join(listing).encode(), np.uint8))
        except Unreachable:
            if not listing:
                raise
        self.revision, *self.files = listing

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ZooError:
            raise
        except GatedRepoError as error:
            terms = f"accept its terms at https://huggingface.co/datasets/{self.repo} and run `hf auth login`"
            raise Unreachable(f"{self.repo} is gated: {terms}, or {self.fallback}") from error
        except RepositoryNotFoundError as error:
            raise Unreachable(f"{self.repo} is not on the Hub, or is private: log in, or {self.fallback}") from error
        except Exception as error:  # the HTTP client's own types included
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                advice = "make room there, or set HF_HOME to another disk"
                raise ZooError(f"cannot write to {constants.HF_HUB_CACHE}: {error.strerror}; {advice}") from error
            cause = first_line(error)
            raise Unreachable(f"cannot get {self.repo} from the Hub ({cause}): retry, or {self.fallback}") from error

    def download(self, files: Sequence[str]) -> list[Blob]:
        """Download files, and return where the Hub's cache keeps their content, which no later commit moves."""

        def one(file: str) -> Blob:
            path = Path(hf_hub_download(self.repo, file, repo_type="dataset", revision=self.revision))
            return Blob(str(path.resolve()), member=f"{self.repo}/{file}")

        blobs = []
        with self._explained(), progress(f"downloading {self.repo}", len(files)) as advance:
            for blob in threaded(one, files, 4):
                blobs.append(blob)
                advance(1)
        return blobs
