//! All that protocol code needs of a transport: a command goes in, and its reply comes out.

use hw_defs::adapters::Family;
use hw_defs::mlx5::{Input, Opcode, PAGE_BYTES};
use zerocopy::{FromZeros, IntoBytes};

use crate::driver::{DriverError, Result};
use crate::observation::{Absurdity, Command, Mlx5Absurdity};

pub(super) trait Commands {
    /// Runs a command to its end, and fills `output`. A refusal is an error.
    fn exec_bytes(&mut self, input: &[u8], output: &mut [u8]) -> Result<()>;

    fn exec<C: Input>(&mut self, input: &C) -> Result<C::Output> {
        let mut output = C::Output::new_zeroed();
        self.exec_bytes(input.as_bytes(), output.as_mut_bytes()).map(|()| output)
    }

    /// Runs a command that makes a queue, with the addresses of the queue's pages behind it.
    fn exec_with_pas<C: Input>(&mut self, input: &C, iova: u64, bytes: usize) -> Result<C::Output> {
        let pas = (iova..iova + bytes as u64).step_by(PAGE_BYTES);
        let mut output = C::Output::new_zeroed();
        self.exec_bytes(&with_pas(input, pas), output.as_mut_bytes()).map(|()| output)
    }
}

/// An input with its list of page addresses.
pub(super) fn with_pas(input: &impl Input, pas: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut message = input.as_bytes().to_vec();
    message.extend(pas.into_iter().flat_map(u64::to_be_bytes));
    message
}

pub(super) const fn command(opcode: Opcode) -> Command {
    Command { family: Family::Mlx5, opcode: opcode.0 }
}

/// The card has said what cannot be right, in its reply to `opcode` or in a register.
#[cold]
pub(super) fn bad_reply(opcode: Option<Opcode>, what: Mlx5Absurdity) -> DriverError {
    DriverError::BadReply { command: opcode.map(command), what: Absurdity::Mlx5(what) }
}
