//! The reset, ownership and the mailboxes, against a bus that only records.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use vm_memory::MmapRegion;

use super::slots::Slots;
use super::*;
use crate::bus::{Bar, Bus, BusError, DmaLimits, Registers};
use crate::observation::Route;
use crate::results::IrqMode;

type Outcome<T = ()> = std::result::Result<T, BusError>;

#[derive(Clone, Default)]
struct Recorder {
    device_control: u16,
    header_type: u8,
    host_resets: bool,
    semaphore: u32,
    never_returns: bool,
    log: Arc<Mutex<Vec<String>>>,
}

impl Recorder {
    fn note(&self, entry: String) -> Outcome {
        self.log.lock().push(entry);
        Ok(())
    }

    fn reset(self, has_bridge: bool) -> (Result<HcrOutcome>, Vec<String>) {
        let (log, timeout) = (Arc::clone(&self.log), Duration::from_millis(20));
        let device = Device::new(
            Box::new(self),
            0,
            Default::default(),
            Arc::new(crate::trace::Trace::new(hw_defs::adapters::Family::Mthca)),
        )
        .unwrap();
        (
            Reset { semaphore: Some((0xf03fc, timeout)), timeout, has_bridge }.run(&device),
            std::mem::take(&mut *log.lock()),
        )
    }
}

impl Registers for Recorder {
    fn bytes(&self) -> u64 {
        1 << 20
    }
    fn read32(&self, _: u64) -> Outcome<u32> {
        Ok(self.semaphore)
    }
    fn write32(&self, offset: u64, value: u32) -> Outcome {
        self.note(format!("register {offset:x}={value:x}"))
    }
    fn write64(&self, offset: u64, value: u64) -> Outcome {
        self.note(format!("doorbell {offset:x}={value:x}"))
    }
}

impl Bus for Recorder {
    fn config_read(&self, offset: u16, data: &mut [u8]) -> Outcome {
        assert!(!hcr::CONFIG_GATEWAY.contains(&offset));
        let value = match offset {
            0x04 => 0x6,
            0x06 => 0x10,
            0x08 if self.never_returns && !self.log.lock().is_empty() => u32::MAX,
            0x0e => self.header_type.into(),
            0x34 => 0x60,
            0x60 => 0x10,
            0x68 => self.device_control.into(),
            _ => 0,
        };
        data.copy_from_slice(&value.to_le_bytes()[..data.len()]);
        Ok(())
    }
    fn config_write(&self, offset: u16, data: &[u8]) -> Outcome {
        self.note(format!("config {offset:x}={:x}", u16::from_le_bytes([data[0], data[1]])))
    }
    fn map_bar(&self, _: u8) -> Outcome<Bar> {
        Ok(Arc::new(self.clone()))
    }
    fn dma_limits(&self) -> DmaLimits {
        DmaLimits {
            pci_windows: Vec::new(),
            ranges: vec![0..=u64::from(u32::MAX)],
            page_bytes: 4096,
            pin_limit: None,
            is_shared: false,
        }
    }
    fn map_dma(&self, _: u64, _: &MmapRegion) -> io::Result<()> {
        Ok(())
    }
    fn unmap_dma(&self, _: u64, _: u64) -> Outcome {
        self.note("unmap".to_owned())
    }
    fn vector_count(&self, _: IrqMode) -> u32 {
        0
    }
    fn enable_interrupts(&self, mode: IrqMode, _: &[OwnedFd]) -> Outcome {
        self.note(format!("enable {mode}"))
    }
    fn disable_interrupts(&self, mode: IrqMode) -> Outcome {
        self.note(format!("disable {mode}"))
    }
    fn unmask_intx(&self) -> Outcome {
        self.note("unmask".to_owned())
    }
    fn host_irq_name(&self, _: Route) -> Option<String> {
        None
    }
    fn can_reset(&self) -> bool {
        self.host_resets
    }
    fn reset(&self) -> Outcome {
        self.note("host reset".to_owned())
    }
    fn pause(&self, duration: Duration) {
        self.log.lock().push(format!("pause {duration:?}"));
    }
    fn relax(&self) {}
}

#[test]
fn after_a_second_of_silence_the_read_request_size_goes_back_first_and_command_last() {
    let (outcome, log) = Recorder { device_control: 0x2000, ..Recorder::default() }.reset(false);
    assert!(outcome.is_ok());
    assert_eq!(log[..4], ["register f0010=1", "pause 1s", "config 68=3000", "config 68=2000"]);
    assert_eq!(log.iter().position(|entry| entry.starts_with("config 4=")), Some(log.len() - 1));
    assert_eq!(log.last().unwrap(), "config 4=6");
}

/// `pcie_write_mrrs` in Linux's `drivers/pci/probe.c` has the rule: no read above the payload size.
#[test]
fn a_payload_size_that_is_lost_bounds_the_read_requests() {
    for host_resets in [false, true] {
        let card = Recorder { device_control: 0x502f, host_resets, ..Recorder::default() };
        let (outcome, log) = card.reset(false);
        assert!(outcome.unwrap().to_string().contains("payload size of 256"));
        assert_eq!(log[..4], ["register f0010=1", "pause 1s", "config 68=102f", "config 68=2f"]);
    }
}

