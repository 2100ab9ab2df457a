//! Registers by ICMD, the commands that firmware takes through the gateway.

use std::time::Duration;

use hw_defs::Structure;
use hw_defs::gateway::{
    CHIPS, CLASS_REGISTER_ACCESS, CONFIGURATION_NOT_DONE, ICMD_ACCESS_REG, ICMD_MAILBOX,
    ICMD_MAILBOX_SIZE, ICMD_SEMAPHORE, IcmdControl, IcmdStatus, METHOD_QUERY, OPERATION_DWORDS,
    RegisterStatus, RegisterTlvs, Space, TLV_OPERATION, TLV_REGISTER,
};
use hw_defs::mlx5::Register;
use zerocopy::IntoBytes;

use super::{DWORDS_PER_HOLD, Gateway, LOCK_TIMEOUT, RELEASE_TRIES, Result, poll};
use crate::base::Cancel;
use crate::driver::RegisterAnswer;
use crate::observation::{GatewayFault, GatewayLock, RegisterRefusal};

const DWORD: usize = size_of::<u32>();
/// Freeing ICMD's semaphore needs the gateway's, which Linux keeps through a whole crash dump.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(60);

impl Gateway<'_> {
    /// Reads a register, of whole dwords. `request` has the fields that say what to read.
    pub(crate) fn read_register(
        &self,
        id: Register,
        request: &[u8],
        timeout: Duration,
    ) -> Result<RegisterAnswer> {
        let header = RegisterTlvs::new()
            .with_operation_type(TLV_OPERATION)?
            .with_operation_dwords(OPERATION_DWORDS)?
            .with_register_id(id)
            .with_method(METHOD_QUERY)?
            .with_class(CLASS_REGISTER_ACCESS)
            .with_register_type(TLV_REGISTER)?
            .with_register_dwords(1 + request.len().div_ceil(DWORD))?;
        let mut mailbox = [header.as_bytes(), request].concat();
        mailbox.resize(mailbox.len().next_multiple_of(DWORD), 0);
        self.icmd(ICMD_ACCESS_REG, &mut mailbox, timeout)?;
        let answer = RegisterTlvs::copied_from(&mailbox);
        match answer.status() {
            RegisterStatus::OK if answer.register_id() != id => Err(GatewayFault::WrongAnswer),
            RegisterStatus::OK => Ok(Ok(mailbox.split_off(size_of::<RegisterTlvs>()))),
            status => Ok(Err(RegisterRefusal::Icmd(status))),
        }
    }

    fn icmd(&self, opcode: u16, mailbox: &mut [u8], timeout: Duration) -> Result<()> {
        self.demand_configured()?;
        let _semaphore = self.take_icmd()?;
        let control = || self.read(Space::ICMD, 0).map(IcmdControl::from);
        let (before, bytes) = (control()?, self.read(Space::ICMD, ICMD_MAILBOX_SIZE)?);
        if before.busy() {
            return Err(GatewayFault::IcmdBusy(before.opcode()));
        }
        if mailbox.len() > bytes as usize {
            return Err(GatewayFault::MailboxTooSmall { bytes, needed: mailbox.len() });
        }
        let command = before.with_opcode(opcode).with_mailbox_by_dma(false);
        self.hold(Space::ICMD)?.write(0, command.into())?;
        self.for_each_dword(mailbox, |held, at, dword| held.write(at, u32::from_be_bytes(*dword)))?;
        self.hold(Space::ICMD)?.write(0, command.with_busy(true).into())?;
        let ended = poll(timeout, self.cancel, || Ok(Some(control()?).filter(|now| !now.busy())))?;
        match ended.ok_or(GatewayFault::IcmdTimeout(timeout))?.status() {
            IcmdStatus::OK => {}
            status => return Err(GatewayFault::IcmdFailed(status)),
        }
        self.for_each_dword(mailbox, |held, at, dword| {
            held.read(at).map(|it| *dword = it.to_be_bytes())
        })
    }

    fn for_each_dword(
        &self,
        mailbox: &mut [u8],
        access: impl Fn(&super::Held<'_>, u32, &mut [u8; DWORD]) -> Result<()>,
    ) -> Result<()> {
        let mut addresses = (ICMD_MAILBOX..).step_by(DWORD);
        mailbox.as_chunks_mut().0.chunks_mut(DWORDS_PER_HOLD).try_for_each(|dwords| {
            let held = self.hold(Space::ICMD)?;
            dwords
                .iter_mut()
                .zip(&mut addresses)
                .try_for_each(|(dword, at)| access(&held, at, dword))
        })
    }

    fn demand_configured(&self) -> Result<()> {
        let id = self.chip_id()?;
        let chip = CHIPS.iter().find(|chip| chip.id == id).ok_or(GatewayFault::UnknownChip(id))?;
        match self.read(Space::CR, chip.configuration)? & CONFIGURATION_NOT_DONE {
            0 => Ok(()),
            _ => Err(GatewayFault::NotConfigured),
        }
    }

    /// As mstflint does, it names itself by its process id.
    fn take_icmd(&self) -> Result<IcmdSemaphore<'_>> {
        let (id, mut owner) = (std::process::id(), None);
        let taken = poll(LOCK_TIMEOUT, self.cancel, || {
            // Declared first, since freeing it needs the gateway's semaphore to be free.
            let guard;
            let held = self.hold(Space::SEMAPHORES)?;
            if *owner.insert(held.read(ICMD_SEMAPHORE)?) != 0 {
                return Ok(None);
            }
            guard = IcmdSemaphore { gateway: self, id };
            held.write(ICMD_SEMAPHORE, id)?;
            let is_ours = held.read(ICMD_SEMAPHORE)? == id;
            drop(held);
            Ok(is_ours.then_some(guard))
        })?;
        taken.ok_or(GatewayFault::Held { lock: GatewayLock::Icmd, owner })
    }
}

struct IcmdSemaphore<'a> {
    gateway: &'a Gateway<'a>,
    id: u32,
}

impl Drop for IcmdSemaphore<'_> {
    fn drop(&mut self) {
        let release = || {
            let held =
                self.gateway.hold_within(Space::SEMAPHORES, RELEASE_TIMEOUT, &Cancel::default())?;
            if held.read(ICMD_SEMAPHORE)? == self.id {
                held.write(ICMD_SEMAPHORE, 0)
            } else {
                Ok(())
            }
        };
        let mut outcome = release();
        for _ in 1..RELEASE_TRIES {
            if matches!(outcome, Err(GatewayFault::Access(_) | GatewayFault::Stuck)) {
                outcome = release();
            }
        }
        if let Err(fault) = outcome {
            log::error!("the semaphore of ICMD could not be freed: {fault}");
        }
    }
}
