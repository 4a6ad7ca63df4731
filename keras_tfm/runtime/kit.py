"""What Python needs to run a translator's tokenizers and rules, in a zip at the end of its file.

The graph has them too. But natively they take a tenth of the time, and let sentences share a
batch. LiteRT ignores the archive, which is also how its own tools attach files to a model. A table
that the graph holds is only pointed to.
"""

import dataclasses
import io
import json
import lzma
import zipfile
import zlib
from typing import Any

from keras_tfm.text import tries
from keras_tfm.text.subwords import Subwords
from keras_tfm.text.typed.profile import Profile

_FACTS = "keras_tfm/text.json.xz"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Kit:
    reader: Subwords
    writer: Subwords
    rules: Profile | None
    prefix_ids: list[int]
    max_source_length: int
    beam_size: int
    pad_id: int
    end_id: int

    def attached_to(self, content: bytes) -> bytes:
        facts: dict[str, Any] = vars(self) | {"rules": self.rules and self.rules.get_config()}
        files = {}
        for side, subwords in (("reader", self.reader), ("writer", self.writer)):
            places = {}
            for name, part in tries.taken_apart(subwords.proto).items():
                places[name] = [content.find(part), len(part), zlib.crc32(part)]
                if places[name][0] < 0:
                    files[_file_of(places[name][2])] = part
            facts[side] = [places, subwords.vocabulary_size, subwords.strips]
        files[_FACTS] = json.dumps(facts).encode()
        file = io.BytesIO(content)
        with zipfile.ZipFile(file, "a") as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), lzma.compress(data))
        return file.getvalue()

    @classmethod
    def found_in(cls, content: bytes) -> "Kit | None":
        """None if there is none, or if some tool has rewritten the graph before it."""

        def part_at(start: int, size: int, checksum: int) -> bytes:
            part = content[start : start + size]
            is_there = start >= 0 and zlib.crc32(part) == checksum
            return part if is_there else lzma.decompress(archive.read(_file_of(checksum)))

        def subwords(places: dict[str, list[int]], *settings: Any) -> Subwords:
            parts = {name: part_at(*place) for name, place in places.items()}
            return Subwords(tries.put_together(parts), *settings)

        try:
            archive = zipfile.ZipFile(io.BytesIO(content))
            facts: dict[str, Any] = json.loads(lzma.decompress(archive.read(_FACTS)))
            reader = subwords(*facts["reader"])
            writer = reader if facts["writer"] == facts["reader"] else subwords(*facts["writer"])
        except (zipfile.BadZipFile, KeyError):
            return None
        facts["rules"] = facts["rules"] and Profile.from_config(facts["rules"])
        facts.update(reader=reader, writer=writer)
        return cls(**facts)


def _file_of(checksum: int) -> str:
    return f"keras_tfm/{checksum:08x}.xz"
