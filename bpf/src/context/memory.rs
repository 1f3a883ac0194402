//! An address space to read from: a live process, or bytes.

use std::cell::Cell;
use std::io;

/// Bytes by address. They are untrusted, and any read may fail.
pub trait Memory {
    /// Fills all of `buffer`, or returns None.
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// The `N` bytes at `address`, or None unless all can be read.
    fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// Four bytes in this machine's order, at any alignment.
    fn u32(&self, address: u64) -> Option<u32> {
        self.array(address).map(u32::from_ne_bytes)
    }

    /// Eight bytes in this machine's order, at any alignment.
    fn u64(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }
}

/// Bytes that start at address zero.
pub struct Image<'a>(pub &'a [u8]);

impl Memory for Image<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let bytes = self.0.get(usize::try_from(address).ok()?..)?.get(..buffer.len())?;
        buffer.copy_from_slice(bytes);
        Some(())
    }
}

/// What one inspection may read, with each call counted as a page at least.
const BUDGET_BYTES: usize = 128 << 20;
const PAGE_BYTES: usize = 4096;

/// The memory of a running process, which is not stopped for it.
pub(super) struct LiveMemory {
    pid: u32,
    budget: Cell<usize>,
    pub denied: Cell<bool>,
}

impl LiveMemory {
    pub fn new(pid: u32) -> Self {
        Self { pid, budget: Cell::new(BUDGET_BYTES), denied: Cell::new(false) }
    }
}

impl Memory for LiveMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        let length = buffer.len();
        self.budget.set(self.budget.get().checked_sub(length.max(PAGE_BYTES))?);
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: length };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: length };
        // Unlike /proc/PID/mem, this needs no file permission, and it leaves device mappings alone.
        // SAFETY: the kernel writes at most `length` bytes to `buffer`, and checks the other side.
        let read = unsafe { libc::process_vm_readv(self.pid as _, &local, 1, &remote, 1, 0) };
        if read < 0 && io::Error::last_os_error().kind() == io::ErrorKind::PermissionDenied {
            self.denied.set(true);
        }
        (read == length as isize).then_some(())
    }
}