#[test]
fn a_bridge_is_never_wiped() {
    let (refused, log) = Recorder::default().reset(true);
    assert!(
        matches!(refused, Err(DriverError::Unsupported(why)) if why.to_string().contains("bridge"))
    );
    assert!(log.is_empty());
    let (left, log) = Recorder { host_resets: true, ..Recorder::default() }.reset(true);
    assert!(left.unwrap() == HcrOutcome::ResetLeftToHost && log.is_empty());
}

/// The writes are those of `mlx4_free_ownership`, and 0x80 is `PCI_HEADER_TYPE_MFD`.
#[test]
fn ownership_that_was_left_taken_is_taken_over_unless_another_function_may_have_it() {
    let own = |header_type| {
        let card = Recorder { semaphore: 1, header_type, ..Recorder::default() };
        let (log, trace) = (Arc::clone(&card.log), crate::trace::Trace::new(Family::Mlx4));
        let device = Device::new(Box::new(card), 1 << 20, Default::default(), Arc::new(trace));
        let mut driver =
            crate::driver::mlx4::attach(Arc::new(device.unwrap()), Settings::default()).unwrap();
        let outcome = driver.bring_up("ownership");
        while driver.tear_down().is_some() {}
        (outcome, std::mem::take(&mut *log.lock()))
    };
    let (alone, log) = own(0);
    assert!(alone.unwrap().to_string().contains("taken over"));
    assert_eq!(log, ["register 8069c=0", "pause 1s"]);
    let (shared, log) = own(0x80);
    assert!(
        matches!(shared, Err(DriverError::Unsupported(why)) if why.to_string().contains("unbind"))
    );
    assert!(log.is_empty());
}

/// As `mlx4_enter_error_state` does.
#[test]
fn firmware_that_was_given_up_is_reset_if_the_host_cannot_do_that() {
    for (host_resets, is_given_up, resets) in [(false, true, 2), (false, false, 1), (true, true, 1)]
    {
        let card = Recorder { host_resets, ..Recorder::default() };
        let (log, trace) = (Arc::clone(&card.log), crate::trace::Trace::new(Family::Mlx4));
        let device = Device::new(Box::new(card), 1 << 20, Default::default(), Arc::new(trace));
        let mut hca =
            Hca::new(Arc::new(device.unwrap()), Family::Mlx4, Settings::default()).unwrap();
        hca.reset_chip(Reset { semaphore: None, timeout: Duration::ZERO, has_bridge: false })
            .unwrap();
        if is_given_up {
            hca.commands.give_up();
        }
        while hca.tear_down().is_some() {}
        assert_eq!(log.lock().iter().filter(|it| *it == "register f0010=1").count(), resets);
    }
}

#[test]
fn a_flash_update_is_not_interrupted() {
    let (refused, log) = Recorder { semaphore: 1, ..Recorder::default() }.reset(false);
    assert!(
        matches!(refused, Err(DriverError::Unsupported(why)) if why.to_string().contains("--clear_semaphore"))
    );
    assert!(log.iter().all(|entry| entry.starts_with("pause")));
}

#[test]
fn a_card_that_stays_away_is_gone() {
    let (outcome, _) = Recorder { never_returns: true, ..Recorder::default() }.reset(false);
    assert!(matches!(outcome, Err(DriverError::Unhealthy { health: Health::Gone, .. })));
}

fn slots() -> Slots {
    let device = Device::new(
        Box::new(Recorder::default()),
        1 << 20,
        Default::default(),
        Arc::new(crate::trace::Trace::new(hw_defs::adapters::Family::Mthca)),
    );
    Slots::new(Arc::new(device.unwrap()), Family::Mthca).unwrap()
}

#[test]
fn the_mailboxes_of_a_command_that_timed_out_are_never_used_again() {
    let (mut slots, mut used) = (slots(), std::collections::HashSet::new());
    let request = Request { input: &[1], output: Output::Mailbox(4), ..Request::default() };
    while let Ok((_, posting)) = slots.begin(&request, true) {
        assert!(
            [posting.input, posting.output]
                .iter()
                .all(|&mailbox| mailbox.is_multiple_of(4096) && used.insert(mailbox))
        );
        slots.abandon().unwrap();
    }
    assert!(used.len() > 2 * slots::MAX_RUNNING);
}

#[test]
fn a_late_event_does_not_end_the_next_command_and_no_token_is_that_of_polling() {
    let mut slots = slots();
    for _ in 0..3000 {
        let (late, _) = slots.begin(&Request::of(&cmd::NOP.call()), true).unwrap();
        slots.abandon().unwrap();
        let (next, posting) = slots.begin(&Request::of(&cmd::NOP.call()), true).unwrap();
        assert_ne!(posting.event_token, Some(0xffff));
        slots.end(late, 0, 0).unwrap();
        assert!(slots.take(next, &mut []).unwrap().is_none());
        slots.end(next, 3, 0).unwrap();
        assert_eq!(slots.take(next, &mut []).unwrap().unwrap().failure.unwrap().status, 3);
    }
}
