//! Chains of mailboxes, which carry whatever does not fit in a queue entry.

use std::sync::Arc;

use hw_defs::Overflow;
use hw_defs::mlx5::{CMD_INLINE_BYTES, CmdProtBlock, MAILBOX_ALIGN, MAILBOX_DATA_BYTES};
use zerocopy::IntoBytes;

use crate::bus::{Device, DmaBuffer};
use crate::driver::Result;

/// How many mailboxes a message of this length needs.
pub(super) const fn mailboxes_for(message_bytes: usize) -> usize {
    message_bytes.saturating_sub(CMD_INLINE_BYTES).div_ceil(MAILBOX_DATA_BYTES)
}

/// The mailboxes of one slot, side by side: first the input chain, then the output chain.
pub(super) struct Mailboxes {
    memory: Arc<DmaBuffer>,
    offset: usize,
    count: usize,
}

impl Mailboxes {
    pub(super) fn within(memory: &Arc<DmaBuffer>, offset: usize, count: usize) -> Self {
        Self { memory: Arc::clone(memory), offset, count }
    }

    /// Makes room for `count` mailboxes. No command may be using the present ones.
    pub(super) fn reserve(&mut self, device: &Device, count: usize) -> Result<()> {
        if count <= self.count {
            return Ok(());
        }
        let bytes = count.saturating_mul(MAILBOX_ALIGN);
        let memory =
            Arc::new(device.dma_alloc("command mailboxes", bytes, MAILBOX_ALIGN as u64)?);
        let outgrown = std::mem::replace(self, Self { memory, offset: 0, count });
        // The first mailboxes share their memory with the queue, which stays.
        Arc::into_inner(outgrown.memory).map_or(Ok(()), |unshared| Ok(device.dma_free(unshared)?))
    }

    #[inline]
    pub(super) fn iova(&self, index: usize) -> u64 {
        self.memory.iova() + self.offset_of(index) as u64
    }

    #[inline]
    fn offset_of(&self, index: usize) -> usize {
        self.offset + index * MAILBOX_ALIGN
    }

    /// Links `count` mailboxes from `first` on, filled with `data` and then with zeros. They are
    /// not signed, which a recorded ConnectX-4 Lx accepted from its first command on.
    pub(super) fn write_chain(
        &self,
        first: usize,
        count: usize,
        token: u8,
        data: &[u8],
    ) -> Result<()> {
        let mut chunks = data.chunks(MAILBOX_DATA_BYTES);
        for number in 0..count {
            let mut mailbox = CmdProtBlock::new()
                .with_block_num(Overflow::fit("block_num", number)?)
                .with_token(token);
            let chunk = chunks.next().unwrap_or_default();
            mailbox.data_mut()[..chunk.len()].copy_from_slice(chunk);
            if number + 1 < count {
                mailbox.set_next(self.iova(first + number + 1));
            }
            self.memory.write(self.offset_of(first + number), mailbox.as_bytes())?;
        }
        Ok(())
    }

    /// Reads by position: the links are the card's to overwrite, so they are never followed.
    pub(super) fn read_chain(&self, first: usize, data: &mut [u8]) -> Result<()> {
        for (number, chunk) in data.chunks_mut(MAILBOX_DATA_BYTES).enumerate() {
            self.memory.read(self.offset_of(first + number), chunk)?;
        }
        Ok(())
    }

    /// Changes one byte of the chain that starts at the first mailbox.
    #[inline]
    pub(super) fn patch(&self, position: usize, byte: u8) -> Result<()> {
        let offset = self.offset_of(position / MAILBOX_DATA_BYTES) + position % MAILBOX_DATA_BYTES;
        Ok(self.memory.put(offset, &byte)?)
    }
}

#[cfg(test)]
mod tests {
    use super::mailboxes_for;

    #[test]
    fn sixteen_bytes_travel_inline_and_each_mailbox_takes_512() {
        let needed = [0, 16, 17, 528, 529, 4112].map(mailboxes_for);
        assert_eq!(needed, [0, 0, 1, 1, 2, 8]);
    }
}
