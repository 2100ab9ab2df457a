//! How a command's bytes travel: the queue entry and its two chains of mailboxes.

use hw_defs::mlx5::{
    CMD_INLINE_BYTES, CMD_TYPE_PCI, CmdLayout, CmdProtBlock, DeliveryStatus, MAILBOX_ALIGN,
    MAILBOX_DATA_BYTES, cmd_in, cmd_layout, cmd_prot_block,
};
use zerocopy::IntoBytes;

use super::copy_what_fits;
use crate::hardware::Hardware;

/// The longest input or output: enough to list 32 GiB of pages.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The command that firmware is working on. Its buffers are kept from one command to the next.
#[derive(Default)]
pub(super) struct Message {
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    input_chain: Vec<u64>,
    output_chain: Vec<u64>,
}

impl Message {
    /// Checks the entry and both chains, reads the input and clears the output.
    pub fn fetch(&mut self, hw: &mut Hardware, entry: &CmdLayout) -> Result<(), DeliveryStatus> {
        if u64::from(entry.r#type()) != CMD_TYPE_PCI {
            return Err(DeliveryStatus::CMD_DESCR_ERR);
        }
        if entry.rsvd0() != 0 || entry.rsvd1() != 0 {
            return Err(DeliveryStatus::RES_FLD_NOT_CLR_ERR);
        }
        let token = entry.token();
        let input = Chain {
            first: entry.in_ptr(),
            bytes: entry.inlen() as usize,
            misaligned: DeliveryStatus::IN_PTR_ALIGN_ERR,
            wrong_length: DeliveryStatus::IN_LENGTH_ERR,
        };
        let output = Chain {
            first: entry.out_ptr(),
            bytes: entry.outlen() as usize,
            misaligned: DeliveryStatus::OUT_PTR_ALIGN_ERR,
            wrong_length: DeliveryStatus::OUT_LENGTH_ERR,
        };
        input.walk(hw, token, &mut self.input_chain)?;
        output.walk(hw, token, &mut self.output_chain)?;

        self.output.clear();
        self.output.extend_from_slice(&[0; CMD_INLINE_BYTES]);
        self.output.resize(output.bytes, 0);
        self.input.resize(input.bytes, 0);
        let (inline, rest) = self.input.split_at_mut(input.bytes.min(CMD_INLINE_BYTES));
        copy_what_fits(inline, entry.r#in());
        // Not `zip`, which divides to learn the number of chunks, for every command.
        let mut chain = self.input_chain.iter();
        for data in rest.chunks_mut(MAILBOX_DATA_BYTES) {
            let &mailbox = chain.next().ok_or(DeliveryStatus::IN_LENGTH_ERR)?;
            hw.dma_read(mailbox, data).map_err(|_| DeliveryStatus::FW_ERR)?;
        }
        Ok(())
    }

    /// Writes the output to its mailboxes, and its first bytes into `entry`.
    pub fn store(&self, hw: &mut Hardware, entry: &mut CmdLayout) -> Result<(), DeliveryStatus> {
        copy_what_fits(entry.out_mut(), &self.output);
        let rest = self.output.get(CMD_INLINE_BYTES..).unwrap_or_default();
        let mut chain = self.output_chain.iter();
        for data in rest.chunks(MAILBOX_DATA_BYTES) {
            let &mailbox = chain.next().ok_or(DeliveryStatus::OUT_LENGTH_ERR)?;
            hw.dma_write(mailbox, data).map_err(|_| DeliveryStatus::FW_ERR)?;
        }
        Ok(())
    }
}

/// Gives the slot at `address` back to the driver.
pub(super) fn release_slot(
    hw: &mut Hardware,
    address: u64,
    entry: &mut CmdLayout,
    how: DeliveryStatus,
) {
    entry.set_status(how.0).expect("every delivery status has 7 bits");
    entry.set_ownership(false);
    let start = cmd_layout::OUT.range().start;
    // An entry that is out of reach is a violation already, and there is no one else to tell.
    let _ = hw.dma_publish(address + start as u64, &entry.as_bytes()[start..]);
}

/// The mailboxes of one direction.
struct Chain {
    first: u64,
    bytes: usize,
    misaligned: DeliveryStatus,
    wrong_length: DeliveryStatus,
}

impl Chain {
    /// Lists the mailboxes that the length calls for. A chain may be longer, as Linux's often are.
    #[inline(always)]
    fn walk(
        &self,
        hw: &mut Hardware,
        token: u8,
        list: &mut Vec<u64>,
    ) -> Result<(), DeliveryStatus> {
        list.clear();
        if !(cmd_in::BYTES..=MAX_MESSAGE_BYTES).contains(&self.bytes) {
            return Err(self.wrong_length);
        }
        let mut address = self.first;
        for number in 0..self.bytes.saturating_sub(CMD_INLINE_BYTES).div_ceil(MAILBOX_DATA_BYTES) {
            if address == 0 {
                return Err(self.wrong_length);
            }
            if !address.is_multiple_of(MAILBOX_ALIGN as u64) {
                return Err(self.misaligned);
            }
            let mut mailbox = CmdProtBlock::new();
            let trailer = cmd_prot_block::NEXT.range().start;
            hw.dma_read(address + trailer as u64, &mut mailbox.as_mut_bytes()[trailer..])
                .map_err(|_| DeliveryStatus::FW_ERR)?;
            if mailbox.token() != token {
                return Err(DeliveryStatus::TOK_ERR);
            }
            if mailbox.block_num() as usize != number {
                return Err(DeliveryStatus::BAD_BLK_NUM_ERR);
            }
            list.push(address);
            address = mailbox.next();
        }
        Ok(())
    }
}
