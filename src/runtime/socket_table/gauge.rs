//! What only the kernel knows of how a peer reads.

use std::os::fd::AsRawFd;
use std::time::Duration;

use super::SocketTable;
use crate::runtime::now;
use crate::time::Time;

impl SocketTable {
    /// As [`Gauge::last_drained`](crate::runtime::Gauge::last_drained).
    pub(in crate::runtime) fn last_drained(&self, index: u32) -> Option<Time> {
        let fd = self.slots.get(index as usize).filter(|slot| slot.queued() > 0)?.fd.as_raw_fd();
        let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: all zeros is a valid value, and the kernel writes at most `size` bytes to it.
        let info = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            let place = (&raw mut info).cast();
            (libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, place, &raw mut size) == 0)
                .then_some(info)?
        };
        Some(now() - Duration::from_millis(info.tcpi_last_data_sent.into()))
    }

    /// As [`Gauge::undelivered`](crate::runtime::Gauge::undelivered).
    pub(in crate::runtime) fn undelivered(&self, index: u32) -> usize {
        let mut count: libc::c_int = 0;
        if let Some(slot) = self.slots.get(index as usize) {
            // SAFETY: the kernel writes one integer, or nothing if it fails.
            unsafe { libc::ioctl(slot.fd.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) };
        }
        count as usize
    }
}
