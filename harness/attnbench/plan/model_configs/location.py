"""Finding and loading a config.json: a file, a folder or a name on the hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from attnbench.errors import InputError
from attnbench.text import decode

_FILE = "config.json"
_IN_A_PIPELINE = f"transformer/{_FILE}"  # of diffusers
_MOST_BYTES = 16 << 20
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.json)", re.ASCII)
_OR_LOCAL = f"or give the path of its {_FILE}"


def load_config(spelling: str) -> tuple[str, dict[str, Any]]:
    """The model's name and its config. What is on the disk comes before the hub."""
    path = Path(os.path.expanduser(spelling))  # noqa: PTH111 (these two never raise, whatever the spelling)
    if spelling and os.path.exists(path):  # noqa: PTH110
        file = path / _FILE if path.is_dir() else path
        name = Path(os.path.abspath(file)).parent.name if file.name == _FILE else file.stem  # noqa: PTH100
        is_pipeline = not os.path.exists(file) and os.path.exists(path / _IN_A_PIPELINE)  # noqa: PTH110
        return name, _parse(path / _IN_A_PIPELINE if is_pipeline else file)
    if not _HUB_NAME.fullmatch(spelling):
        raise InputError(f"there is no such file or folder. Give a {_FILE}, its folder, or a hub name as OWNER/MODEL.")
    return path.name, _parse(_download(spelling))


def _parse(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            data = stream.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise InputError(f"it is too large for a config. Give the model's {_FILE}, not its weights.")
        config = json.loads(decode(data))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. Give the model's {_FILE}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}. Give the model's {_FILE}.") from None
    if not isinstance(config, dict):
        raise InputError(f"it is not a JSON object. Give the model's {_FILE}.")
    return config


def _download(name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        offline = not _hub_answers(name)
        try:
            return Path(hf_hub_download(name, _FILE, local_files_only=offline))
        except errors.EntryNotFoundError:
            return Path(hf_hub_download(name, _IN_A_PIPELINE, local_files_only=offline))
    except errors.GatedRepoError:
        cause = f"the model is gated. Accept its terms on the hub and set HF_TOKEN, {_OR_LOCAL}."
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "it is neither a path here nor a model on the hub. Check the name; for a private model, set HF_TOKEN."
    except errors.LocalEntryNotFoundError as error:
        if status := getattr(getattr(error.__cause__, "response", None), "status_code", None):
            cause = f"the hub answered with HTTP {status}. Check HF_TOKEN and try again, {_OR_LOCAL}."
        else:
            cause = f"it is not a path or in the cache, and the hub cannot be reached. Go online, {_OR_LOCAL}."
    except errors.EntryNotFoundError:
        cause = f"the hub has no {_FILE} under that name. Name the original model, not an adapter or a conversion."
    except Exception as error:  # the HTTP library's own errors differ between versions of huggingface_hub
        cause = f"the download failed ({' '.join(str(error).split())}). Try again, {_OR_LOCAL}."
    raise InputError(cause)


def _hub_answers(name: str) -> bool:
    """One try. Without a network, the download itself would go on trying for half a minute."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, _FILE))
    except Exception as error:
        return isinstance(error, errors.HfHubHTTPError)
    return True
