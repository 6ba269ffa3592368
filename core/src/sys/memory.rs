//! Words that cost nothing until they are written: zeroed ones, or those of a file.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{MmapMut, MmapOptions, MmapRaw};

use super::sync::Word;

/// Up to a page comes from the heap. loom's words are not plain memory, so there all do.
const HEAP_WORDS: usize = if cfg!(paceline_loom) { usize::MAX } else { 512 };

/// A slice of words that keeps its memory alive.
#[derive(Clone)]
pub(crate) struct Words {
    words: NonNull<[Word]>,
    _owner: Arc<Owner>,
}

#[expect(dead_code, reason = "the fields keep the words alive")]
enum Owner {
    Heap(Vec<Word>),
    Mapping(MmapMut),
    File(MmapRaw),
}

// SAFETY: it shares the ownership of the words that it points to, and they are atomics.
unsafe impl Send for Words {}
// SAFETY: as above.
unsafe impl Sync for Words {}

impl Words {
    pub(crate) fn on_heap(len: usize) -> Self {
        let words = Word::zeroed(len).into_vec();
        Self {
            words: NonNull::from(&words[..]),
            _owner: Arc::new(Owner::Heap(words)),
        }
    }

    /// A few words that share no cache line with anything else.
    pub(crate) fn apart(len: usize) -> Self {
        const MARGIN: usize = if cfg!(paceline_loom) { 0 } else { 7 };
        Self::on_heap(len + 2 * MARGIN).part(MARGIN..MARGIN + len)
    }

    pub(crate) fn zeroed(len: u64) -> io::Result<Self> {
        Self::zeroed_with_dense_start(len, 0)
    }

    /// The same, where every page of the first `dense` words will soon be written. They may get
    /// huge pages, which spares a lookup in a large table most of its page walks.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(crate) fn zeroed_with_dense_start(len: u64, dense: usize) -> io::Result<Self> {
        let bytes = usize::try_from(len * 8).map_err(io::Error::other)?;
        if bytes / 8 <= HEAP_WORDS {
            return Ok(Self::on_heap(bytes / 8));
        }
        let mut mapping = MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
        // Elsewhere huge pages would make each first touch cost 2 MB. A kernel without them says no.
        #[cfg(target_os = "linux")]
        {
            let _ = mapping.advise(memmap2::Advice::NoHugePage);
            let _ = mapping.advise_range(memmap2::Advice::HugePage, 0, dense * 8);
        }
        let start = NonNull::from(&mut mapping[..]).cast::<Word>();
        Ok(Self {
            words: NonNull::slice_from_raw_parts(start, bytes / 8),
            _owner: Arc::new(Owner::Mapping(mapping)),
        })
    }

    /// `len` words of `file`, from `offset` on, which other processes may be using too.
    pub(crate) fn of_file(file: &File, offset: u64, len: u64) -> io::Result<Self> {
        assert!(offset.is_multiple_of(8) && size_of::<Word>() == 8);
        let bytes = usize::try_from(len * 8).map_err(io::Error::other)?;
        let mapping = MmapOptions::new().offset(offset).len(bytes).map_raw(file)?;
        // Reading ahead would fill memory with the holes of a sparse file.
        #[cfg(unix)]
        let _ = mapping.advise(memmap2::Advice::Random);
        let start = NonNull::new(mapping.as_mut_ptr()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self {
            words: NonNull::slice_from_raw_parts(start.cast(), bytes / 8),
            _owner: Arc::new(Owner::File(mapping)),
        })
    }

    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        Self {
            words: NonNull::from(&self[range]),
            _owner: self._owner.clone(),
        }
    }
}

impl Deref for Words {
    type Target = [Word];

    #[inline(always)]
    fn deref(&self) -> &[Word] {
        // SAFETY: the owner keeps the words in place, a mapping is aligned, any bits are a valid
        // `Word`, and whoever else reaches the memory also does so atomically.
        unsafe { self.words.as_ref() }
    }
}

/// Has the processor start to fetch the first of `words`.
#[inline(always)]
pub(crate) fn prefetch(words: &[Word]) {
    prefetch_line(words.as_ptr());
}

/// The same for up to nine cache lines of them, which is all of a strict window. More would only
/// queue behind those.
#[inline(always)]
pub(crate) fn prefetch_lines(words: &[Word]) {
    const WORDS_IN_A_LINE: usize = 8;
    let Range { mut start, end } = words[..words.len().min(9 * WORDS_IN_A_LINE)].as_ptr_range();
    while start < end {
        prefetch_line(start);
        start = start.wrapping_add(WORDS_IN_A_LINE);
    }
    // They need not start where a line does.
    prefetch_line(end.wrapping_sub(1));
}

#[inline(always)]
fn prefetch_line(address: *const Word) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and any address will do.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
