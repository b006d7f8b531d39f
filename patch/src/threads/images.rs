//! Making a used block's thread-locals fresh, from each module's initial image.
//!
//! libc's own are left as they are: they hold the block's `malloc` cache and locale tables.
//!
//! The loader tells a thread where its copy of a module's thread-locals is. The answer is complete only
//! for modules that were loaded before the block was made, since a later one may use the block without
//! the loader knowing. So a block is reset only within the [`Generation`] that it was made in.

use std::ops::ControlFlow;
use std::{ptr, slice};

use libc::{Elf64_Phdr, dl_phdr_info};

use crate::loader::each_module;

/// How many modules have been loaded and unloaded so far.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Generation(u64, u64);

impl Generation {
    fn of(module: &dl_phdr_info) -> Self {
        Self(module.dlpi_adds, module.dlpi_subs)
    }
}

/// One module's thread-locals in one block.
struct Image {
    copy: usize,
    initial: usize,
    initialised_len: usize,
    len: usize,
}

/// What has to be reset in one block.
pub(super) struct Images {
    generation: Generation,
    /// It never grows, since an allocator could set up thread-locals again after their destructors.
    used: Vec<Image>,
}

impl Images {
    /// For a block that is about to be made.
    pub(super) fn new() -> Self {
        let (mut generation, mut count) = (Generation(0, 0), 0);
        each_module(|module| {
            generation = Generation::of(module);
            count += usize::from(segment(module).is_some());
            ControlFlow::Continue(())
        });
        Self { generation, used: Vec::with_capacity(count) }
    }

    /// Notes where the caller's thread-locals are. The caller is on the block.
    pub(super) fn note(&mut self) {
        // SAFETY: this has no precondition.
        let errno = unsafe { libc::__errno_location() }.addr();
        self.used.clear();
        each_module(|module| {
            let copy = module.dlpi_tls_data.expose_provenance();
            if let Some(segment) = segment(module).filter(|_| copy != 0)
                && !(copy..copy + segment.p_memsz as usize).contains(&errno)
                && self.used.len() < self.used.capacity()
            {
                self.used.push(Image {
                    copy,
                    initial: module.dlpi_addr.wrapping_add(segment.p_vaddr) as usize,
                    initialised_len: segment.p_filesz as usize,
                    len: segment.p_memsz as usize,
                });
            }
            ControlFlow::Continue(())
        });
    }

    /// Resets what was noted. It gives false if the block's generation is over.
    ///
    /// # Safety
    ///
    /// The block is alive, nobody runs on it, and its destructors have run.
    pub(super) unsafe fn reset(&mut self) -> bool {
        if self.used.is_empty() {
            return true;
        }
        // The loader's lock is held in here, so no image is unmapped meanwhile.
        each_module(|module| {
            if Generation::of(module) == self.generation {
                for Image { copy, initial, initialised_len, len } in self.used.drain(..) {
                    let copy = ptr::with_exposed_provenance_mut::<u8>(copy);
                    // SAFETY: the module is still loaded, and the caller has the block to itself.
                    unsafe {
                        copy.copy_from(ptr::with_exposed_provenance(initial), initialised_len);
                        copy.add(initialised_len).write_bytes(0, len - initialised_len);
                    }
                }
            }
            ControlFlow::Break(())
        });
        self.used.is_empty()
    }
}

/// At least as many bytes as the thread-locals of the modules that are loaded take in a block.
pub(super) fn total_size() -> usize {
    let mut total = 0;
    each_module(|module| {
        total += segment(module).map_or(0, |segment| segment.p_memsz + 2 * segment.p_align);
        ControlFlow::Continue(())
    });
    total as usize
}

fn segment(module: &dl_phdr_info) -> Option<&Elf64_Phdr> {
    // SAFETY: the loader gives the module's program headers, and their number.
    let headers = unsafe { slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()) };
    headers.iter().find(|header| header.p_type == libc::PT_TLS)
}
