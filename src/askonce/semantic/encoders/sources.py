"""Find a model's files, in a folder or on the hub."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from huggingface_hub import HfApi, hf_hub_download

from askonce.semantic.encoders.interface import EncoderError


@dataclass(frozen=True)
class Source:
    name: str
    files: Collection[str]
    locate: Callable[[str], Path]

    def path(self, file: str) -> Path:
        if file not in self.files:
            raise EncoderError(f"the model {self.name} has no {file}")
        return self.locate(file)

    def json(self, file: str, absent: Any) -> Any:
        if file not in self.files:
            return absent
        try:
            return msgspec.json.decode(self.locate(file).read_text(encoding="utf-8-sig"))
        except msgspec.DecodeError as error:
            raise EncoderError(f"{file} of the model {self.name} is not JSON: {error}") from error


def folder_source(folder: Path) -> Source:
    paths = [path for path in (*folder.glob("*"), *folder.glob("*/*")) if path.is_file()]
    return Source(str(folder), {path.relative_to(folder).as_posix() for path in paths}, folder.joinpath)


def hub_source(name: str) -> Source:
    """Files are downloaded as they are asked for, all from one revision, with the hub's progress bar."""
    try:
        info = HfApi().model_info(name)
    except Exception as error:  # the hub client lets its transport's errors through
        raise EncoderError(
            f"{name!r} is not english, multilingual or a folder, or is not cached yet, "
            f"and the model hub did not supply it: {str(error).strip().splitlines()[0]}"
        ) from error
    files = {sibling.rfilename for sibling in info.siblings or ()}
    return Source(name, files, lambda file: Path(hf_hub_download(name, file, revision=info.sha)))
