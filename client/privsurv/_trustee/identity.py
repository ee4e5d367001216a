"""The SDK's operations on a trustee's key. None of them contacts a server."""

import os
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from privsurv._errors import InputError
from privsurv._mechanisms.trustee_keys import compute_fingerprint
from privsurv._options import format_option
from privsurv._progress import Progress
from privsurv._trustee.store import TrusteeStore, create_store, resolve_store_path, restore_store
from privsurv_shared.binary import encode_base64
from privsurv_shared.study import Label


def init_trustee(name: str, *, home: str | os.PathLike[str] | None = None) -> dict[str, str]:
    """Create a trustee's key pair, and return its `name`, `public_key` and `fingerprint`.

    Calling it again returns the same values. It never replaces a key.

    Args:
        name: The trustee's name in its studies.
        home: The directory of the trustee's file. The default is PRIVSURV_HOME.
    """
    try:
        TypeAdapter(Label).validate_python(name)
    except ValidationError:
        raise InputError(
            f"{format_option('name')} must be 1 to 200 printable characters, with no space at"
            " either end."
        ) from None
    path = resolve_store_path(home)
    with Progress() as progress:
        create_store(path, name, progress)
        identity = _read_identity(path, progress)
    if identity["name"] != name:
        raise InputError(
            f"{path} already holds the key of the trustee {identity['name']}. Give each trustee"
            " its own PRIVSURV_HOME."
        )
    return identity


def back_up_trustee(
    path: str | os.PathLike[str], *, home: str | os.PathLike[str] | None = None
) -> None:
    """Copy the trustee's key and its record of shares to a new file, marked as a backup.

    Args:
        path: The new file.
        home: As for `init_trustee`.
    """
    with Progress() as progress, TrusteeStore.open(resolve_store_path(home), progress) as store:
        store.write_backup(Path(path))


def restore_trustee(
    path: str | os.PathLike[str], *, home: str | os.PathLike[str] | None = None
) -> dict[str, str]:
    """Restore a backup. From then on, each round that it does not record needs `never_answered`.

    Args:
        path: The backup.
        home: As for `init_trustee`. It must not hold a trustee's file.
    """
    with Progress() as progress:
        restore_store(Path(path), resolve_store_path(home), progress)
        return _read_identity(resolve_store_path(home), progress)


def _read_identity(path: Path, progress: Progress) -> dict[str, str]:
    with TrusteeStore.open(path, progress) as store:
        public_key = store.private_key.public_key
        return {
            "name": store.name,
            "public_key": encode_base64(public_key),
            "fingerprint": compute_fingerprint(public_key),
        }
