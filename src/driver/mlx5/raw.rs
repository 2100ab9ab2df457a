//! Commands as the user gave them.

use hw_defs::mlx5::{self as defs, CMD_INLINE_BYTES, Opcode, cmd_in};

use super::Mlx5;
use super::queue::{Inline, inline_part, set_fields};
use super::teardown::Resource;
use crate::driver::{RawCommand, RawReply, Result};

impl Mlx5 {
    pub(super) fn run_raw(&mut self, command: &RawCommand, output: &mut [u8]) -> Result<RawReply> {
        let (firmware, opcode) = (self.firmware.get()?, Opcode(command.opcode));
        // A short command, which is the kind that gets repeated, costs no allocation.
        let (mut short, mut long);
        let input: &mut [u8] = if command.input.len() <= CMD_INLINE_BYTES {
            short = inline_part(&command.input);
            &mut short
        } else {
            long = command.input.clone();
            &mut long
        };
        set_fields(
            input,
            &[(cmd_in::OPCODE, opcode.0.into()), (cmd_in::OP_MOD, command.modifier.into())],
        );
        let slot = match opcode {
            Opcode::MANAGE_PAGES => firmware.free_page_slot()?,
            _ => firmware.queue.first_free()?,
        };
        let failure = if output.len() < CMD_INLINE_BYTES {
            let mut whole = Inline::default();
            let failure = firmware.execute(slot, input, &mut whole, firmware.completion)?;
            output.copy_from_slice(&whole[..output.len()]);
            failure
        } else {
            firmware.execute(slot, input, output, firmware.completion)?
        };
        if failure.is_none() {
            self.follow(opcode, command.modifier, output)?;
        }
        Ok(RawReply { failure, immediate: None })
    }

    /// Keeps teardown true to the state in which the user's command has left the function.
    fn follow(&mut self, opcode: Opcode, modifier: u16, output: &[u8]) -> Result<()> {
        let firmware = self.firmware.get()?;
        match opcode {
            Opcode::ENABLE_HCA if self.resources.is_empty() => {
                self.resources.extend(Resource::OF_ENABLE_HCA)
            }
            Opcode::INIT_HCA if self.resources == Resource::OF_ENABLE_HCA => {
                self.resources.push(Resource::Initialized)
            }
            Opcode::TEARDOWN_HCA => {
                self.resources.truncate(Resource::OF_ENABLE_HCA.len());
                (firmware.page_events, firmware.command_events) = (None, None);
            }
            Opcode::MANAGE_PAGES if u64::from(modifier) == defs::MANAGE_PAGES_TAKE => {
                firmware.pages.book_returned(output)?;
            }
            Opcode::DISABLE_HCA if self.resources == Resource::OF_ENABLE_HCA => {
                self.resources.clear()
            }
            _ => {}
        }
        Ok(())
    }
}
