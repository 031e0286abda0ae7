//! Recognises other formats that get mistaken for safetensors, so that the error can say what the file is.

/// The first bytes of each format that gets mistaken for safetensors, and how the error message describes it.
const SIGNATURES: [(&[u8], &str); 8] = [
    (
        b"version https://git-lfs",
        "a Git LFS pointer, which stands for a file that was not fetched; run `git lfs pull`",
    ),
    (
        b"PK\x03\x04",
        "a zip archive, as `torch.save` and `numpy.savez` write; save its tensors again with Python's `safetensors`",
    ),
    (
        b"\x80\x02",
        "a pickle, as `torch.save` wrote before PyTorch 1.6; save its tensors again with Python's `safetensors`",
    ),
    (b"GGUF", "a GGUF file, the format of llama.cpp; `opwright::gguf` reads it"),
    (b"\x93NUMPY", "a NumPy array; save it again with Python's `safetensors`"),
    (b"\x89HDF", "an HDF5 file; save its tensors again with Python's `safetensors`"),
    (b"<", "a web page; download the file itself, not the page about it"),
    (b"{", "JSON, which is read as an index of shards only under a name that ends in `.json`"),
];

/// Names the format of a file whose first bytes are `start`, if known, in words that follow "it is" in an error.
pub(super) fn describe(start: &[u8]) -> Option<&'static str> {
    if start.is_empty() {
        return Some("empty");
    }
    let start = start.trim_ascii_start();
    SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)).map(|it| it.1)
}
