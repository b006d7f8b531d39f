//! Reading, writing and seeking in a [`File`].

use std::io::{self, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::{fmt, fs};

use super::file::File;
use super::sys::{self, CachedFile, FileKind};
use crate::engine::spend_budget;
use crate::engine::{file_call, finish_file_call};
use crate::io::blocking_mode;

/// The most that one call copies on the worker. It takes about as long as a trip to the pool.
pub(super) const MOST_ON_WORKER: usize = 256 * 1024;

impl File {
    /// Reads from storage at `offset`, or else at the position, whose lock the caller then holds.
    pub(super) fn read_stored(&self, buf: &mut [u8], offset: Option<u64>) -> io::Result<usize> {
        let cached = self.cached()?;
        spend_budget()?;
        let (filled, is_done) = match cached {
            Some(cached) if buf.len() <= MOST_ON_WORKER => self.read_cached(cached, buf, offset),
            // A large buffer for a small file.
            Some(cached) if cached.len < MOST_ON_WORKER as u64 => {
                let (filled, is_done) =
                    self.read_cached(cached, &mut buf[..MOST_ON_WORKER], offset);
                (filled, is_done && filled < MOST_ON_WORKER)
            }
            _ => (0, false),
        };
        if is_done {
            return Ok(filled);
        }
        // Programs count on a regular file's reads being short only at its end.
        let (rest, offset) = (&mut buf[filled..], offset.map(|offset| offset + filled as u64));
        match finish_file_call(|| sys::read_file(self.std(), rest, offset)) {
            Ok(more) => Ok(filled + more),
            Err(error) if filled == 0 => Err(error),
            Err(_) => Ok(filled),
        }
    }

    /// Fills `buf` from the page cache. Gives the count, and whether `buf` or the file has ended.
    fn read_cached(
        &self,
        cached: CachedFile,
        buf: &mut [u8],
        offset: Option<u64>,
    ) -> (usize, bool) {
        let mut filled = 0;
        loop {
            let offset = offset.map(|offset| offset + filled as u64);
            let Some(count) = cached.read(self.std(), &mut buf[filled..], offset) else {
                return (filled, false);
            };
            filled += count;
            if count == 0 || filled == buf.len() {
                return (filled, true);
            }
        }
    }

    fn is_stream(&self) -> io::Result<bool> {
        Ok(matches!(self.kind()?, FileKind::Stream))
    }

    /// Makes a call that uses the position, on the pool.
    fn at_position<T: Send>(
        &self,
        call: impl FnOnce(&mut &fs::File) -> io::Result<T> + Send,
    ) -> io::Result<T> {
        let _position = self.locks.position.lock();
        file_call(|| call(&mut self.std()))
    }
}

impl Read for &File {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if self.is_stream()? {
            let _reading = self.locks.position.lock_cancellable()?;
            return blocking_mode::read(self.std(), buf);
        }
        let _position = self.locks.position.lock();
        self.read_stored(buf, None)
    }

    fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        if !self.is_stream()? {
            return self.at_position(|file| file.read_vectored(bufs));
        }
        // One read, since a device may give one record for each.
        let mut joined = vec![0; bufs.iter().map(|buf| buf.len()).sum()];
        let count = self.read(&mut joined)?;
        (&joined[..count]).read_vectored(bufs)
    }

    fn read_to_end(&mut self, buf: &mut Vec<u8>) -> io::Result<usize> {
        if self.is_stream()? {
            // `Take` has the default `read_to_end`, which calls `read`.
            return self.take(u64::MAX).read_to_end(buf);
        }
        let (cached, start) = (self.cached()?, buf.len());
        let _position = self.locks.position.lock();
        spend_budget()?;
        if let Some(cached) = cached.filter(|cached| cached.len < MOST_ON_WORKER as u64) {
            // With a byte to spare, a read that ends short has found the end of the file.
            let room = cached.len as usize + 1;
            buf.resize(start + room, 0);
            let (filled, is_done) = self.read_cached(cached, &mut buf[start..], None);
            buf.truncate(start + filled);
            if is_done && filled < room {
                return Ok(filled);
            }
        }
        finish_file_call(|| self.std().read_to_end(buf))?;
        Ok(buf.len() - start)
    }

    fn read_to_string(&mut self, buf: &mut String) -> io::Result<usize> {
        let mut bytes = Vec::new();
        let read = self.read_to_end(&mut bytes);
        // As in std, the text that came before an error is kept.
        let appended = into_string(bytes)
            .map(|text| if buf.is_empty() { *buf = text } else { buf.push_str(&text) });
        read.and_then(|count| appended.map(|()| count))
    }
}

pub(super) fn into_string(bytes: Vec<u8>) -> io::Result<String> {
    // Reading the bytes again gives std's own error.
    String::from_utf8(bytes).or_else(|invalid| io::read_to_string(invalid.as_bytes()))
}

impl Write for &File {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        if !self.is_stream()? {
            return self.at_position(|file| file.write(buf));
        }
        let _writing = self.locks.stream_writes.lock_cancellable()?;
        blocking_mode::write(self.std(), buf)
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        if !self.is_stream()? {
            return self.at_position(|file| file.write_vectored(bufs));
        }
        // One write, since a device may take each as one record.
        let mut joined =
            vec![0; bufs.iter().map(|buf| buf.len()).sum::<usize>().min(MOST_ON_WORKER)];
        let count = joined.as_mut_slice().write_vectored(bufs)?;
        self.write(&joined[..count])
    }

    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        blocking_mode::write_fmt(self, text)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let _position = (!self.is_stream()?).then(|| self.locks.position.lock());
        self.query(|mut file| file.seek(to))
    }
}

impl Read for File {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buf)
    }

    fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        (&*self).read_vectored(bufs)
    }

    fn read_to_end(&mut self, buf: &mut Vec<u8>) -> io::Result<usize> {
        (&*self).read_to_end(buf)
    }

    fn read_to_string(&mut self, buf: &mut String) -> io::Result<usize> {
        (&*self).read_to_string(buf)
    }
}

impl Write for File {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        (&*self).write(buf)
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        (&*self).write_vectored(bufs)
    }

    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        (&*self).write_fmt(text)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        (&*self).seek(to)
    }
}
