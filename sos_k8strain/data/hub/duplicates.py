"""Which of a model's files only repeat its weights in another format."""

import posixpath
import re
from collections.abc import Collection

_SAFETENSORS = re.compile(r"(.+?)(?:-\d+-of-\d+)?\.safetensors")
_PICKLED = re.compile(r"(.+?)(?:-\d+-of-\d+)?\.bin(?:\.index\.json)?")
_STANDARD = re.compile(r"(?:.*/)?(?:(?:diffusion_)?pytorch_)?model(?:-\d+-of-\d+)?\.(?:safetensors|bin)")
_OTHER_FORMATS = re.compile(
    r"(?:.*/)?(?:"
    r"(?:tf_model|(?:diffusion_)?flax_model|rust_model|openvino_model|consolidated)[^/]*"
    r"|[^/]*\.(?:onnx(?:[._]data[^/]*)?|tflite|mlmodel|mlpackage/.*|gguf)"
    r")"
)


def duplicates_among(names: Collection[str]) -> set[str]:
    """Nothing is one unless the weights are also there in the form that PyTorch's libraries load by default."""
    if not any(map(_STANDARD.fullmatch, names)):
        return set()
    safe = {match[1] for match in map(_SAFETENSORS.fullmatch, names) if match}

    def has_safetensors(name: str) -> bool:
        if not (match := _PICKLED.fullmatch(name)):
            return False
        folder, stem = posixpath.split(match[1])
        return match[1] in safe or posixpath.join(folder, stem.removeprefix("pytorch_")) in safe

    return {name for name in names if _OTHER_FORMATS.fullmatch(name) or has_safetensors(name)}
