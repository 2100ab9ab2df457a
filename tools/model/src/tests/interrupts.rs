use hw_defs::pci;

use super::*;
use crate::IrqMode;

/// Raises each of four vectors once, and counts what each received.
fn raise_four(faults: &[&str], mode: IrqMode) -> [u64; 4] {
    let mut host = host(faults);
    host.enable_irqs(mode, 4);
    (0..4).for_each(|vector| host.write(0, RAISE_VECTOR, vector));
    [0, 1, 2, 3].map(|vector| host.take_irqs(vector))
}

fn with_pin_asserted(faults: &[&str]) -> Host {
    let mut host = host(faults);
    host.enable_irqs(IrqMode::Intx, 1);
    host.write(0, SET_PIN, 1);
    host
}

#[test]
fn faults_drop_or_misroute_the_interrupts_that_they_name() {
    assert_eq!(raise_four(&[], IrqMode::Msix), [1, 1, 1, 1]);
    assert_eq!(raise_four(&["irq-drop"], IrqMode::Msix), [0, 0, 0, 0]);
    assert_eq!(raise_four(&["irq-drop=1", "irq-drop=3"], IrqMode::Msix), [1, 0, 1, 0]);
    assert_eq!(raise_four(&["irq-swap=1:2"], IrqMode::Msix), [1, 0, 2, 1]);
    assert_eq!(raise_four(&["msix-drop"], IrqMode::Msix), [0, 0, 0, 0]);
    assert_eq!(raise_four(&["msix-drop"], IrqMode::Msi), [1, 1, 1, 1]);
    assert_eq!(with_pin_asserted(&["msix-drop"]).take_irqs(0), 1);
    assert_eq!(with_pin_asserted(&["irq-drop"]).take_irqs(0), 0);
}

#[test]
fn a_masked_or_unconnected_vector_is_pending_until_it_can_be_taken() {
    let mut host = host(&[]);
    host.enable_irqs(IrqMode::Msix, 2);
    host.set_config(0x9e, 0xc000);
    host.write(0, RAISE_VECTOR, 1);
    host.write(0, RAISE_VECTOR, 34);
    let pending = |host: &mut Host| [0x7d000, 0x7d004].map(|at| host.read(0, at).swap_bytes());
    assert_eq!((pending(&mut host), host.take_irqs(1)), ([0b10, 0b100], 0));
    host.set_config(0x9e, 0x8000);
    assert_eq!((pending(&mut host), host.take_irqs(1)), ([0, 0b100], 1));
}

#[test]
fn a_message_needs_bus_mastering() {
    let mut host = host(&[]);
    host.enable_irqs(IrqMode::Msix, 1);
    host.set_config(pci::COMMAND, pci::COMMAND_MEMORY);
    host.write(0, RAISE_VECTOR, 0);
    assert_eq!(host.take_irqs(0), 0);
}

#[test]
fn intx_is_a_level_that_masks_itself() {
    let mut host = with_pin_asserted(&[]);
    host.write(0, SET_PIN, 1);
    assert_eq!(host.take_irqs(0), 1);
    assert_eq!(host.config(pci::STATUS) & 8, 8);
    host.device.mask_intx(false);
    assert_eq!(host.take_irqs(0), 1, "the cause still stands");
    host.write(0, SET_PIN, 0);
    host.device.mask_intx(false);
    assert_eq!((host.take_irqs(0), host.config(pci::STATUS) & 8), (0, 0));
}

#[test]
fn intx_is_silent_while_disabled() {
    let mut host = host(&[]);
    host.enable_irqs(IrqMode::Intx, 1);
    host.set_config(pci::COMMAND, pci::COMMAND_MEMORY | pci::COMMAND_INTX_DISABLE);
    host.write(0, SET_PIN, 1);
    assert_eq!(host.take_irqs(0), 0);
    host.set_config(pci::COMMAND, pci::COMMAND_MEMORY);
    assert_eq!(host.take_irqs(0), 1);
}

#[test]
fn a_storm_is_paced_by_the_clock_and_ends_with_a_reset() {
    let mut host = host(&["irq-storm"]);
    host.enable_irqs(IrqMode::Msix, 1);
    host.write(0, RAISE_VECTOR, 0);
    assert_eq!(host.take_irqs(0), 1);
    host.advance(Duration::from_millis(10));
    assert_eq!(host.take_irqs(0), 40);
    host.device.reset();
    assert_eq!(host.device.run(), None);
}

#[test]
fn a_storm_on_intx_waits_for_the_unmask_and_for_its_time() {
    let mut host = with_pin_asserted(&["irq-storm"]);
    host.write(0, SET_PIN, 0);
    host.advance(Duration::from_millis(10));
    host.device.mask_intx(false);
    assert_eq!(host.take_irqs(0), 1);
    host.advance(Duration::from_millis(10));
    assert_eq!(host.take_irqs(0), 1);
}
