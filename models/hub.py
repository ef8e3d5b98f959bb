"""The files of a published model, from a folder or from the Hugging Face hub."""

import errno
from pathlib import Path
from typing import TypeVar

from huggingface_hub import HfApi, constants, errors, hf_hub_download, try_to_load_from_cache
from pydantic import TypeAdapter, ValidationError

from models.checkpoint import Location
from models.errors import ModelError

T = TypeVar("T")
_LFS_POINTER = b"version https://git-lfs"


class Files:
    """What the config key `key` names. A hub name may end in `@revision`.

    Files are downloaded one by one as they are asked for, all from the same commit.
    """

    def __init__(self, location: Location, key: str) -> None:
        self.location, self.key = location, key
        self._repository, _, revision = str(location).partition("@")
        self._revision = revision or None
        self._snapshot: Path | None = None
        if isinstance(location, Path) and not location.is_dir():
            raise ModelError(f"{self} is not a folder. Name a folder, or a model on the hub.")

    def __str__(self) -> str:
        return f"{self.location} ({self.key})"

    def get(self, name: str) -> Path:
        file = self.location / name if isinstance(self.location, Path) else self._download(name)
        if file is None or not file.is_file():
            raise ModelError(
                f"{self} has no {name}. Compare it with the layouts in docs/models.md."
            )
        return whole(file)

    def has(self, name: str) -> bool:
        if isinstance(self.location, Path):
            return (self.location / name).is_file()
        cached = try_to_load_from_cache(self._repository, name, revision=self._revision)
        if cached is not None:  # The cache also remembers that a file does not exist.
            return isinstance(cached, str)
        return self._download(name) is not None

    def names(self) -> list[str]:
        """Every file's name. Without the hub, those that have been downloaded."""
        if isinstance(self.location, Path):
            return _names_under(self.location)
        try:
            return HfApi().list_repo_files(self._repository, revision=self._revision)
        except Exception:  # The HTTP library, and so its errors, changes with the hub's client.
            return _names_under(self._snapshot) if self._snapshot else []

    def _download(self, name: str) -> Path | None:
        try:
            file = Path(hf_hub_download(self._repository, name, revision=self._revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            raise ModelError(
                f"Could not download {name} of {self}: {_explain(error, self._repository)} "
                f"Or set {self.key} to a folder that holds a copy."
            ) from error
        self._snapshot = file.parents[name.count("/")]
        self._revision = self._snapshot.name
        return file


def whole(file: Path) -> Path:
    """The file, once it is known to be readable and more than a pointer."""
    try:
        with file.open("rb") as stream:
            start = stream.read(len(_LFS_POINTER))
    except OSError as error:
        raise ModelError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    if start == _LFS_POINTER:
        raise ModelError(f"{file} is only a Git LFS pointer. Run `git lfs pull` in its repository.")
    return file


def damaged(file: Path) -> ModelError:
    return ModelError(
        f"{file} is cut short or damaged. Copy it again or, if it is in the hub's cache, "
        "remove the model with `hf cache rm` so that it is downloaded again."
    )


def parse(file: Path, schema: type[T], what: str) -> T:
    """A JSON file that should be `what`."""
    try:
        return TypeAdapter(schema).validate_json(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            raise damaged(file) from error
        where = ".".join(map(str, first["loc"])) or "top level"
        raise ModelError(
            f"{file} is not {what} ({where}: {first['msg']}). "
            "See docs/models.md for the layouts that can be read."
        ) from error


def _names_under(folder: Path) -> list[str]:
    found = (file for depth in ("*", "*/*", "*/*/*") for file in folder.glob(depth))
    return [file.relative_to(folder).as_posix() for file in found if file.is_file()]


def _explain(error: BaseException, repository: str) -> str:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    log_in = "run `hf auth login` or set HF_TOKEN"
    if isinstance(error, errors.HFValidationError):
        return "that is not a hub name. Write it as OWNER/NAME."
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated. Accept its terms at {constants.ENDPOINT}/{repository}, then {log_in}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"the hub has no such model. Check the name; if the model is private, {log_in}."
    if isinstance(error, errors.RevisionNotFoundError):
        return "the model has no such revision. Check what follows the @."
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        advice = f"Check any proxy or mirror, and {log_in}" if status in (401, 403) else "Try later"
        return f"{constants.ENDPOINT} answered HTTP {status}. {advice}."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
        return f"{error.strerror} in {constants.HF_HUB_CACHE}. Set HF_HOME to another place."
    if constants.HF_HUB_OFFLINE:
        return "it is not in the cache, and HF_HUB_OFFLINE is set. Unset that."
    return f"{constants.ENDPOINT} is out of reach ({error}). Check the network and try again."
