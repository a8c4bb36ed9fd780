"""Decoding text files with the encodings and line endings that editors use."""

import codecs

import pytest

import tritonbuild as tb
from tritonbuild.host.files import decode_text

pytestmark = pytest.mark.fast

TEXT = "café\n東京 😀\u2028\n\nend"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_supported_encodings_and_line_endings(mark, encoding, ending):
    assert decode_text(mark + TEXT.replace("\n", ending).encode(encoding), "it") == TEXT


@pytest.mark.parametrize(
    "data",
    [
        "a\nb\ncafé".encode("cp1252"),
        "a\nb\n東京".encode("shift-jis"),
        codecs.BOM_UTF8 + b"a\nb\n\xff",
        "a\nb\nc".encode("utf-16")[:-1],
    ],
)
def test_a_decoding_error_names_the_file_and_the_line(data):
    with pytest.raises(tb.TritonBuildError, match=r"notes.txt.*\b3\b.*UTF-8"):
        decode_text(data, "notes.txt")
