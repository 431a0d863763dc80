"""Files as one zip archive, for the way to another machine."""

import io
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo


def pack(files: Mapping[str, Path | bytes], target: Path | io.BytesIO) -> None:
    with ZipFile(target, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for name, content in sorted(files.items()):
            if isinstance(content, bytes):
                archive.writestr(ZipInfo(name), content)
            else:
                archive.write(content, name)


def unpack(source: Path | io.BytesIO, folder: Path) -> None:
    with ZipFile(source) as archive:
        for entry in archive.infolist():
            path = Path(archive.extract(entry, folder))
            if entry.external_attr >> 16 & 0o100:
                path.chmod(path.stat().st_mode | 0o100)
