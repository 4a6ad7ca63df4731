"""A translator's tokenizers and rules, as a zip archive at the end of its `.tflite` file.

The graph has them too. But natively they take a tenth of the time, and let sentences share a
batch. LiteRT ignores the archive, which is also how its own tools attach files to a model.
"""

import dataclasses
import io
import json
import lzma
import zipfile
from typing import Any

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
            name = f"keras_tfm/{'reader' if subwords.proto == self.reader.proto else side}.spm.xz"
            files[name] = subwords.proto
            facts[side] = [name, subwords.vocabulary_size, subwords.strips]
        files[_FACTS] = json.dumps(facts).encode()
        file = io.BytesIO(content)
        with zipfile.ZipFile(file, "a") as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), lzma.compress(data))
        return file.getvalue()

    @classmethod
    def found_in(cls, content: bytes) -> "Kit | None":
        try:
            archive = zipfile.ZipFile(io.BytesIO(content))
            facts: dict[str, Any] = json.loads(lzma.decompress(archive.read(_FACTS)))
            for side in ("reader", "writer"):
                name, *settings = facts[side]
                facts[side] = Subwords(lzma.decompress(archive.read(name)), *settings)
        except (zipfile.BadZipFile, KeyError):
            return None
        facts["rules"] = facts["rules"] and Profile.from_config(facts["rules"])
        return cls(**facts)
