//! Notices a file that is cut or rewritten under its reader, which would otherwise look complete.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// How much of each read is looked at again after the next.
const TAIL_BYTES: usize = 1024;

/// A file that may only grow while it is read.
pub struct Intact {
    file: File,
    offset: u64,
    length: u64,
    /// The bytes before `offset`. They show a file that was cut and has grown back.
    tail: Vec<u8>,
}

impl Intact {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { length: file.metadata()?.len(), file, offset: 0, tail: Vec::new() })
    }

    fn has_changed(&mut self) -> io::Result<bool> {
        let before = std::mem::replace(&mut self.length, self.file.metadata()?.len());
        // A file that the kernel makes up has no length, and differs at each look.
        if self.length < before || self.length < self.offset {
            return Ok(self.length < before);
        }
        let tail = &mut [0; TAIL_BYTES][..self.tail.len()];
        let size = self.file.read_at(tail, self.offset - tail.len() as u64)?;
        Ok(tail[..size] != self.tail)
    }
}

impl Read for Intact {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let size = self.file.read(out)?;
        if self.has_changed()? {
            return Err(io::Error::new(
                io::ErrorKind::ResourceBusy,
                "it was truncated or rewritten while it was being read; run again once it is whole",
            ));
        }
        self.offset += size as u64;
        self.tail.clear();
        self.tail.extend_from_slice(&out[size.saturating_sub(TAIL_BYTES)..size]);
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_across(change: &str) -> io::Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, "one\ntwo\n")?;
        let (mut input, mut rest) = (Intact::open(file.path())?, String::new());
        input.read_exact(&mut [0; 4])?;
        std::fs::write(&file, change)?;
        input.read_to_string(&mut rest).map(|_| rest)
    }

    #[test]
    fn file_may_grow_but_not_shrink_or_change() {
        assert_eq!(read_across("one\ntwo\nthree\n").unwrap(), "two\nthree\n");
        for change in ["", "one\nt", "ten\neleven\n"] {
            assert!(read_across(change).unwrap_err().to_string().contains("truncated"), "{change}");
        }
    }
}
