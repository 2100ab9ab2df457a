//! An mlx5 card's registers, by the command queue or by any other way that reads one.

use hw_defs::Structure;
use hw_defs::mlx5::{
    AccessRegisterIn, AccessRegisterOut, MpcntReg, MpeinReg, MtmpReg, Opcode, PmaosReg, PmlpReg,
    Register, RegisterData, RegisterMethod,
};
use zerocopy::IntoBytes;

use super::{Adapter, DriverError, RawCommand, Result};
use crate::observation::RegisterRefusal;

/// A register's bytes, or firmware's refusal.
pub(crate) type RegisterAnswer = std::result::Result<Vec<u8>, RegisterRefusal>;

/// An internal error is no way to decline, and so is a failure.
pub(crate) fn read_register(
    adapter: &mut dyn Adapter,
    id: Register,
    request: &[u8],
) -> Result<RegisterAnswer> {
    let input = [AccessRegisterIn::of(id, RegisterMethod::READ).as_bytes(), request].concat();
    let mut output = vec![0; size_of::<AccessRegisterOut>() + request.len()];
    let (opcode, modifier) = (Opcode::ACCESS_REG.0, RegisterMethod::READ.0);
    let command =
        RawCommand { opcode, modifier, input, output_bytes: output.len(), ..RawCommand::default() };
    match adapter.raw(&command, &mut output)?.failure {
        None => Ok(Ok(output.split_off(size_of::<AccessRegisterOut>()))),
        Some(failure) if failure.may_decline() => Ok(Err(RegisterRefusal::Command(failure))),
        Some(failure) => Err(DriverError::Failed(failure)),
    }
}

/// Adds the registers that tell of the chip's temperature, the PCIe link and the port's module to
/// `found`. Those that firmware refuses are left out.
pub(crate) fn read_sensors<E>(
    found: &mut Vec<(Register, Vec<u8>)>,
    mut read: impl FnMut(Register, &[u8]) -> std::result::Result<RegisterAnswer, E>,
) -> std::result::Result<(), E> {
    let mut ask = |id, request: &[u8]| {
        let answer = read(id, request)?.ok();
        found.extend(answer.clone().map(|bytes| (id, bytes)));
        Ok(answer)
    };
    ask(MtmpReg::ID, MtmpReg::new().as_bytes())?;
    ask(MpeinReg::ID, MpeinReg::new().as_bytes())?;
    ask(MpcntReg::ID, MpcntReg::new().as_bytes())?;
    if let Some(lanes) = ask(PmlpReg::ID, PmlpReg::new().with_local_port(1).as_bytes())? {
        let module = PmlpReg::copied_from(&lanes).lane0().module();
        ask(PmaosReg::ID, PmaosReg::new().with_module(module).as_bytes())?;
    }
    Ok(())
}
